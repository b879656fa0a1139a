"""Recipients, ids, redeliveries, and publishing from a step."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from sagaops import InputError, MissingCorrelationError, RetryPolicy
from tests.engine.shop import fate, ledger, listener


def test_each_recipient_gets_the_event_under_its_own_id(make_app):
    heard = []
    app = make_app(
        listener("told", heard, "ByKey"),
        listener("told", heard, "ByPath", "customer.id"),
        listener("told", heard, "ByRule", lambda payload, event: f"{event}-{payload['id']}"),
    )
    receipts = app.publish("told", {"id": 1, "customer": {"id": "c"}})
    assert [(each.saga, each.correlation_id, each.outcome) for each in receipts] == [
        ("ByKey", "1", "accepted"),
        ("ByPath", "c", "accepted"),
        ("ByRule", "told-1", "accepted"),
    ]
    app.drain()
    assert len(heard) == 3


@pytest.mark.parametrize(
    "rule", ["customer.id", lambda payload, event: payload["customer"]["id"]], ids=["path", "rule"]
)
def test_nothing_is_stored_if_one_recipient_finds_no_id(make_app, rule):
    app = make_app(listener("told", [], "Easy"), listener("told", [], "Fussy", rule))
    for extra in ({}, {"customer": None}, {"customer": {"id": None}}, {"customer": ["id"]}):
        with pytest.raises(MissingCorrelationError, match="Fussy"):
            app.publish("told", {"id": 1, **extra})
    assert ledger(app) == []


def test_an_id_is_a_string_an_integer_or_a_uuid_stored_as_text(shop):
    for id in (42, 0, -1, 2**70, UUID(int=9)):
        assert shop.publish("placed", id=id) == ["accepted"]
        assert shop.publish("placed", id=str(id)) != ["accepted"]
        assert shop.find(id).correlation_id == str(id)
    for id in ("", 1.0, True, [1], {"a": 1}, None):
        with pytest.raises(MissingCorrelationError, match="Order"):
            shop.publish("placed", id=id)


def test_ids_are_compared_exactly_and_stay_text(shop):
    ids = ["a", "A", "a ", "1", "01", "1.0", "null", "'; DROP TABLE x; --", "%", '"\\', ":now", "é", "e\u0301", "\n"]
    shop.app.publish_many(("placed", {"id": id}) for id in ids)
    shop.app.drain()
    assert sorted(order.correlation_id for order in shop.instances.in_state("awaiting_payment")) == sorted(ids)


def test_a_redelivery_changes_nothing(shop, script):
    shop.app.publish("placed", {"id": "a", "total": 1})
    for _ in range(2):
        assert shop.app.publish("placed", {"total": 1, "id": "a"})[0].outcome == "duplicate"
        shop.app.drain()
    assert (script.calls, shop.fate("placed")) == (["charge"], "processed")


def test_racing_redeliveries_are_accepted_once(make_shop):
    shops = [make_shop() for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        outcomes = pool.map(lambda turn: shops[turn % 4].publish("placed", id=turn // 8)[0], range(80))
        assert Counter(outcomes) == {"accepted": 10, "duplicate": 70}


def test_the_first_payload_wins_and_others_are_kept_within_a_bound(drive):
    hearing = drive(listener("told", heard := []))
    outcomes = [hearing.publish("told", total=total)[0] for total in (1, 1.0, 1.0, True, *range(2, 30))]
    hearing.app.drain()
    assert (outcomes, heard) == (["accepted"] + ["conflict"] * 31, [{"id": "a", "total": 1}])
    kept = [row.payload["total"] for row in hearing.rows("told") if fate(row) == "conflict"]
    assert kept == [1.0, True, *range(2, 10)]


def test_an_event_that_nobody_handles_is_kept_as_unrouted(shop):
    assert shop.publish("plaecd", "plaecd", total=1) == []
    assert [(row.name, fate(row), row.payload["total"]) for row in ledger(shop.app)] == [("plaecd", "unrouted", 1)] * 2


def test_an_event_needs_a_printable_name(shop):
    for name in ("", None, 5, ["placed"], "a\0b", "x" * 129):
        with pytest.raises(InputError, match="event's name"):
            shop.app.publish(name, {"id": 1})


def test_publish_many_answers_in_order_and_finds_redeliveries_within_the_batch(shop):
    events = [("placed", {"id": 1}), ("placed", {"id": 1}), ("placed", {"id": 1, "x": 1}), ("paid", {"id": 1}, "e")]
    assert [each.outcome for each in shop.app.publish_many(events)] == ["accepted", "duplicate", "conflict", "accepted"]
    assert shop.app.publish_many([]) == []


def test_publish_many_stores_all_or_nothing(shop):
    for bad, error in [(("placed", {}), MissingCorrelationError), ("placed", InputError)]:
        with pytest.raises(error, match=r"Event 1 .*Nothing was published"):
            shop.app.publish_many([("placed", {"id": 1}), bad])
    assert ledger(shop.app) == []


async def test_concurrent_async_callers_each_get_their_own_answer(shop):
    calls = [shop.app.publish_async("placed", {"id": id}) for id in (1, 2, None, 1)]
    first, second, bad, again = await asyncio.gather(*calls, return_exceptions=True)
    assert [(each.correlation_id, each.outcome) for each in first + second + again] == [
        ("1", "accepted"),
        ("2", "accepted"),
        ("1", "duplicate"),
    ]
    assert isinstance(bad, MissingCorrelationError)


def test_a_steps_events_are_stored_by_its_commit_exactly_once(make_shop, script):
    def charge(saga):
        saga.publish("told", {"id": len(script.calls)})
        assert [row.name for row in ledger(shop.app)] == ["placed"]
        if len(script.calls) < 3:
            raise OSError

    shop = make_shop(listener("told", heard := []), retries=RetryPolicy(base=0))
    script.on("charge", charge)
    shop.send("placed")
    assert heard == [{"id": 3}]


def test_a_step_that_fails_publishes_nothing(shop, script):
    script.on("charge", lambda saga: (saga.publish("told", {"id": 1}), saga.fail()))
    shop.send("placed")
    assert [row.name for row in ledger(shop.app)] == ["placed", "apologise"]


def test_a_step_learns_at_the_call_that_a_recipient_finds_no_id(shop, script):
    def charge(saga):
        with pytest.raises(MissingCorrelationError, match="Order"):
            saga.publish("paid", {})

    script.on("charge", charge)
    shop.send("placed")
    assert shop.state() == "awaiting_payment"


def test_app_publish_inside_a_step_is_refused(make_shop, script):
    shop = make_shop(retries=None)
    ways = [
        lambda saga: shop.app.publish("paid", {"id": "x"}),
        lambda saga: shop.app.publish_many([("paid", {"id": "x"})]),
        lambda saga: asyncio.run(shop.app.publish_async("paid", {"id": "x"})),
    ]
    for id, way in enumerate(ways):
        script.on("charge", way)
        shop.send("placed", id=id)
        assert "UnstagedPublishError" in shop.row("placed", id).error
        assert "self.publish" in shop.row("placed", id).error
    assert shop.find("x") is None


async def test_many_events_can_be_published_from_asyncio(shop):
    events = [("placed", {"id": number % 2500}) for number in range(2501)]
    receipts = await shop.app.publish_many_async(events)
    assert [receipt.outcome for receipt in receipts] == ["accepted"] * 2500 + ["duplicate"]
