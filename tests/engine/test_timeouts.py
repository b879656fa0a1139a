"""Deadlines, and who wins when an event and a timer meet."""

import time
from contextlib import closing
from datetime import timedelta

import pytest

from sagaops import ANY, FAIL, App, RetryPolicy, Saga, during, start_with
from tests.engine.shop import DEADLINE, Driver, order_saga
from tests.support import running, wait_until


class Review(Saga):
    correlate_by, finish_with = "id", ("approved", "lapsed")

    @start_with("submitted")
    def submit(self, payload):
        self.transition_to(payload.get("to", "reviewing"))

    @during("reviewing", on="rejected", timeout=500, on_timeout=FAIL)
    def reject(self, payload): ...

    @during("reviewing", on="passed", timeout=timedelta(seconds=100), on_timeout="escalated")
    def approve(self, payload):
        self.transition_to("approved")

    @during("escalated", on="decided", timeout=100, on_timeout="lapsed")
    def decide(self, payload): ...

    @during(ANY, on="returned")
    def hand_back(self, payload):
        self.transition_to("reviewing")


def test_a_deadline_counts_from_the_commit_that_enters_the_state(shop):
    shop.publish("placed")
    shop.wait(5 * DEADLINE)
    shop.wait(DEADLINE - 1)
    assert shop.state() == "awaiting_payment"
    shop.wait(2)
    assert (shop.state(), shop.find().reason) == ("compensated", "timeout")


def test_a_deadline_ends_with_its_state(shop):
    shop.send("placed")
    shop.send("paid")
    shop.wait(2 * DEADLINE)
    assert (shop.state(), shop.rows("timeout")) == ("awaiting_shipment", [])


def test_a_timer_fires_once_however_long_the_workers_were_down(shop, script):
    shop.send("placed")
    shop.clock.advance(10 * 365 * 86400)
    with running(shop.app.worker()), running(shop.app.worker()):
        wait_until(lambda: shop.state() == "compensated")
    shop.wait(DEADLINE)
    assert (script.calls, shop.fate("timeout")) == (["charge", "refund", "apologise"], "processed")


def test_on_postgresql_a_workers_own_clock_decides_nothing(postgres_url, script, monkeypatch):
    with closing(App(postgres_url, [order_saga(script)])) as app:
        app.migrate()
        (shop := Driver(app, "Order")).send("placed")
        next_year = time.time_ns() + 365 * 86400 * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: next_year)
        monkeypatch.setattr(time, "time", lambda: next_year / 10**9)
        shop.send("noted")
        assert shop.state() == "awaiting_payment"


def test_a_step_that_stays_keeps_the_deadline(shop):
    shop.send("placed")
    shop.wait(DEADLINE - 1)
    shop.send("noted")
    shop.wait(2)
    assert shop.state() == "compensated"


def test_the_earliest_timeout_of_a_state_counts_and_its_target_gets_a_deadline_of_its_own(drive):
    review = drive(Review)
    review.send("submitted")
    review.wait(10_000)
    assert review.state() == "escalated"
    review.wait(101)
    assert review.state() == "lapsed"


def test_a_timeout_wakes_the_events_that_wait_for_its_target(drive):
    review = drive(Review)
    review.send("submitted", "decided")
    review.wait(101)
    assert review.state() == "approved"


def test_a_timeout_cannot_go_back_and_leaves_a_way_out(drive):
    review = drive(Review)
    for id in "ab":
        review.send("submitted", "returned", id=id, to="escalated")
    review.wait(101)
    assert (review.state(), review.suspended()) == ("reviewing", ["a", "b"])
    assert "ForwardOnlyError" in review.row("timeout").error
    assert review.find("a").skip()
    assert review.find("b").cancel()
    review.send("passed")
    assert (review.state("a"), review.state("b")) == ("approved", "cancelled")
    assert review.row("timeout", "b").attention is None


