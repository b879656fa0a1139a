"""The chain of states, the verbs, and what a step is given."""

import asyncio
import contextlib
from enum import StrEnum

import pytest

from sagaops import ANY, Saga, compensation, during, start_with


def test_steps_without_verbs_walk_the_chain_to_the_first_end(shop):
    states = []
    for event in ("placed", "paid", "shipped", "delivered"):
        shop.send(event)
        states.append(shop.state())
    assert states == ["awaiting_payment", "awaiting_shipment", "awaiting_delivery", "completed"]


def test_the_chain_follows_the_steps_that_name_a_state_alone(drive):
    class Trip(Saga):
        correlate_by, finish_with = "id", "home"

        @during(["second", "first", "aside"], on="pinged")
        def ping(self, payload):
            self.context["pinged_in"] = self.state

        @during("first", on="walked")
        def walk(self, payload): ...

        @during("second", on="sailed")
        def sail(self, payload): ...

        @during("first", on="cycled")
        def cycle(self, payload): ...

        @start_with("left")
        def leave(self, payload): ...

    trip = drive(Trip)
    trip.send("left", "pinged")
    assert (trip.state(), trip.find().context) == ("first", {"pinged_in": "first"})
    trip.send("walked")
    trip.send("left", "cycled", id="b")
    assert trip.state() == trip.state("b") == "second"
    trip.send("sailed")
    assert trip.state() == "home"


@pytest.mark.parametrize("states", [["waiting"], ("waiting",), ["waiting", "waiting"]])
def test_a_step_for_a_list_of_one_state_stays(drive, states):
    class Trip(Saga):
        correlate_by, finish_with = "id", "booked"

        @start_with("asked")
        def ask(self, payload): ...

        @during(states, on="hotel_confirmed")
        def hotel(self, payload): ...

        @during("waiting", on="flight_confirmed")
        def flight(self, payload): ...

    trip = drive(Trip)
    trip.send("asked", "hotel_confirmed")
    assert (trip.state(), trip.fate("hotel_confirmed")) == ("waiting", "processed")
    trip.send("flight_confirmed")
    assert trip.state() == "booked"


def test_a_step_for_any_state_waits_for_the_start_and_stays(shop, script):
    shop.send("noted")
    assert script.calls == []
    shop.send("placed")
    assert (script.calls, shop.state()) == (["charge", "note"], "awaiting_payment")


def test_a_step_for_any_state_may_use_a_verb(shop, script):
    script.on("note", lambda saga: saga.transition_to("abandoned"))
    shop.send("placed", "paid", "noted")
    assert shop.state() == "abandoned"
    assert not shop.find().cancel()


def test_the_last_transition_counts_and_the_step_goes_on_after_it(shop, script):
    def jump(saga):
        saga.transition_to("nowhere")
        saga.transition_to("awaiting_delivery")
        saga.context["still_in"] = saga.state

    script.on("reserve", jump)
    shop.send("placed", "paid")
    assert (shop.state(), shop.find().context) == ("awaiting_delivery", {"still_in": "awaiting_payment"})


def test_a_state_that_was_jumped_over_can_still_be_entered(shop, script):
    script.on("charge", lambda saga: saga.transition_to("awaiting_shipment"))
    script.on("ship", lambda saga: saga.transition_to("awaiting_payment"))
    script.on("reserve", lambda saga: saga.transition_to("completed"))
    shop.send("placed", "paid")
    shop.send("shipped")
    assert (script.calls, shop.state()) == (["charge", "ship", "reserve"], "completed")


def test_a_bad_transition_fails_at_once_and_keeps_nothing(make_shop, script):
    def jump(saga):
        saga.context["jumped"] = True
        saga.publish("withdrawn", {"id": saga.correlation_id})
        saga.transition_to(saga.correlation_id)

    errors = {
        "awaiting_delivry": "Did you mean 'awaiting_delivery'",
        "compensated": "has no state",
        "awaiting_payment": "ForwardOnlyError",
        "awaiting_shipment": "ForwardOnlyError",
    }
    shop = make_shop(retries=None)
    script.on("ship", jump)
    for target, error in errors.items():
        shop.send("placed", "paid", "shipped", id=target)
        row = shop.row("shipped", target)
        assert (row.status, row.attempts) == ("failed", 1)
        assert error in row.error
        assert (shop.state(target), shop.find(target).context) == ("awaiting_shipment", {})
        assert shop.rows("withdrawn", target) == []


def test_the_default_move_cannot_go_back_either(shop, script):
    script.on("charge", lambda saga: saga.transition_to("awaiting_shipment"))
    script.on("ship", lambda saga: saga.transition_to("awaiting_payment"))
    shop.send("placed", "shipped", "paid")
    assert "ForwardOnlyError" in shop.row("paid").error


@pytest.mark.parametrize(("caught", "context"), [(Exception, {}), (BaseException, {"went_on": True})])
def test_a_handler_cannot_swallow_fail(shop, script, caught, context):
    def swallow(saga):
        with contextlib.suppress(caught):
            saga.fail("no stock")
        saga.context["went_on"] = True

    script.on("reserve", swallow)
    shop.send("placed", "paid")
    assert (shop.state(), shop.find().context) == ("compensated", context)


def test_what_a_step_is_told_is_read_only(shop, script):
    def overwrite(saga):
        saga.context["told"] = [saga.correlation_id, saga.state]
        for name in ("correlation_id", "state", "idempotency_key"):
            with pytest.raises(AttributeError):
                setattr(saga, name, "other")

    script.on("reserve", overwrite)
    shop.send("placed", "paid", id=42)
    assert shop.find(42).context == {"told": ["42", "awaiting_payment"]}


def test_steps_and_compensations_may_be_async(drive):
    class Booking(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("asked", compensate="free")
        async def hold(self, payload):
            await asyncio.sleep(0)
            self.context["held"] = True
            self.publish("answered", payload)

        @during("asking", on="answered")
        async def answer(self, payload):
            await asyncio.sleep(0)
            self.fail("full")

        @compensation
        async def free(self):
            await asyncio.sleep(0)
            self.context["held"] = False

    booking = drive(Booking)
    booking.send("asked")
    assert (booking.state(), booking.find().context) == ("compensated", {"held": False})


def test_a_subclass_inherits_steps_and_may_override_or_remove_them(drive):
    class Base(Saga, abstract=True):
        correlate_by, finish_with = "id", "done"

        @start_with("opened")
        def begin(self, payload): ...

        @during("checking", on="checked")
        def check(self, payload):
            self.context["by"] = "base"

        @during("signing", on="signed")
        def sign(self, payload): ...

    class Quick(Base):
        sign = None

        def check(self, payload):
            self.context["by"] = "override"

    quick = drive(Quick)
    quick.send("opened", "checked")
    assert (quick.state(), quick.find().context) == ("done", {"by": "override"})


def test_names_may_be_members_of_a_string_enum(drive):
    Name = StrEnum("Name", "opened closed waiting done gone")

    class Door(Saga):
        correlate_by, finish_with = "id", (Name.done, Name.gone)

        @start_with(Name.opened)
        def begin(self, payload): ...

        @during(Name.waiting, on=Name.closed, timeout=5, on_timeout=Name.gone)
        def close(self, payload):
            self.transition_to(Name.done)

        @during(ANY, on="knocked")
        def knock(self, payload): ...

    door = drive(Door)
    door.send(Name.opened, Name.closed)
    door.send(Name.opened, id="b")
    door.wait(6)
    assert (door.state(), door.state("b")) == ("done", "gone")
