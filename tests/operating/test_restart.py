"""A restart gives a rolled-back instance a new run, and keeps the old run's events apart from the new one's."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from sagaops import ANY, CHILDREN, Action, Alias, InputError, Saga, compensation, during, on_entry, start_with
from tests.operating.shop import send
from tests.orders import NO_RETRY


@pytest.fixture
def deploy():
    return SimpleNamespace(bad_in=None, calls=[])


@pytest.fixture
def shop(make_app, clock, deploy):
    def call(saga, name, payload=None):
        deploy.calls.append((name, payload, saga.idempotency_key))
        if deploy.bad_in == name:
            saga.fail("a bad deploy")

    class Sale(Saga):
        correlate_by = "id"
        finish_with = "done"
        retry_policy = NO_RETRY

        @start_with("placed", compensate="refund")
        def charge(self, payload):
            self.alias("ticket", f"t-{self.correlation_id}")
            self.context["starts"] = self.context.get("starts", 0) + 1
            call(self, "charge", payload)

        @compensation
        def refund(self):
            call(self, "refund")

        @during("paying", on="paid")
        def reserve(self, payload):
            call(self, "reserve", payload)

        @on_entry("picking")
        def pick(self):
            call(self, "pick")

        @on_entry("packing")
        def pack(self):
            call(self, "pack")

        @during("shipping", on="shipped", correlate_by=Alias("ticket", "ticket"))
        def ship(self, payload):
            call(self, "ship", payload)

        @during(ANY, on="noted", repeats=True)
        def note(self, payload):
            call(self, "note", payload)

    return make_app(Sale, clock=clock)


def publish(app, event, event_id=None, **payload):
    (receipt,) = app.publish(event, {"id": "s1", **payload}, event_id=event_id)
    app.drain()
    return receipt.outcome


def restart(app, *replay, key="s1"):
    result = app.operator.find(key).restart(replay)
    app.drain()
    return result


@pytest.fixture
def rolled_back(shop, deploy):
    deploy.bad_in = "pack"
    publish(shop, "placed", "e1")
    publish(shop, "noted", "n1", text="one")
    publish(shop, "noted", "n2", text="two")
    publish(shop, "paid", "e2", amount=5)
    deploy.bad_in = None
    assert shop.operator.find("s1").state == "compensated"
    return shop


def test_every_step_and_compensation_of_every_run_has_a_key_of_its_own(rolled_back, deploy):
    for _ in range(2):
        assert restart(rolled_back, "paid", "noted")
        sale = rolled_back.operator.find("s1")
        assert (sale.state, sale.context, sale.reason) == ("shipping", {"starts": 1}, None)
        sale.cancel()
        rolled_back.drain()
    one_run = [call[:2] for call in deploy.calls[:7]]
    assert [name for name, _ in one_run] == ["charge", "note", "note", "reserve", "pick", "pack", "refund"]
    assert [call[:2] for call in deploy.calls] == 3 * one_run
    assert len({key for *_, key in deploy.calls}) == 21


def test_a_redelivery_stays_a_duplicate_and_a_new_event_runs_once(rolled_back, deploy):
    result = restart(rolled_back)
    assert "does not get noted and paid" in result.warnings[0]
    assert "No compensation undid note, reserve and pick" in result.warnings[1]
    assert "waiting in paying for paid" in rolled_back.operator.find("s1").why().headline
    assert publish(rolled_back, "placed", "e1") == publish(rolled_back, "paid", "e2", amount=5) == "duplicate"
    assert publish(rolled_back, "noted", "n1", text="one") == "duplicate"
    assert publish(rolled_back, "placed", "e9") == publish(rolled_back, "paid", "e2", amount=6) == "conflict"
    assert rolled_back.operator.find("s1").state == "paying"
    outcomes = [publish(rolled_back, "paid", event_id, amount=5) for event_id in ("e3", "e3", "e2", "e4")]
    assert outcomes == ["accepted", "duplicate", "duplicate", "conflict"]
    assert len({key for name, _, key in deploy.calls if name == "reserve"}) == 2


def test_of_new_events_that_race_one_is_accepted(rolled_back):
    restart(rolled_back)

    def paid(number):
        with rolled_back.database.write(for_user_code=True) as connection:
            return rolled_back.publish("paid", {"id": "s1"}, event_id=f"new-{number}", connection=connection)[0].outcome

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(paid, range(4))) == ["accepted", "conflict", "conflict", "conflict"]


def test_an_event_with_no_event_id_is_new_by_its_payload_or_by_having_an_id(app):
    for key in "ab":
        send(app, key, "placed", "paid").cancel()
        app.drain()
        restart(app, key=key)
        assert app.publish("paid", {"id": key})[0].outcome == "duplicate"
    assert app.publish("paid", {"id": "a", "charge": 2})[0].outcome == "accepted"
    (step,) = (step for step in app.operator.find("b").why().steps if step.draft)
    assert app.operator.publish("paid", step.draft.payload, event_id=step.draft.event_id)


def test_an_event_by_alias_reaches_the_new_run(rolled_back):
    assert publish(rolled_back, "shipped", "x1", ticket="t-s1") == "accepted"
    restart(rolled_back, "paid")
    assert publish(rolled_back, "shipped", "x1", ticket="t-s1") == "duplicate"
    assert publish(rolled_back, "shipped", "x2", ticket="t-s1") == "accepted"
    assert rolled_back.operator.find("s1").state == "done"


def test_a_late_event_that_is_replayed_no_longer_waits_for_ack_unless_the_restart_is_withdrawn(app, operator, clock):
    send(app, "a", "placed")
    clock.advance(1800)
    app.drain()
    before = send(app, "a", "paid").history()
    assert operator.withdraw(operator.find("a").restart(["paid"]).operation_id)
    app.drain()
    assert operator.find("a").history() == before and before[-1].attention == "late"
    assert app.publish("paid", {"id": "a", "other": 1})[0].outcome == "conflict"
    restart(app, "paid", key="a")
    assert operator.find("a").state == "awaiting_packing"
    assert [row.attention for row in operator.rows().where("is:unacknowledged")] == ["conflict"]


def test_a_canary_that_rolls_back_again_halts_the_rest(shop, deploy):
    deploy.bad_in = "pack"
    shop.publish_many((event, {"id": number}) for number in range(5) for event in ("placed", "paid"))
    shop.drain()
    chosen = shop.operator.instances().in_state("compensated")
    run = {"canary": 2, "wait": True, "on_progress": lambda _: shop.drain()}
    progress = chosen.preview(Action("restart", replay=["paid"])).run(**run)
    assert (progress.failed, progress.remaining) == (2, 3)
    assert {each.detail for each in shop.operator.outcomes(progress.operation_id)} == {
        "The new run was rolled back too."
    }
    deploy.bad_in = None
    assert chosen.preview(Action("restart", replay=["paid"])).run(**run).done == 5


def test_a_process_manager_asks_for_its_commands_again(app, operator, world):
    app.publish("Requested", {"ref": "r"})
    app.drain()
    operator.find("r").cancel()
    app.drain()
    assert "no Sent from outside" in restart(app, "Sent", key="r").warnings[0]
    assert sorted(world.called("r")) == ["mail", "mail", "recall", "send", "send"]
    assert operator.find("r").state == "sent"


def test_a_saga_that_runs_again_replays_only_its_last_run(make_app):
    paid = []

    class Plan(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("placed", again=True)
        def begin(self, payload):
            self.context.update(payload)

        @during("paying", on="paid")
        def pay(self, payload):
            paid.append(self.context["year"])

    app = make_app(Plan)
    publish(app, "placed", 1, year=1)
    publish(app, "paid", 2)
    publish(app, "placed", 3, year=2)
    app.operator.find("s1").cancel()
    app.drain()
    restart(app, "paid")
    assert paid == [1]
    assert (publish(app, "placed", 3, year=2), publish(app, "paid", 4)) == ("duplicate", "accepted")
    assert paid == [1, 2]


def test_a_new_run_whose_start_is_skipped_can_be_restarted_again(app, operator, world):
    send(app, "a", "placed").cancel()
    app.drain()
    world.down.add("charge")
    restart(app, key="a")
    world.down.clear()
    assert operator.find("a").skip() and operator.find("a").cancel()
    app.drain()
    assert restart(app, key="a") and operator.find("a").state == "awaiting_payment"


def test_neither_a_parent_nor_a_child_is_restarted(make_app):
    class Line(Saga):
        correlate_by, finish_with = "line", "picked"

        @start_with("line_added")
        def pick(self, payload):
            self.fail("out of stock")

    class Basket(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("placed")
        def split(self, payload):
            self.start_child(Line, {"line": "l1"})

        @during("picking", on=CHILDREN)
        def gather(self, children): ...

    app = make_app(Basket, Line)
    publish(app, "placed")
    assert "It has had children" in restart(app).reason
    assert "It is a child" in restart(app, key="l1").reason


def test_what_cannot_be_restarted_says_why(app, operator, world):
    assert send(app, "open", "placed").restart().reason == "It has not been rolled back."
    send(app, "orphan", "paid").cancel()
    send(app, "twice", "placed").cancel()
    app.drain()
    assert operator.find("orphan").restart().reason == "It has no placed to start from."
    order = operator.find("twice")
    assert "Did you mean 'paid'?" in order.restart(["payd"]).reason
    with pytest.raises(InputError, match="a list of event names"):
        order.restart("paid")
    assert order.restart() and order.restart().reason == "A request to restart it is already queued."
    assert "A request to restart it is queued" in str(order.why())