@pytest.mark.parametrize(("lateness", "state"), [(0, "awaiting_shipment"), (0.001, "compensated")])
def test_the_time_of_recording_decides_however_far_behind_the_workers_are(shop, lateness, state):
    shop.send("placed")
    shop.clock.advance(DEADLINE + lateness)
    shop.publish("paid")
    shop.wait(100 * DEADLINE)
    assert (shop.state(), shop.fate("paid")) == (state, "late" if lateness else "processed")


def test_an_early_event_beats_the_timer_of_a_state_that_the_workers_had_not_reached(drive):
    class Flash(Saga):
        correlate_by, finish_with = "id", "sold"

        @start_with("offered")
        def offer(self, payload): ...

        @during("open", on="bought", timeout=0, on_timeout=FAIL)
        def buy(self, payload): ...

    flash = drive(Flash)
    flash.publish("bought", "offered")
    flash.publish("offered", id="b")
    flash.wait(1000)
    assert (flash.state(), flash.state("b")) == ("sold", "compensated")


def test_an_event_that_came_in_time_during_a_slow_step_beats_the_timer(shop, script):
    gate = script.hold("note")
    shop.publish("placed", "noted")
    with running(shop.app.worker()):
        gate.wait_for_arrival()
        shop.publish("paid")
        shop.clock.advance(2 * DEADLINE)
        gate.open()
        wait_until(lambda: shop.state() != "awaiting_payment")
    assert shop.state() == "awaiting_shipment"


def test_a_timer_is_held_while_the_event_that_came_in_time_is_failed(shop, script):
    script.breaks("reserve")
    shop.send("placed", "paid")
    shop.wait(10 * DEADLINE)
    assert shop.state() == "awaiting_payment"
    script.mend()
    shop.find().resume()
    shop.app.drain()
    assert shop.state() == "awaiting_shipment"


@pytest.mark.parametrize("attempts", [1, 2], ids=["suspended", "retrying"])
def test_an_event_recorded_while_the_timer_was_held_beats_it(make_shop, script, attempts):
    shop = make_shop(retries=RetryPolicy(attempts, base=10 * DEADLINE, cap=10 * DEADLINE))
    script.breaks("note")
    for id in ("paid", "unpaid"):
        shop.send("placed", "noted", id=id)
    shop.wait(2 * DEADLINE)
    shop.send("paid", id="paid")
    assert shop.state("paid") == shop.state("unpaid") == "awaiting_payment"
    script.mend()
    for order in list(shop.instances.suspended()):
        order.resume()
    shop.wait(10 * DEADLINE)
    assert (shop.state("paid"), shop.state("unpaid")) == ("awaiting_shipment", "compensated")


def test_a_hold_that_ended_before_the_deadline_excuses_nothing(shop, script):
    script.breaks("note")
    shop.send("placed", "noted")
    shop.find().skip()
    shop.app.drain()
    shop.clock.advance(DEADLINE + 1)
    shop.send("paid")
    assert (shop.state(), shop.fate("paid")) == ("compensated", "late")


def test_a_pause_holds_steps_and_timers_and_keeps_accepting_events(shop, script):
    for id in ("during", "after"):
        shop.send("placed", id=id)
    assert shop.app.operator.pause("Order")
    shop.wait(2 * DEADLINE)
    assert shop.send("paid", id="during") + shop.send("placed", id="new") == ["accepted"] * 2
    assert script.calls == ["charge"] * 2
    shop.clock.advance(1)
    assert shop.app.operator.unpause("Order")
    shop.clock.advance(1)
    shop.send("paid", id="after")
    states = [shop.state(id) for id in ("during", "after", "new")]
    assert states == ["awaiting_shipment", "compensated", "awaiting_payment"]


def test_a_pause_lets_the_running_step_commit_and_holds_the_next(shop, script):
    gate = script.hold("charge")
    shop.publish("placed", "paid")
    with running(shop.app.worker()):
        gate.wait_for_arrival()
        shop.app.operator.pause("Order")
        gate.open()
        wait_until(shop.state)
    shop.app.drain()
    assert script.calls == ["charge"]
