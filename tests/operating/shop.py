"""An order saga and a payout process whose outside world the tests control."""

from sagaops import Dispatch, Domain, Leg, Ref, Refused
from tests import orders
from tests.orders import NO_RETRY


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


def order_saga(world, retries=NO_RETRY):
    def act(name, saga, payload):
        world.call(name, saga.correlation_id)
        if name == "charge":
            saga.context.update(payload)
        if name == "reserve":
            saga.context["share"] = 100 // payload.get("parts", 1)

    return orders.order_saga(act, retries, deadline=1800, packing=True)


def bank(world):
    domain = Domain("Bank")

    @domain.command("Wire.Send", emits=["Sent"], effect="once")
    def send(command, ref: str):
        world.call("send", ref)
        command.emit("Sent", {"ref": ref})

    @domain.command("Wire.Recall", emits=[], effect="idempotent", retry_policy=NO_RETRY)
    def recall(command, ref: str):
        world.call("recall", ref)

    @domain.command("Mail.Send", emits=["Mailed"], effect="idempotent", retry_policy=NO_RETRY)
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
