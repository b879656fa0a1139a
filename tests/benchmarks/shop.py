"""The sagas and commands that the feature and scale benchmarks run."""

import os
from datetime import timedelta

from sqlalchemy import text

from sagaops import FAIL, App, Dispatch, Domain, Leg, Ref, RetryPolicy, Saga, compensation, during, start_with

EVENTS = ("placed", "paid", "shipped")


class Order(Saga):
    correlate_by = "id"
    finish_with = "completed"
    retry_policy = RetryPolicy(max_attempts=1)

    @start_with("placed", compensate="release")
    def reserve(self, payload):
        self.context.update(payload)

    @during("awaiting_payment", on="paid", compensate="refund", timeout=timedelta(days=1), on_timeout=FAIL)
    def charge(self, payload):
        if payload.get("gateway") == "down":
            raise ConnectionError(f"the gateway refused order {self.correlation_id}")
        self.context["charged"] = True

    @during("awaiting_shipment", on="shipped")
    def ship(self, payload):
        if payload.get("lost"):
            self.fail("lost")

    @compensation
    def refund(self):
        self.context["charged"] = False

    @compensation
    def release(self):
        pass


def orders(ids, events=EVENTS, **fields):
    return ((event, {"id": number, **fields}) for event in events for number in ids)


def chain(name, events, step=lambda self, payload: None, **options):
    """A saga with a state for each event after the first."""

    def method():
        async def asynchronous(self, payload):
            step(self, payload)

        return asynchronous if options.get("is_async") else lambda self, payload: step(self, payload)

    members = {"correlate_by": "id", "finish_with": "completed", "retry_policy": options.get("retry_policy")}
    members["step_0"] = start_with(events[0])(method())
    for number, event in enumerate(events[1:], 1):
        mark = during(f"state_{number}", on=event, repeats=options.get("repeats", False))
        members[f"step_{number}"] = mark(method())
    return type(Saga)(name, (Saga,), members)


def bank():
    domain = Domain("Bank", external=["Requested", "Audited"])

    @domain.command("Post", effect="local", emits=["Posted"])
    def post(command, account, amount):
        row = {"account": account, "amount": amount}
        command.connection.execute(text("INSERT INTO postings VALUES (:account, :amount)"), row)
        command.emit("Posted", row)

    @domain.command("Notify", effect="idempotent")
    def notify(command, account, amount):
        pass

    @domain.command("Close", effect="idempotent", emits=["Closed"])
    def close(command):
        command.emit("Closed", {})

    def accounts(connection, payload):
        return ({"account": number, "amount": 1} for number in range(payload["accounts"]))

    domain.policy("NotifyOnPosting", on="Posted", trigger="Notify")
    domain.policy(
        "ChargeAll", on="Audited", for_each=accounts, trigger="Post", args={"account": Ref("account"), "amount": -1}
    )
    postings = [Dispatch("Post", {"account": Ref("id"), "amount": amount}) for amount in (-1, 1)]
    legs = [Leg("Requested", source="requested", target="posted", dispatch=[*postings, Dispatch("Close", {})])]
    domain.process_manager("Transfer", correlate_by="id", starts_on="Requested", ends_on="Closed", legs=legs)
    return domain


app = App(os.environ.get("SAGAOPS_DB", "shop.db"), [Order])
