"""The harness with schedules, loops, aliases, children and stragglers."""

from datetime import UTC, datetime, timedelta

import pytest

from sagaops import CHILDREN, Alias, ConfigurationError, Saga, during, on_entry, start_with, when_late
from sagaops.testing import Harness, OrderError, try_every_order

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


class Base(Saga, abstract=True):
    correlate_by, finish_with = "id", "done"

    @start_with("begun")
    def begin(self, payload): ...


def test_advancing_runs_the_scheduled_events_of_all_instances_in_order_and_each_at_its_time():
    ran = []

    class Alarm(Base):
        def begin(self, payload):
            self.schedule("rang", payload, after=payload["days"] * DAY)

        @during("set", on="rang", repeats=True, timeout=7 * DAY, on_timeout="done")
        def ring(self, payload):
            ran.append((self.correlation_id, (self.now - START).days))
            self.begin(payload)

    with Harness(Alarm, start=START) as test:
        test.publish("begun", {"id": "slow", "days": 5})
        test.publish("begun", {"id": "quick", "days": 2})
        test.advance(365 * DAY)
        assert ran == [("quick", 2), ("quick", 4), ("slow", 5), ("quick", 6)]
        assert test.published("rang") == []


class Spinning(Base):
    revisit = "spinning"

    @on_entry("spinning")
    def spin(self):
        self.transition_to("spinning")


class Ticking(Base):
    @on_entry("ticking")
    def wind(self):
        self.schedule("tick", after=0)

    @during("ticking", on="tick", repeats=True)
    def tick(self, payload):
        self.wind()


class Breeding(Base):
    def begin(self, payload):
        self.start_child(Breeding, {"id": payload["id"] + 1})


@pytest.mark.parametrize("saga, step", [(Spinning, "spin"), (Ticking, "tick"), (Breeding, "begun")])
def test_an_endless_loop_fails_the_test_and_is_named(saga, step):
    with Harness(saga, max_steps=20) as test:
        with pytest.raises(OrderError, match="more than 20 steps"):
            try_every_order(test, [("begun", {"id": 1})])
        with pytest.raises(AssertionError, match=rf"20 steps, among them {saga.__name__}\.{step} \d+ times"):
            test.publish("begun", {"id": 1})


def test_max_steps_counts_for_each_call():
    with Harness(type("Short", (Base,), {}), max_steps=1) as test:
        for id in range(3):
            test.publish("begun", {"id": id})
        assert test.app.instances().count() == 3
    with pytest.raises(ConfigurationError, match="max_steps"):
        Harness(Spinning, max_steps=None)


class Payment(Base):
    @on_entry("paying")
    def ask(self):
        self.alias("intent", "pi_1")

    @during("paying", on="paid", correlate_by=Alias("intent", "intent"))
    def pay(self, payload): ...

    @during("paying", on="withdrawn")
    def withdraw(self, payload):
        self.fail()


def test_a_webhook_may_come_before_its_alias_in_any_run_and_is_given_up_after_a_week():
    with Harness(Payment) as test:
        events = [("begun", {"id": 1}), ("paid", {"intent": "pi_1"})]
        assert try_every_order(test, events) == 5
        test.publish(*events[1])
        assert test.published("paid") == [{"intent": "pi_1"}]
        test.advance(7 * DAY)
        assert [row.reason for row in test.app.operator.rows()] == ["unrouted"]


def test_a_straggler_with_a_step_counts_as_handled():
    class Careful(Payment):
        @when_late("paid")
        def refund(self, payload): ...

    def marks(saga):
        with Harness(saga) as test:
            for event in [("begun", {"id": 1}), ("withdrawn", {"id": 1}), ("paid", {"intent": "pi_1"})]:
                test.publish(*event)
            return [row.attention for row in test.app.operator.rows() if row.attention]

    assert (marks(Payment), marks(Careful)) == (["late"], [])


def test_every_order_covers_children_and_the_steps_that_no_event_starts():
    calls = []

    class Line(Base):
        @during("picking", on="picked")
        def pick(self, payload): ...

    class Order(Base):
        @start_with("ordered")
        def begin(self, payload):
            self.start_child(Line, {"id": "line"})

        @during("picking", on=CHILDREN)
        def gather(self, children):
            calls.append("not idempotent")

    events = [("ordered", {"id": 1}), ("picked", {"id": "line"})]
    with Harness(Order, Line) as test:
        with pytest.raises(OrderError, match=r"with a crash after Order\.gather"):
            try_every_order(test, events, invariant=lambda test: len(calls) <= 1, reset=calls.clear)
        test.publish(*events[0])
        assert test.published("begun") == [{"id": "line"}]
