"""Mutes, and the notes on instances and failure groups. A note is the reason of an entry in the audit trail."""

from collections.abc import Collection, Sequence
from typing import Any, Final

from sqlalchemy import delete, func, insert, select

from sagaops_engine.decisions.rows import Status
from sagaops_engine.store.batches import Query, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.planning import along, same_instance, unindexed
from sagaops_engine.store.operating.row_search import KEY, of_owner
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import group_operations, instances, ledger, mutes, operation_items, operations
from sagaops_engine.values.times import Micros

NOTE: Final = "note"
MUTE: Final = "mute"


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
    query = select(group_operations.c.failure, operations).where(group_operations.c.failure.in_(groups))
    return (
        snapshot.all(query.where(operations.c.id == group_operations.c.operation_id).order_by("id")) if groups else ()
    )


def _notes_statement(database: Database) -> Query:
    entry = f"FROM {database.table(operations)} AS o WHERE o.id = t.operation_id"
    its = "t.saga = r.saga AND t.correlation_id = r.correlation_id AND t.refusal IS NULL"
    is_note = f"(SELECT o.action {entry}) = '{NOTE}'"
    picked = [f"t.{name} AS {name}" for name in ("id", *KEY, "at")]
    picked += [f"(SELECT o.{name} {entry}) AS {name}" for name in ("actor", "reason")]
    batch, items = batch_of(database, operation_items, KEY), f"{database.table(operation_items)} AS t"
    sql = database.dialect.for_each(batch, items, picked, f"{its} AND {is_note}")
    return Query(database, sql, ("id", *KEY, "at", "actor", "reason"))


def notes_on_instances(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> list[Sequence[Any]]:
    """The saga, correlation id, time, actor and text of each, oldest first."""
    return [each[1:] for each in sorted(snapshot.database.cached(_notes_statement)(snapshot.connection, keys))]


def count_failing(snapshot: Snapshot, groups: Collection[str]) -> Sequence[tuple[str, str, int, int]]:
    """Saga, failure status, the instances whose every failing row is in one of the groups, and their rows in doubt."""
    other = ledger.alias()
    same = same_instance(other, ledger)
    is_failing = (other.c.settled_at.is_(None), unindexed(other.c.failure).not_in(groups))
    unmuted = select(other.c.id).where(same, *is_failing).limit(1).correlate(ledger).scalar_subquery()
    failure_status = of_owner(instances.c.failure_status)
    rows = along(
        select(*ledger.c["saga", "correlation_id", "status"], failure_status.label("failure_status")), ledger, "failure"
    )
    is_muted = (ledger.c.failure.in_(groups), unindexed(ledger.c.settled_at).is_(None), unmuted.is_(None))
    found = rows.where(*is_muted).subquery()
    counts = (func.count(found.c.correlation_id.distinct()), func.count().filter(found.c.status == Status.IN_DOUBT))
    keys = found.c["saga", "failure_status"]
    return snapshot.all(select(*keys, *counts).where(found.c.failure_status.is_not(None)).group_by(*keys))
