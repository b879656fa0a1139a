"""The words and the key of each action. Its command, its help, its binding and its palette entry follow from them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple, cast

if TYPE_CHECKING:
    from sagaops_engine.operating import ActionName, FailureGroup, LedgerRow, PerAction, SagaInstance, ServiceStatus


class Verb(NamedTuple):
    """An action in the console. The `for_` functions say where to offer it; a preview has the last word."""

    key: str
    title: str
    word: str
    """For the footer."""
    help: str
    for_instance: "Callable[[SagaInstance], object] | None" = None
    for_row: "Callable[[LedgerRow], object] | None" = None
    for_group: "Callable[[FailureGroup], object] | None" = None
    for_service: "Callable[[ServiceStatus], object] | None" = None


class ActionText(NamedTuple):
    help: str
    examples: tuple[str, ...]
    """What follows the command's name."""
    verb: Verb | None = None
    on_saga: bool = False
    """Whether its command takes a saga's name. `--help` needs that before the engine is loaded."""


_TEXTS: "PerAction[ActionText]" = {
    "resume": ActionText(
        help="Run failed work again, or work in backoff now.",
        examples=(
            "ORDER-42",
            'ORDER-42 --payload \'{"order_id": "ORDER-42", "total": 40}\'',
            "--failure 3fa85c01 --canary 10 --rate 200",
        ),
        verb=Verb(
            "r",
            "Resume",
            "resume",
            "Run the failed step again",
            for_instance=lambda it: (it.suspended or it.retrying) and not it.in_doubt,
            for_row=lambda row: row.settled_at is None and row.failure is not None and row.status != "in_doubt",
            for_group=lambda group: group.failed or group.retrying,
        ),
    ),
    "retry_stalled": ActionText(
        help="Offer parked events to a worker again.",
        examples=(
            "ORDER-42",
            "--stalled --saga OrderSaga",
        ),
        verb=Verb(
            "t",
            "Retry stalled",
            "retry",
            "Offer the parked events again",
            for_instance=lambda it: it.stalled and not (it.rolling_back or it.suspended or it.retrying),
            for_row=lambda row: row.status == "stalled" and row.correlation_id,
        ),
    ),
    "replay": ActionText(
        help="Run a failed or refused reaction again, or route an event anew.\n\n"
        "It works on rows, so a bare number is a row's. Routing an unrouted event needs the app.",
        examples=(
            "1207",
            "--rows 'reason:unrouted name:order_gifted'",
        ),
        verb=Verb(
            "R",
            "Replay",
            "replay",
            "Run a reaction again, or route an event anew",
            for_row=lambda row: row.reason == "unrouted" or (row.event and row.status in ("failed", "refused")),
        ),
    ),
    "resolve": ActionText(
        help="Answer whether a command that is in doubt happened.",
        examples=(
            '--row 1207 --happened --emit \'WireSent={"ref": "TRF-7"}\'',
            "TRF-7 --not-happened --reason 'the bank has no trace of it'",
        ),
        verb=Verb(
            "D",
            "Resolve a doubt",
            "resolve",
            "Say whether a command in doubt happened",
            for_instance=lambda it: it.in_doubt,
            for_row=lambda row: row.status == "in_doubt",
            for_group=lambda group: group.in_doubt,
        ),
    ),
    "compensate": ActionText(
        help="Undo the committed steps, and end as compensated.",
        examples=(
            "ORDER-42 --reason 'cannot be delivered'",
            "--where 'state:awaiting_payment idle:>2d' --dry-run",
        ),
        verb=Verb(
            "C",
            "Compensate",
            "compensate",
            "Undo its steps, and end as compensated",
            for_instance=lambda it: not (it.finished or it.rolling_back or it.in_doubt),
        ),
    ),
    "cancel": ActionText(
        help="Undo the committed steps, and end as cancelled.",
        examples=(
            "ORDER-42 --reason fraud --wait",
            "- --yes < ids.txt",
        ),
        verb=Verb(
            "X",
            "Cancel",
            "cancel",
            "Undo its steps, and end as cancelled",
            for_instance=lambda it: not (it.finished or it.rolling_back or it.in_doubt),
        ),
    ),
    "skip": ActionText(
        help="Set a failed or stalled row aside.\n\n"
        "For a compensation, it records that you did the work by hand, and the rollback goes on. That needs "
        "--reason.",
        examples=(
            "ORDER-42 --reason 'refunded at the bank'",
            "--row 1207",
        ),
        verb=Verb(
            "S",
            "Skip",
            "skip",
            "Set the failed or stalled row aside",
            for_instance=lambda it: (it.suspended or it.stalled) and not it.in_doubt,
            for_row=lambda row: (
                row.settled_at is None and (row.status in ("failed", "stalled") or not row.correlation_id)
            ),
            for_group=lambda group: group.failed,
        ),
    ),
    "ack": ActionText(
        help="Take late, conflicting or uncommitted rows off the list.",
        examples=(
            "ORDER-42 --reason 'payment returned'",
            "--rows attention:late",
        ),
        verb=Verb(
            "A",
            "Acknowledge",
            "ack",
            "Take a row off the list of things to look at",
            for_row=lambda row: row.attention,
            for_group=lambda group: group.unwound,
        ),
    ),
    "extend": ActionText(
        help="Give an instance more time before its deadline.\n\n"
        "A deadline that has passed and not yet fired moves to that long from now.",
        examples=(
            "ORDER-42 --by 2d",
            "--where 'state:awaiting_payment deadline:<6h' --until 2031-05-04T09:00+02:00",
        ),
        verb=Verb("e", "Extend", "extend", "Move its deadline to a later time", for_instance=lambda it: it.deadline),
    ),
    "edit": ActionText(
        help="Change a value in an instance's context.\n\n"
        "It shows the difference and asks. The old values stay in the instance's history.",
        examples=(
            """ORDER-42 --set 'address.postcode="01234"'""",
            "ORDER-42 --set 'items[0].quantity=2' --unset coupon",
        ),
        verb=Verb(
            "V",
            "Edit the context",
            "edit values",
            "Change values in its context",
            for_instance=lambda it: it.suspended and it.state,
        ),
    ),
    "restart": ActionText(
        help="Run a rolled-back instance again from its start.\n\n"
        "The new run has new idempotency keys. It gets the other recorded events only with --replay.",
        examples=(
            "ORDER-42 --reason 'cancelled by mistake'",
            "--where 'state:compensated finished:<2h' --replay payment_authorized --canary 5",
        ),
        verb=Verb(
            "N",
            "Restart",
            "restart",
            "Give a rolled-back instance a new run",
            for_instance=lambda it: it.state in ("compensated", "cancelled"),
        ),
    ),
    "withdraw": ActionText(
        help="Take back the part of an operation that no worker has begun.\n\n"
        "It takes back cancel, compensate, resume, resolve, restart and the publishing of one event.",
        examples=("17 --reason 'wrong filter'",),
        verb=Verb("W", "Withdraw", "withdraw", "In the Audit view, take back what no worker has begun"),
    ),
    "mute": ActionText(
        help="Keep a known failure group out of health for a while.\n\n"
        "It no longer needs attention in status or the console, and is still listed.",
        examples=("3fa85c01 --for 4h --reason 'the carrier is down until noon'", "3fa85c01 --off"),
        verb=Verb("M", "Mute the group", "mute", "Keep a failure group out of health", for_group=lambda it: it.count),
    ),
    "note": ActionText(
        help="Leave a note on an instance or a failure group.\n\n"
        "The last argument is its text, unless --reason gives that. With --failure alone, it goes on the group.",
        examples=("ORDER-42 'the customer will call back'", "--failure 3fa85c01 'ticket 881 at the carrier'"),
        verb=Verb("n", "Note on", "note", "Leave a note on an instance or group", for_group=lambda it: it.count),
    ),
    "erase": ActionText(
        help="Remove a finished instance's id and data from every table.\n\n"
        "It also takes one that never started, or was pruned. A digest stays, by which the ledger refuses its events "
        "for good. It says what other instances still hold.",
        examples=("ORDER-42 --reason 'privacy request 7'", "--where 'context.customer_id:881' --dry-run"),
        verb=Verb("F", "Erase", "erase", "Forget a finished instance: remove it from every table"),
    ),
    "pause": ActionText(
        help="Hold a saga's steps and timers, and keep accepting its events.\n\n"
        "Given a service, it holds all the work that uses that.\n"
        "With --wait, it returns once no step of the saga, or no call to the service, is running.",
        examples=("OrderSaga --reason 'gateway maintenance' --wait", "stripe"),
        verb=Verb("P", "Pause", "pause", "Hold a saga or a service", for_service=lambda it: it.condition != "paused"),
        on_saga=True,
    ),
    "unpause": ActionText(
        help="Let a paused saga go on.\n\n"
        "If deadlines have passed meanwhile, it counts the instances that will time out, and asks.\n"
        "Given a service, it ends its pause, or else marks one that is down as up.\n"
        "With --wait, it returns once the work that was held has run.",
        examples=("OrderSaga", "OrderSaga --shift-deadlines"),
        verb=Verb(
            "U", "Unpause", "unpause", "Let a saga or a service go on", for_service=lambda it: it.is_holding_work
        ),
        on_saga=True,
    ),
    "retire": ActionText(
        help="Stop routing events to a saga whose code is gone for good.\n\n"
        "It collects events again once a worker that has its code starts.",
        examples=("LegacyOrder --reason 'replaced by OrderSaga'",),
        on_saga=True,
    ),
}
ACTION_TEXTS: Final = cast("dict[ActionName, ActionText]", _TEXTS)
"""In the order in which they are listed and offered."""
