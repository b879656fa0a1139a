"""The application that the command line's tests run. The calls named in the variable DOWN raise."""

import os

from sagaops import (
    FAIL,
    App,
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


def call(name, key):
    if name in os.environ.get("DOWN", "").split():
        raise ConnectionError(f"{name} is down for {key}")


class OrderSaga(Saga):
    correlate_by = "id"
    finish_with = "completed"
    retry_policy = ONCE

    @start_with("placed", compensate="refund")
    def charge(self, payload):
        self.context.update(payload, share=100 // payload.get("parts", 1))
        call("charge", self.correlation_id)

    @during("awaiting_payment", on="paid", compensate="release", timeout=1800, on_timeout=FAIL)
    def reserve(self, payload):
        call("reserve", self.correlation_id)

    @during("awaiting_packing", on="packed", compensate="unpack")
    def pack(self, payload):
        pass

    @during("awaiting_shipment", on="shipped")
    def notify(self, payload):
        pass

    def undo(self, name):
        call(name, self.correlation_id)
        self.context.setdefault("undone", []).append(name)

    @compensation(retry_policy=ONCE)
    def refund(self):
        self.undo("refund")

    @compensation(retry_policy=ONCE)
    def release(self):
        self.undo("release")

    @compensation(retry_policy=ONCE)
    def unpack(self):
        self.undo("unpack")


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


@bank.command("Mail.Send", emits=[], effect="idempotent", retry_policy=ONCE)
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
