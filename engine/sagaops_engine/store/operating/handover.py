"""Mutes, and the notes on instances and failure groups. A note is the reason of an entry in the audit trail."""

from collections.abc import Collection, Sequence
from typing import Any, Final

from sqlalchemy import delete, func, insert, select

from sagaops_engine.decisions.rows import Status
from sagaops_engine.store.operating.planning import along, unindexed
from sagaops_engine.store.operating.row_search import OWNER
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import group_operations, instances, ledger, mutes, operation_items, operations
from sagaops_engine.values.times import Micros

NOTE: Final = "note"
MUTE: Final = "mute"
_ENTRY = operations.c["id", "at", "actor", "action", "reason"]


def muted_until(snapshot: Snapshot) -> dict[str, Micros]:
    """For each group that is muted now."""
    return dict(snapshot.all(select(mutes.c.failure, mutes.c.until).where(mutes.c.until > snapshot.now)))


def mute(snapshot: Snapshot, group: str, until: Micros) -> None:
    statement = snapshot.database.dialect.upsert(mutes).values(failure=group, until=until)
    snapshot.connection.execute(statement.on_conflict_do_update(index_elements=["failure"], set_={"until": until}))


def unmute(snapshot: Snapshot, group: str) -> None:
    snapshot.connection.execute(delete(mutes).where(mutes.c.failure == group))


def link_to_group(snapshot: Snapshot, operation_id: int, group: str) -> None:
    snapshot.connection.execute(insert(group_operations).values(failure=group, operation_id=operation_id))


def operations_on_groups(snapshot: Snapshot, groups: Collection[str]) -> Sequence[Any]:
    """Each with its `failure`, oldest first."""
    query = select(group_operations.c.failure, *_ENTRY).where(group_operations.c.failure.in_(groups))
    return snapshot.all(query.where(operations.c.id == group_operations.c.operation_id).order_by("id"))


def notes_on_instance(snapshot: Snapshot, saga: str, correlation_id: str) -> Sequence[Any]:
    """Oldest first."""
    items = operation_items.c
    its = select(items.operation_id).where(items.saga == saga, items.correlation_id == correlation_id)
    ids = snapshot.column(its.where(items.refusal.is_(None)))
    query = select(*_ENTRY).where(operations.c.id.in_(ids), operations.c.action == NOTE).order_by(operations.c.id)
    return snapshot.all(query) if ids else ()


def count_failing(snapshot: Snapshot, groups: Collection[str]) -> Sequence[tuple[str, str, int, int]]:
    """Saga, failure status, the instances whose every failing row is in one of the groups, and their rows in doubt."""
    other = ledger.alias()
    same = (other.c.correlation_id == ledger.c.correlation_id, other.c.saga == ledger.c.saga)
    is_failing = (other.c.settled_at.is_(None), unindexed(other.c.failure).not_in(groups))
    unmuted = select(other.c.id).where(*same, *is_failing).limit(1).correlate(ledger).scalar_subquery()
    failure_status = select(instances.c.failure_status).where(OWNER).correlate(ledger).scalar_subquery()
    rows = along(
        select(*ledger.c["saga", "correlation_id", "status"], failure_status.label("failure_status")), ledger, "failure"
    )
    is_muted = (ledger.c.failure.in_(groups), unindexed(ledger.c.settled_at).is_(None), unmuted.is_(None))
    found = rows.where(*is_muted).subquery()
    counts = (func.count(found.c.correlation_id.distinct()), func.count().filter(found.c.status == Status.IN_DOUBT))
    keys = found.c["saga", "failure_status"]
    return snapshot.all(select(*keys, *counts).where(found.c.failure_status.is_not(None)).group_by(*keys))
