"""A few words about an instance or a row for a list or a page."""

from datetime import datetime
from typing import TYPE_CHECKING

from sagaops.presenting.labels import shown_id
from sagaops.presenting.times import relative, stamp
from sagaops_engine import operating
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import LedgerRow, SagaInstance

_MOST_ALIASES = 10


def instance_remark(instance: "SagaInstance", now: datetime, quiet: str) -> tuple[str, str]:
    """Its note and what is wrong with it, or else what lies ahead in the style `quiet`. Returns text and style."""
    note = f"[{instance.note}] " if instance.note else ""
    problem = instance.error or (instance.stranded and f"the code lacks {instance.stranded}") or instance.reason
    return note + (problem or _outlook(instance, now)), "" if note or problem else quiet


def _outlook(instance: "SagaInstance", now: datetime) -> str:
    children = counted(instance.children, "child", "children")
    parts = (
        instance.awaited_service and f"waits for {instance.awaited_service}",
        instance.open_children and f"{instance.open_children:,} of {children} open",
        instance.deadline and not instance.awaited_service and f"deadline {relative(instance.deadline, now)}",
        instance.parent and f"child of {shown_id(instance.parent.correlation_id)}",
        instance.run > 1 and f"run {instance.run:,}",
    )
    return ", ".join(part for part in parts if part)


def row_outlook(row: "LedgerRow", now: datetime | None) -> str:
    """Without `now`, it gives the time itself."""
    if row.scheduled_for and row.status == "pending":
        return f"scheduled, due {relative(row.scheduled_for, now) if now else stamp(row.scheduled_for)}"
    return "late, for its when_late step" if row.is_straggler else ""


def listed_aliases(instance: "SagaInstance") -> str:
    found = instance.aliases(_MOST_ALIASES + 1)
    return ", ".join([*map(str, found[:_MOST_ALIASES]), *["…"] * (len(found) > _MOST_ALIASES)])


def condition_for_people(instance: "SagaInstance") -> str:
    """One that has rolled back is finished too, but must not look like a success."""
    return "rolled_back" if instance.rolled_back and instance.condition == "finished" else instance.condition


def status_for_people(row: "LedgerRow") -> str:
    """A defect that its process has unwound is stored as failed, but unlike a failed row it cannot be resumed."""
    return "unwound" if row.attention == "defect" else row.status


def status_of(row: "LedgerRow") -> str:
    """For a discarded row or one in backoff, the word that says more than its status."""
    if row.status == "discarded" and row.reason in operating.OWN_REASONS:
        return row.reason
    if row.status == "pending" and row.failure:
        return "retrying"
    return "delivered" if row.delivered and (row.kind == "command" or row.is_undo) else status_for_people(row)
