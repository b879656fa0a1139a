"""Headers follow all that an event causes, and change nothing else."""

from contextlib import nullcontext

import pytest
from sqlalchemy import text

from sagaops import REFUSED, App, Dispatch, Leg, Operator, UnstorableError
from tests.engine.shop import DEADLINE, domain_of, ledger, listener

ACME = {"tenant": "acme"}


def headers_by_name(app):
    return {row.name: row.headers for row in ledger(app)}


async def test_every_form_of_publishing_takes_them_to_the_hooks(sqlite_url, script):
    def hook(attempt):
        seen[attempt.correlation_id] = dict(attempt.headers)
        return nullcontext()

    seen = {}
    app = App(sqlite_url, [listener("told", [])], [domain_of(script, {"Pay": []})], around_step=[hook])
    app.publish("told", {"id": "one"}, headers=ACME)
    await app.publish_async("told", {"id": "async"}, headers=ACME)
    app.publish_many([("told", {"id": "many"}), ("told", {"id": "own"}, None, {"é": "\n"})], headers=ACME)
    await app.publish_many_async([("told", {"id": "many async"})], headers=ACME)
    app.dispatch("Pay", idempotency_key="command", headers=ACME)
    app.publish("told", {"id": "none"})
    app.drain()
    plain = dict.fromkeys(["one", "async", "many", "many async", "command"], ACME)
    assert seen == plain | {"own": ACME | {"é": "\n"}, "none": {}}


def test_they_play_no_part_in_telling_duplicates(shop):
    deliveries = [({}, ACME), ({}, {"tenant": "other"}), ({}, None), ({"total": 1}, {"tenant": "third"})]
    receipts = [shop.app.publish("placed", {"id": "a", **extra}, headers=given) for extra, given in deliveries]
    assert [receipt.outcome for (receipt,) in receipts] == ["accepted", "duplicate", "duplicate", "conflict"]
    assert [row.headers for row in ledger(shop.app)] == [ACME, {"tenant": "third"}]


def test_they_follow_staged_events_a_timer_and_its_compensations(make_shop, script):
    shop = make_shop(listener("told", []))
    script.on("charge", lambda saga: saga.publish("told", {"id": 1}, headers={"locale": "de"}))
    script.on("refund", lambda saga: saga.publish("unheard", {}))
    shop.app.publish("placed", {"id": "a"}, headers=ACME)
    shop.app.drain()
    shop.wait(DEADLINE + 1)
    found = headers_by_name(shop.app)
    assert found.pop("told") == ACME | {"locale": "de"}
    assert found == dict.fromkeys(["placed", "timeout", "refund", "apologise", "unheard"], ACME)


@pytest.mark.parametrize("cause", ["an operator", "an event with none", "an event with its own"])
def test_a_rollback_has_those_of_its_cause_or_else_of_the_last_step(shop, cause):
    own = {"tenant": "own"} if cause == "an event with its own" else None
    shop.app.publish("placed", {"id": "a"}, headers=ACME)
    shop.send("paid")
    shop.find().compensate() if cause == "an operator" else shop.app.publish("withdrawn", {"id": "a"}, headers=own)
    shop.app.drain()
    assert [shop.row(name).headers for name in ("paid", "release", "refund")] == [{}, own or ACME, own or ACME]


def test_they_follow_reactions_legs_and_undos(manage, script):
    bank = domain_of(script, {"Open": ["Opened"], "Debit": [], "Undo": [], "Credit": ["Closed"], "Audit": []})
    bank.policy("Each", on="Opened", trigger="Audit", for_each=lambda connection, payload: [{"number": 1}])
    commands = [Dispatch("Debit", undo=Dispatch("Undo")), Dispatch("Credit")]
    flow = manage(
        bank,
        Leg("Opened", source="new", target="open", dispatch=commands),
        Leg(REFUSED, source="open", target="refused"),
    )
    script.refuses("Credit")
    flow.app.dispatch("Open", {"id": "a"}, headers=ACME)
    flow.app.drain()
    assert set(script.calls) == {"Open", "Debit", "Undo", "Credit", "Audit"}
    assert all(row.headers == ACME for row in ledger(flow.app))


