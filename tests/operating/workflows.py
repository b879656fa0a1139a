"""Sagas with entry steps, a join, stragglers, schedules, a loop, runs, an alias and children."""

from sagaops import CHILDREN, FAIL, Alias, RetryPolicy, Saga, compensation, during, on_entry, start_with, when_late
from tests.engine.shop import NO_RETRY

DAY = 86400


def workflows(broken):
    """`broken` holds the steps that raise, each as its name and an id."""

    def call(name, saga):
        if f"{name} {saga.correlation_id}" in broken:
            raise OSError(f"{name} is down")

    class Checkout(Saga):
        correlate_by, finish_with, retry_policy = "id", "shipped", NO_RETRY

        @start_with("checked_out", compensate="release")
        def reserve(self, payload): ...

        @on_entry("charging")
        def charge(self):
            call("charge", self)
            self.alias("intent", f"pi_{self.correlation_id}")
            self.alias("client_secret", f"cs_{self.correlation_id}")

        @during("charging", on="charged", correlate_by=Alias("intent", "data.id"))
        def record(self, payload): ...

        @on_entry("shipping", retry_policy=RetryPolicy(2, base=10, cap=10, then=FAIL))
        def ship(self):
            call("ship", self)

        @compensation
        def release(self): ...

    class Trip(Saga):
        correlate_by, finish_with, retry_policy = "id", "booked", NO_RETRY

        @start_with("requested")
        def request(self, payload): ...

        @during("booking", on="flight", join=True, timeout=DAY, on_timeout=FAIL)
        def flight(self, payload): ...

        @during("booking", on="hotel", join=True)
        def hotel(self, payload): ...

        @during("booking", on="car", join=True)
        def car(self, payload): ...

        @during("booking", on="declined")
        def decline(self, payload):
            self.fail("declined")

        @when_late("hotel")
        def cancel_hotel(self, payload):
            call("cancel_hotel", self)

    class Plan(Saga):
        correlate_by, finish_with, retry_policy = "id", "ended", NO_RETRY
        revisit = ("active",)

        @start_with("joined", again=True, compensate="close")
        def join(self, payload):
            call("join", self)
            if payload.get("refused"):
                self.fail("refused")
            self.schedule("renewal", {"left": payload.get("turns", 0)}, after=0 if "turns" in payload else 30 * DAY)

        @during("active", on="renewal")
        def renew(self, payload):
            self.schedule("renewal", {"left": payload["left"] - 1}, after=0 if payload["left"] > 0 else 30 * DAY)
            self.stay()

        @during("active", on="quit")
        def quit(self, payload): ...

        @compensation
        def close(self): ...

    class Line(Saga):
        correlate_by, finish_with, retry_policy = "id", "picked", NO_RETRY

        @start_with("line_added", compensate="restock")
        def reserve(self, payload):
            call("reserve", self)
            if payload.get("picked"):
                self.transition_to("picked")

        @during("picking", on="picked")
        def pick(self, payload): ...

        @compensation(retry_policy=NO_RETRY)
        def restock(self):
            call("restock", self)

    class Basket(Saga):
        correlate_by, finish_with, retry_policy = "id", "packed", NO_RETRY

        @start_with("filled", compensate="refund")
        def split(self, payload):
            for line in payload["lines"]:
                self.start_child(Line, {"id": line, "picked": line.startswith("picked")})

        @during("picking", on=CHILDREN)
        def gather(self, children): ...

        @compensation
        def refund(self): ...

    return Checkout, Trip, Plan, Line, Basket
