"""The application that the command line's tests run. The calls named in the variable DOWN raise."""

import os

from sagaops import App, Dispatch, Domain, Leg, Ref, Refused, Saga, during, start_with
from tests.orders import NO_RETRY, order_saga


def call(name, key):
    if name in os.environ.get("DOWN", "").split():
        raise ConnectionError(f"{name} is down for {key}")


def act(name, saga, payload):
    if name == "charge":
        saga.context.update(payload, share=100 // payload.get("parts", 1))
    call(name, saga.correlation_id)
    if payload is None:
        saga.context.setdefault("undone", []).append(name)


class OrderSaga(order_saga(act, deadline=1800, packing=True)):
    pass


class ReturnSaga(Saga):
    correlate_by = "id"
    finish_with = "closed"

    @start_with("returned")
    def open_case(self, payload):
        pass

    @during("awaiting_parcel", on="received")
    def close_case(self, payload):
        pass


bank = Domain("Bank")
REFERENCE = {"ref": Ref("ref")}


@bank.command("Wire.Send", emits=["Sent"], effect="once")
def send(command, ref: str):
    if ref == "closed":
        raise Refused("the account is closed")
    call("send", ref)
    command.emit("Sent", {"ref": ref})


@bank.command("Mail.Send", emits=[], effect="idempotent", retry_policy=NO_RETRY)
def mail(command, ref: str):
    call("mail", ref)


bank.policy("MailOnSent", on="Sent", trigger="Mail.Send", args=REFERENCE)
bank.process_manager(
    "Payout",
    correlate_by="ref",
    starts_on="Requested",
    ends_on="Sent",
    legs=[Leg("Requested", source="new", target="sending", dispatch=[Dispatch("Wire.Send", REFERENCE)])],
)

app = App("own.db", sagas=[OrderSaga, ReturnSaga], domains=[bank], stall_after=0)
orders_only = App("own.db", sagas=[OrderSaga], stall_after=0)
returns_only = App("own.db", sagas=[ReturnSaga])
