"""Declarations that the tests of diagrams draw."""

from datetime import timedelta

from sagaops import (
    ANY,
    FAIL,
    REFUSED,
    Dispatch,
    Domain,
    GraphCounts,
    Leg,
    Ref,
    Refused,
    RetryPolicy,
    Saga,
    after_rollback,
    compensation,
    during,
    start_with,
)
from sagaops_engine.definitions.catalog import Catalog


def outline(saga):
    return Catalog([saga]).outlines[saga.__name__]


class OrderSaga(Saga):
    """Ten states, with a branch, a computed target and both kinds of timeout."""

    correlate_by = "id"
    finish_with = ("completed", "expired")
    retry_policy = RetryPolicy(max_attempts=1)

    @start_with("order_placed", compensate="refund")
    def charge(self, payload): ...

    @during(
        "awaiting_payment",
        on="payment_settled",
        compensate="release_stock",
        timeout=timedelta(minutes=30),
        on_timeout="expired",
    )
    def reserve_stock(self, payload):
        if payload.get("broken"):
            raise RuntimeError("the warehouse is away")
        if payload.get("trusted"):
            self.transition_to("picking")

    @during("awaiting_payment", on="payment_failed")
    def decline(self, payload):
        self.fail("declined")

    @during("fraud_screening", on="screening_done")
    def screen(self, payload):
        if "next" in payload:
            self.transition_to(payload["next"])

    @during("manual_review", on="review_done", timeout=timedelta(days=2), on_timeout=FAIL)
    def review(self, payload):
        if payload.get("fraud"):
            self.fail("fraud")

    @during("picking", on="items_picked", compensate="restock")
    def pick(self, payload): ...

    @during("packing", on="parcel_packed", repeats=True)
    def pack(self, payload):
        if payload.get("last"):
            self.transition_to("awaiting_shipment")

    @during("awaiting_shipment", on="shipment_dispatched", compensate="recall_parcel")
    async def ship(self, payload):
        self.publish("order_shipped", {"id": self.correlation_id})

    @during("in_transit", on="parcel_delivered")
    def deliver(self, payload): ...

    @during("return_window", on="customer_confirmed", timeout=timedelta(days=14), on_timeout="completed")
    def close(self, payload): ...

    @during(ANY, on="order_withdrawn")
    def withdraw(self, payload):
        self.fail("withdrawn")

    @compensation
    def refund(self): ...

    @compensation
    def release_stock(self): ...

    @compensation
    def restock(self): ...

    @compensation
    def recall_parcel(self): ...

    @after_rollback
    def apologise(self): ...


def banking():
    domain = Domain("Banking", external=["TransferRequested", "CustomerSuspended"])

    def declare(name, event):
        @domain.command(name, emits=[event], effect="local")
        def run(command, number):
            if number == "frozen":
                raise Refused("frozen")
            command.emit(event, {"number": number})

    declare("Account.Debit", "AccountDebited")
    declare("Account.Credit", "AccountCredited")
    declare("Account.Freeze", "AccountFrozen")
    declare("Transfer.Settle", "TransferSettled")
    declare("Transfer.Reverse", "TransferReversed")
    source, target = {"number": Ref("source")}, {"number": Ref("target")}
    domain.policy("FreezeOnSuspension", on="CustomerSuspended", trigger="Account.Freeze", for_each=lambda *_: [])
    domain.policy("ReviewOnFreeze", on="Account.AccountFrozen", trigger="Review.Open", across="Compliance")
    debit = Dispatch("Account.Debit", source, undo=Dispatch("Account.Credit", source))
    domain.process_manager(
        "Settlement",
        correlate_by="reference",
        starts_on="TransferRequested",
        ends_on="TransferSettled",
        legs=[
            Leg("TransferRequested", source="requested", target="requested", dispatch=[debit]),
            Leg(
                "AccountDebited", source="requested", target="crediting", dispatch=[Dispatch("Account.Credit", target)]
            ),
            Leg(
                "AccountCredited", source="crediting", target="settling", dispatch=[Dispatch("Transfer.Settle", source)]
            ),
            Leg(REFUSED, source="crediting", target="reversed", dispatch=[Dispatch("Transfer.Reverse", source)]),
        ],
    )
    return domain


def chain_saga(states, jumps=None, name="Chain"):
    """Each state waits for an event of its own name. `jumps` gives some of them a second way out."""

    def step(target):
        def jump(self, payload):
            if payload:
                self.transition_to(target)

        def go_on(self, payload): ...

        return jump if target else go_on

    def undo(self): ...

    members = {"correlate_by": "id", "finish_with": "done", "undo": compensation(undo)}
    members["begin"] = start_with("begun", compensate="undo")(step(None))
    for number, state in enumerate(states):
        members[f"step{number}"] = during(state, on=state)(step((jumps or {}).get(state)))
    return type(name, (Saga,), members)


AWKWARD_NAMES = [
    *("end", "graph", "subgraph x", "style a:#f;", "click", "direction TB", "default", "node", "a --> b", "o", "x"),
    *('say "hi"', "it's", "a;b", "#35;", "%% not a comment", "%%{init: {}}%%", "<b>bold</b>", "&amp;", "a|b", "]"),
    *("back\\slash\\", "\\N\\n", "`code`", "**stars**", "_under_", "1. first", "- item", "$$x$$", "fa:fa-car"),
    *("[/x]", "[bold]", "{a}", "(b)", "支払い待ち", "é🙂", "two  spaces", "www.example.org"),
]


def live_counts(states, suspended=None, stalled=None, moves=None):
    return GraphCounts(states, suspended or {}, stalled or {}, moves or {})
