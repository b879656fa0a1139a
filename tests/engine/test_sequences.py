"""Entry steps, `then=FAIL`, joins and stragglers."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from sagaops import ANY, FAIL, Dispatch, Leg, RetryPolicy, Saga, compensation, during, on_entry, start_with, when_late
from tests.engine.shop import NO_RETRY, domain_of


def marked(driver):
    return [(row.name, row.attention) for row in driver.app.operator.rows() if row.attention]


@pytest.fixture
def checkout(drive, script):
    class Checkout(Saga):
        correlate_by, finish_with, retry_policy = "id", "shipped", NO_RETRY

        @start_with("placed", compensate="release")
        def reserve(self, payload):
            script("reserve", self)

        @on_entry("charging", compensate="refund")
        async def charge(self):
            await asyncio.sleep(0)
            script("charge", self)

        @on_entry("shipping", retry_policy=RetryPolicy(3, base=10, cap=10, retry_on=[OSError], then=FAIL))
        def ship(self):
            script("ship", self)

        @during(ANY, on="withdrawn")
        def withdraw(self, payload):
            self.fail("withdrawn")

        @compensation
        def release(self):
            script("release", self)

        @compensation
        def refund(self):
            script("refund", self)

    return drive(Checkout)


def test_entry_steps_run_one_after_another_each_under_its_own_key(checkout, script):
    keys = []
    for name in ("reserve", "charge", "ship"):
        script.on(name, lambda saga: keys.append((saga.state, saga.idempotency_key)))
    checkout.send("placed")
    assert (checkout.state(), [state for state, _ in keys]) == ("shipped", [None, "charging", "shipping"])
    assert len({key for _, key in keys}) == 3
    assert [(row.kind, row.name) for row in checkout.find().history()][1:] == [("entry", "charge"), ("entry", "ship")]


def test_an_entry_step_goes_before_any_event_and_can_be_resumed(checkout, script):
    script.breaks("charge")
    checkout.send("placed", "withdrawn")
    assert (checkout.suspended(), checkout.fate("withdrawn")) == (["a"], "pending")
    script.on("charge", lambda saga: saga.stay())
    assert checkout.find().resume()
    checkout.app.drain()
    assert (checkout.state(), script.calls[-2:]) == ("compensated", ["refund", "release"])


def test_then_fail_rolls_back_when_the_tries_run_out_and_needs_no_ack(checkout, script, clock):
    seen = []

    def ship(saga):
        seen.append((saga.attempt, saga.now == datetime.fromtimestamp(clock(), UTC)))
        raise OSError("no van")

    script.on("ship", ship)
    checkout.send("placed")
    for _ in range(2):
        checkout.wait(10)
    order = checkout.find()
    assert (order.state, order.reason) == ("compensated", "ship failed: OSError: no van")
    assert (seen, script.calls[-2:]) == ([(1, True), (2, True), (3, True)], ["refund", "release"])
    assert (marked(checkout), checkout.app.operator.failures()) == ([], [])


def test_then_fail_needs_an_ack_if_a_try_was_abandoned(drive):
    released = threading.Event()

    class Hanging(Saga):
        correlate_by, finish_with = "id", "done"
        begin = start_with("placed")(lambda self, payload: None)

        @on_entry("shipping", time_limit=0.01, retry_policy=RetryPolicy(1, then=FAIL))
        def ship(self):
            released.wait(30)

    orders = drive(Hanging)
    try:
        orders.send("placed")
    finally:
        released.set()
    assert (orders.state(), marked(orders)) == ("compensated", [("ship", "abandoned")])


def test_an_error_that_the_policy_does_not_match_still_suspends(checkout, script):
    script.breaks("ship", KeyError("bug"))
    checkout.send("placed")
    assert checkout.suspended() == ["a"]


def test_then_fail_unwinds_a_process_manager(manage, script):
    domain = domain_of(script, {"Debit": [], "Repay": [], "Send": []}, effect="idempotent", retry_policy=FAIL_AT_ONCE)
    commands = [Dispatch("Debit", undo=Dispatch("Repay")), Dispatch("Send")]
    flow = manage(domain, Leg("Opened", source="new", target="sent", dispatch=commands))
    script.breaks("Send")
    flow.send("Opened")
    assert (flow.state(), script.calls, marked(flow)) == ("compensated", ["Debit", "Send", "Repay"], [])
    script.breaks("Repay")
    flow.send("Opened", id="b")
    assert flow.suspended() == ["b"]


FAIL_AT_ONCE = RetryPolicy(1, then=FAIL)


def test_a_process_manager_finishes_in_a_state_of_finish_with_once_its_commands_have_run(manage, script):
    leg = Leg("Opened", source="new", target="sent", dispatch=[Dispatch("Send")])
    flow = manage(domain_of(script, {"Send": []}), leg, ends_on=(), finish_with="sent")
    flow.send("Opened")
    assert (flow.find().finished, flow.state(), script.calls) == (True, "sent", ["Send"])


@pytest.fixture
def trip(drive, script):
    class Trip(Saga):
        correlate_by, finish_with, retry_policy = "id", "booked", NO_RETRY

        @start_with("requested")
        def request(self, payload):
            self.context["who"] = "Ada"

        @on_entry("booking", timeout=100, on_timeout=FAIL)
        def ask(self):
            script("ask", self)

        @during("booking", on="flight", join=True, compensate="cancel_flight")
        def flight(self, payload): ...

        @during("booking", on="hotel", join=True)
        def hotel(self, payload): ...

        @during("booking", on="noted")
        def note(self, payload):
            self.stay()

        @during("booking", on="declined")
        def decline(self, payload):
            self.fail("declined")

        @during("paying", on="paid")
        def pay(self, payload): ...

        @when_late("hotel")
        def cancel_stray_hotel(self, payload):
            script("stray", self)

        @compensation(retry_policy=NO_RETRY)
        def cancel_flight(self):
            script("cancel_flight", self)

    return drive(Trip)


@pytest.mark.parametrize("order", [("flight", "hotel"), ("hotel", "flight")])
def test_a_join_is_left_when_each_of_its_steps_has_committed(trip, script, order):
    trip.send("requested")
    deadline = trip.find().deadline
    trip.wait(50)
    trip.send(order[0], "noted")
    assert (trip.state(), trip.find().deadline, script.calls) == ("booking", deadline, ["ask"])
    trip.send(order[1])
    assert trip.state() == "paying"


@pytest.mark.parametrize("when", ["parked", "during", "after"])
def test_a_straggler_is_handled_after_the_rollback_and_needs_no_ack(trip, script, when):
    script.on("stray", lambda saga: saga.publish("told", {"who": saga.context["who"], "state": saga.state}))
    script.breaks("cancel_flight")
    trip.send("requested", "flight", "declined", *["hotel"] * (when == "parked"))
    trip.send(*["hotel"] * (when == "during"))
    assert ("stray" in script.calls, marked(trip)) == (False, [])
    script.actions.pop("cancel_flight")
    assert trip.find().resume()
    trip.app.drain()
    trip.send("hotel")
    assert (trip.state(), script.calls[-2:], marked(trip)) == ("compensated", ["cancel_flight", "stray"], [])
    (told,) = trip.app.operator.rows().having("name", "told")
    assert told.payload == {"who": "Ada", "state": "compensated"}


def test_a_straggler_that_fails_is_seen_and_can_be_resumed_and_keeps_its_instance_from_pruning(trip, script):
    trip.send("requested")
    trip.wait(101)
    script.on("stray", lambda saga: saga.transition_to("booked"))
    trip.send("hotel", "flight")
    assert (trip.suspended(), marked(trip)) == (["a"], [("flight", "late")])
    assert "when_late step cannot call transition_to" in trip.row("hotel").error
    assert (trip.find().ack().taken, trip.app.prune(older_than=0)) == (True, 0)
    script.mend()
    assert trip.find().resume()
    trip.app.drain()
    assert (trip.fate("hotel"), trip.suspended(), trip.state()) == ("processed", [], "compensated")


@pytest.mark.parametrize("state, events", [("paying", []), ("booked", ["paid"])])
def test_a_straggler_that_missed_its_state_is_retried_under_one_key_and_moves_nothing(drive, state, events):
    keys = []

    class Booking(Saga):
        correlate_by, finish_with = "id", "booked"
        request = start_with("requested")(lambda self, payload: None)
        upgrade = during("offering", on="upgraded", timeout=5, on_timeout="paying")(lambda self, payload: None)
        pay = during("paying", on="paid")(lambda self, payload: None)

        @when_late("upgraded")
        async def take_back(self, payload):
            keys.append(self.idempotency_key)
            self.context["tries"] = 1 / (self.attempt - 1) + 1

    bookings = drive(Booking)
    bookings.send("requested")
    bookings.wait(5)
    bookings.wait(1)
    bookings.send(*events, "upgraded")
    bookings.wait(10)
    assert (bookings.state(), bookings.find().context, marked(bookings)) == (state, {"tries": 2}, [])
    assert (len(keys), len(set(keys))) == (2, 1)


def test_a_straggler_of_a_pruned_instance_waits_for_an_operator(trip, script):
    trip.send("requested", "declined")
    assert trip.app.prune(older_than=0) == 1
    trip.send("hotel")
    assert (marked(trip), script.calls) == ([("hotel", "late")], ["ask"])


def test_a_saga_may_use_the_new_words_for_steps_and_attributes_of_its_own(drive):
    class Booking(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("booked")
        def schedule(self, payload):
            self.now, self.attempt = "noon", 7
            self.context["at"] = [self.now, self.attempt, self.alias()]

        @during("staying", on="left")
        def stay(self, payload): ...

        def alias(self):
            return "mine"

        def revisit(self): ...

    bookings = drive(Booking)
    bookings.send("booked", "left")
    assert (bookings.state(), bookings.find().context) == ("done", {"at": ["noon", 7, "mine"]})
