"""What the bank does by itself when something has happened."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, select

from sagaops import REFUSED, Dispatch, Leg, Ref
from sagaops.demo.banking.commands import banking
from sagaops.demo.banking.tables import accounts

__all__ = ["banking"]


def open_accounts(connection: Connection, suspension: Mapping[str, Any]) -> Iterable[Any]:
    theirs = select(accounts.c.number).where(accounts.c.customer == suspension["customer"], accounts.c.status == "open")
    return connection.execute(theirs.order_by(accounts.c.number))


banking.policy(
    "FreezeOnSuspension",
    on="CustomerSuspended",
    for_each=open_accounts,
    trigger="Account.Freeze",
    args={"number": Ref("number")},
)
banking.policy("ReviewOnFreeze", on="Account.AccountFrozen", trigger="Review.Open", across="Compliance")
banking.policy("RetryFailedPayment", on="PaymentFailed", trigger="Payment.Retry")
banking.policy("CardOnOpening", on="AccountOpened", trigger="Card.Order", args={"number": Ref("number")})


def mark(status: str) -> Dispatch:
    return Dispatch("Transfer.Mark", {"reference": Ref("reference"), "status": status})


def move(command: str, account: str, *, undo: Dispatch | None = None) -> Dispatch:
    return Dispatch(command, {"number": Ref(account), "amount": Ref("amount")}, undo=undo)


debit = move("Account.Debit", "source", undo=move("Account.Refund", "source"))
credit = move("Account.Credit", "target", undo=move("Account.Debit", "target"))
settle = Dispatch("Transfer.Settle", {"reference": Ref("reference")})

banking.process_manager(
    "Settlement",
    correlate_by="reference",
    starts_on="TransferRequested",
    ends_on="TransferSettled",
    legs=[
        Leg("TransferRequested", source="requested", target="awaiting_debit", dispatch=[debit]),
        Leg("AccountDebited", source="awaiting_debit", target="awaiting_credit", dispatch=[mark("debited"), credit]),
        Leg("AccountCredited", source="awaiting_credit", target="settled", dispatch=[mark("credited"), settle]),
        Leg(REFUSED, source="awaiting_debit", target="rejected", dispatch=[mark("rejected")]),
        Leg(REFUSED, source="awaiting_credit", target="reversed", dispatch=[mark("reversed")]),
    ],
)

open_account = Dispatch("Account.Open", {"number": Ref("number"), "customer": Ref("customer")})

banking.process_manager(
    "Onboarding",
    correlate_by="case",
    starts_on="ApplicationReceived",
    ends_on="AccountOpened",
    legs=[
        Leg("ApplicationReceived", source="received", target="screening"),
        Leg("ApplicationCleared", source="screening", target="cleared", dispatch=[open_account]),
        Leg("ApplicationDeclined", source="screening", target="declined"),
    ],
)