def test_they_follow_a_steps_own_dispatch_its_scheduled_event_and_its_child(make_shop, script):
    def charge(saga):
        shop.app.dispatch("Pay")
        saga.schedule("paid", after=5)
        saga.start_child(child, {"id": "child"})

    child = listener("told", [])
    shop = make_shop(child, domains=[domain_of(script, {"Pay": ["Settled"]})])
    script.on("charge", charge)
    script.on("Pay", lambda command, _: command.emit("Settled", {}, headers={"locale": "de"}))
    shop.app.publish("placed", {"id": "a"}, headers=ACME)
    shop.app.drain()
    shop.wait(6)
    found = headers_by_name(shop.app)
    assert [found[name] for name in ("Bank::Pay", "paid", "told", "Settled")] == [*[ACME] * 3, ACME | {"locale": "de"}]


def test_they_reach_a_consumer_that_only_the_ledger_knows_and_a_replay(make_app):
    publisher = make_app()
    publisher.publish("told", {"id": "early"}, headers=ACME)
    consumer = make_app(listener("told", heard := [], correlate_by=lambda payload, event: payload["id"]))
    publisher.publish("told", {"id": "late"}, headers=ACME)
    ledger(consumer)[0].replay()
    consumer.drain()
    assert (len(heard), [row.headers for row in ledger(consumer)]) == (2, [ACME] * 3)


@pytest.mark.parametrize(("change", "staged"), [(dict.clear, {}), (lambda it: it.update(by="hook"), {"by": "hook"})])
def test_a_hook_can_change_those_of_staged_events(make_single, change, staged):
    hooks = [lambda attempt: nullcontext(change(attempt.staged_headers))]
    app = make_single(lambda self, payload: self.publish("told", {}), around_step=hooks).app
    app.publish("go", {"id": 1}, headers=ACME)
    app.drain()
    assert headers_by_name(app) == {"go": ACME, "told": staged and ACME | staged}


def test_secrets_in_them_are_masked_for_operators_and_in_the_log(make_single, caplog):
    def hook(attempt):
        raise PermissionError(f"{attempt.headers['x-api-key']} has expired")

    app = make_single(lambda self, payload: None, around_step=[hook]).app
    app.publish("go", {"id": 1}, headers=ACME | {"x-api-key": "swordfish42"})
    app.drain()
    (row,) = Operator(app.database.address.url, mask=True).rows()
    assert row.headers == ACME | {"x-api-key": "***masked***"}
    assert "has expired" in caplog.text and "swordfish42" not in caplog.text + row.error + row.summary


def test_pruning_deletes_them(shop, engine):
    shop.app.publish_many([(name, {"id": "a"}) for name in ("placed", "withdrawn")], headers=ACME)
    shop.wait(0)
    shop.clock.advance(1)
    assert shop.app.prune(older_than=0) == 1
    with engine.connect() as connection:
        kept = [connection.execute(text(f"SELECT * FROM sagaops_{name}")).all() for name in ("ledger", "instances")]
    assert all(kept) and "acme" not in repr(kept)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("tenant=acme", "a dict of strings"),
        ({"retries": 3}, "'retries' has int"),
        ({"tenant": "a\0"}, "NUL"),
        ({"token": "***masked***"}, "--reveal"),
        ({"notes": "é" * 9000}, "16 KiB"),
        ({str(number): "" for number in range(100_000)}, "16 KiB"),
    ],
)
def test_bad_ones_are_refused_and_nothing_is_stored(sqlite_url, script, given, message):
    app = App(sqlite_url, [listener("told", [])], [domain_of(script, {"Pay": []})])
    for send in (
        lambda: app.publish("told", {"id": 1}, headers=given),
        lambda: app.publish_many([("told", {"id": 1}), ("told", {"id": 2}, None, given)]),
        lambda: app.dispatch("Pay", headers=given),
    ):
        with pytest.raises(UnstorableError, match=message):
            send()
    assert ledger(app) == []
