"""An order saga and a payout process whose outside world the tests control."""

from sagaops import (
    FAIL,
    Dispatch,
    Domain,
    Leg,
    Ref,
    Refused,
    RetryPolicy,
    Saga,
    compensation,
    during,
    start_with,
)

ONCE = RetryPolicy(max_attempts=1)


class World:
    """Calls are recorded, and one that is `down` raises."""

    def __init__(self):
        self.down, self.refusing, self.calls = set(), set(), []

    def call(self, name, key=None):
        if name in self.down or (name, key) in self.down:
            raise ConnectionError(f"{name} is down for {key}")
        if name in self.refusing:
            raise Refused(f"{name} says no")
        self.calls.append((name, key))

    def called(self, key):
        return [name for name, each in self.calls if each == key]


def order_saga(world, retries=ONCE):
    class Order(Saga):
        correlate_by = "id"
        finish_with = "completed"
        retry_policy = retries

        @start_with("placed", compensate="refund")
        def charge(self, payload):
            world.call("charge", self.correlation_id)
            self.context.update(payload)

        @during("awaiting_payment", on="paid", compensate="release", timeout=1800, on_timeout=FAIL)
        def reserve(self, payload):
            world.call("reserve", self.correlation_id)
            self.context["share"] = 100 // payload.get("parts", 1)

        @during("awaiting_packing", on="packed", compensate="unpack")
        def pack(self, payload):
            world.call("pack", self.correlation_id)

        @during("awaiting_shipment", on="shipped")
        def notify(self, payload):
            world.call("notify", self.correlation_id)

        @compensation(retry_policy=ONCE)
        def refund(self):
            world.call("refund", self.correlation_id)

        @compensation(retry_policy=ONCE)
        def release(self):
            world.call("release", self.correlation_id)

        @compensation(retry_policy=ONCE)
        def unpack(self):
            world.call("unpack", self.correlation_id)

    return Order


def bank(world):
    domain = Domain("Bank")

    @domain.command("Wire.Send", emits=["Sent"], effect="once")
    def send(command, ref: str):
        world.call("send", ref)
        command.emit("Sent", {"ref": ref})

    @domain.command("Wire.Recall", emits=[], effect="idempotent", retry_policy=ONCE)
    def recall(command, ref: str):
        world.call("recall", ref)

    @domain.command("Mail.Send", emits=["Mailed"], effect="idempotent", retry_policy=ONCE)
    def mail(command, ref: str):
        world.call("mail", ref)
        command.emit("Mailed", {"ref": ref})

    reference = {"ref": Ref("ref")}
    wire = Dispatch("Wire.Send", reference, undo=Dispatch("Wire.Recall", reference))
    domain.policy("MailOnSent", on="Sent", trigger="Mail.Send", args=reference)
    domain.process_manager(
        "Payout",
        correlate_by="ref",
        starts_on="Requested",
        ends_on="Confirmed",
        legs=[
            Leg("Requested", source="new", target="sending", dispatch=[wire]),
            Leg("Sent", source="sending", target="sent"),
        ],
    )
    return domain


def send(app, key, *events, **payload):
    """Publishes the events for one order, and lets a worker do all that it can."""
    app.publish_many([(event, {"id": key, **payload}) for event in events])
    app.drain()
    return app.instances("Order").find_by_correlation(key)


def ids(instances):
    return sorted(instance.correlation_id for instance in instances)
