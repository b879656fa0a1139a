"""Operators' actions on an instance whose row waits for a service."""

from datetime import timedelta

import pytest

from sagaops import FAIL, Alias, Saga, Service, compensation, during, on_entry, start_with
from sagaops.testing import Harness

HOUR = timedelta(hours=1)
bank = Service("bank")


class Order(Saga):
    correlate_by, finish_with = "id", "paid"

    @start_with("placed", compensate="refund")
    def place(self, payload): ...

    @on_entry("paying", uses=bank, timeout=HOUR, on_timeout=FAIL)
    def ask(self):
        self.alias("intent", "pi_1")
        self.schedule("reminder", after=HOUR / 2)

    @during("paying", on="reminder")
    def remind(self, payload):
        self.stay()

    @during("paying", on="charged", correlate_by=Alias("intent", "intent"))
    def record(self, payload): ...

    @compensation(uses=bank)
    def refund(self):
        self.context["refunded"] = True


@pytest.fixture
def test():
    with Harness(Order) as harness:
        harness.app.operator.pause("bank")
        harness.publish("placed", {"id": "a"})
        yield harness


def end_the_wait(test):
    test.app.operator.unpause("bank")
    test.run()
    return test.instance("a")


def test_an_extension_adds_to_the_time_that_the_instance_had_left(test):
    test.advance(10 * HOUR)
    assert test.instance("a").extend(2 * HOUR).effect == "Its deadline in paying moves by 2 h."
    test.advance(5 * HOUR)
    assert end_the_wait(test).deadline == test.now + 3 * HOUR


def test_a_pause_during_the_wait_is_given_back_only_once(test):
    test.advance(HOUR / 2)
    test.app.operator.pause("Order")
    test.advance(10 * HOUR)
    test.app.operator.unpause("Order", shift_deadlines=True)
    assert end_the_wait(test).deadline == test.now + HOUR


def test_a_compensation_that_was_done_by_hand_during_the_wait_does_not_run_after_it(test):
    test.instance("a").cancel()
    test.run()
    assert "name the row" in test.instance("a").skip(reason="by hand").reason
    (skip,) = (step for step in test.instance("a").why().steps if "skip --row" in step.command)
    assert skip()
    order = end_the_wait(test)
    assert (order.state, order.context) == ("cancelled", {})


def test_a_cancel_is_not_done_while_its_compensation_waits(test):
    operator, cancel = test.app.operator, test.instance("a").cancel()
    test.run()
    assert operator.operation(cancel.operation_id).outcomes == {"pending": 1}
    end_the_wait(test)
    assert operator.operation(cancel.operation_id).outcomes == {"done": 1}


def test_why_offers_to_publish_the_missing_event_although_a_reminder_is_scheduled(test):
    assert end_the_wait(test).why().steps[0].command.startswith("sagaops publish charged")


def test_why_says_that_an_event_waits_for_a_restarted_run_to_bind_its_alias_again(test):
    end_the_wait(test).cancel()
    test.advance(60)
    test.app.operator.pause("bank")
    test.instance("a").restart()
    test.run()
    test.publish("charged", {"intent": "pi_1"})
    assert "waits for this run to bind its intent" in str(test.instance("a").why())
    assert end_the_wait(test).state == "paid"
