"""A trip uses all that an order does not: entry steps, an alias, a join, stragglers, a loop, children and a service."""

from dataclasses import dataclass

from sagaops import (
    CHILDREN,
    FAIL,
    Alias,
    RetryPolicy,
    Saga,
    Service,
    compensation,
    during,
    on_entry,
    start_with,
    when_late,
)

STEPS = ("deposit", "authorize", "confirm", "stray", "remind", "hold", "issue", "unhold", "repay", "rebook")
AIRLINE = Service("airline", concurrency=16)
INSIST = RetryPolicy(max_attempts=None, base=0.02, cap=0.1)


class NoSeat(Exception):
    pass


@dataclass
class Itinerary:
    fate: str = ""
    reminders: int = 0


def sagas(call, is_new):
    """The new release renames a state that trips rest in, and a compensation that they owe."""
    booking, repay = ("confirming", "give_back") if is_new else ("booking", "repay")

    class Ticket(Saga):
        correlate_by, finish_with, retry_policy = "id", "issued", INSIST

        @start_with("ticket_wanted", compensate="unhold")
        def hold(self, payload):
            call("hold", self)

        @on_entry(
            "issuing", uses=AIRLINE, retry_policy=[RetryPolicy(2, base=0.02, retry_on=[NoSeat], then=FAIL), INSIST]
        )
        def issue(self):
            if self.correlation_id.endswith("upgrade"):
                raise NoSeat
            call("issue", self)

        @compensation(retry_policy=INSIST, uses=AIRLINE)
        def unhold(self):
            call("unhold", self)

    class Journey(Saga[Itinerary], abstract=True):
        correlate_by, finish_with, retry_policy = "id", "travelled", INSIST
        revisit = ("reminding",)

        @start_with("trip_booked", compensate=repay, again=True)
        def deposit(self, payload):
            call("rebook" if payload["fate"] == "rebooked" else "deposit", self)
            self.context.fate = payload["fate"]
            if self.context.fate == "rebooked":
                self.transition_to("travelled")

        @on_entry("paying")
        def authorize(self):
            call("authorize", self)
            self.alias("intent", f"pi_{self.correlation_id}")

        @during("paying", on="intent_settled", correlate_by=Alias("intent", "intent"))
        def settle(self, payload):
            if self.context.fate == "declined":
                self.fail("declined")

        @during(booking, on="flight_confirmed", join=True)
        def flight(self, payload):
            call("confirm", self)

        @during(booking, on="hotel_confirmed", join=True)
        def hotel(self, payload):
            call("confirm", self)

        @when_late("flight_confirmed")
        def stray_flight(self, payload):
            call("stray", self)

        @when_late("hotel_confirmed")
        def stray_hotel(self, payload):
            call("stray", self)

        @on_entry("reminding")
        def plan_reminder(self):
            self.schedule("reminder_due", after=0.05)

        @during("reminding", on="reminder_due")
        def remind(self, payload):
            call("remind", self)
            self.context.reminders += 1
            if self.context.reminders < 2:
                self.transition_to("reminding")

        @on_entry("ticketing")
        def order_tickets(self):
            for name in ("out", "back", "upgrade"):
                self.start_child(Ticket, {"id": f"{self.correlation_id}-{name}"}, required=name != "upgrade")

        @during("ticketing", on=CHILDREN)
        def gather(self, children):
            assert [child.state for child in children] == ["issued", "issued", "compensated"]
            if self.context.fate == "overbooked":
                self.fail("overbooked")
            if self.context.fate == "returns":
                self.publish("trip_booked", {"id": self.correlation_id, "fate": "rebooked"})

    undo = compensation(retry_policy=INSIST)(lambda self: call("repay", self))
    renamed = {"booking": booking, "repay": repay} if is_new else {}
    return [type("Trip", (Journey,), {repay: undo, "renamed": renamed}), Ticket]


def events_of(trip, fate):
    payloads = {"trip_booked": {"id": trip, "fate": fate}, "intent_settled": {"intent": f"pi_{trip}"}}
    payloads |= {"flight_confirmed": {"id": trip}, "hotel_confirmed": {"id": trip}}
    return [(event, payload, f"{event}-{trip}") for event, payload in payloads.items()]


def expected(trip, fate):
    """For the trip and each of its tickets: the state that it ends in, and its effects at the gateway."""
    if fate == "declined":
        return {trip: ("compensated", ["deposit", "authorize", "repay", "stray", "stray"])}
    effects = ["deposit", "authorize", "confirm", "confirm", "remind", "remind"]
    ends = {
        "overbooked": ("compensated", [*effects, "repay"]),
        "returns": ("travelled", [*effects, "rebook"]),
        "travels": ("travelled", effects),
    }
    ticket = ("compensated", ["hold", "issue", "unhold"]) if fate == "overbooked" else ("issued", ["hold", "issue"])
    upgrade = ("compensated", ["hold", "unhold"])
    return {trip: ends[fate], f"{trip}-out": ticket, f"{trip}-back": ticket, f"{trip}-upgrade": upgrade}
