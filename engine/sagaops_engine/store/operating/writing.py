"""The writes of operators that go past an instance: the audit trail, marks, pauses and retirements."""

from collections.abc import Sequence
from typing import TypeAlias

from sqlalchemy import ColumnElement, TextClause, delete, insert, select, text, update

from sagaops_engine.decisions.rows import UNADDRESSED, Discard, Status
from sagaops_engine.store import loading
from sagaops_engine.store.batches import batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.row_search import of_owner
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger, operation_items, operations, pauses
from sagaops_engine.values.text import storable

_NEW_INSTANCE = ("saga", "correlation_id", "kind")
_ITEM = ("saga", "correlation_id", "row_id", "refusal")
AuditItem: TypeAlias = tuple[str, str, int | None, str | None]
"""One target of an operation: its saga, its correlation id, a row's id and a refusal."""


def record_operation(
    snapshot: Snapshot, actor: str, action: str, reason: str | None, target: str, items: Sequence[AuditItem] = ()
) -> int:
    texts = {"reason": storable(reason) if reason else None, "target": storable(target)}
    statement = insert(operations).values(at=snapshot.now, actor=actor, action=action, **texts)
    operation: int = snapshot.scalar(statement.returning(operations.c.id))
    record_items(snapshot, operation, items)
    return operation


def keep_unmasked_reason(snapshot: Snapshot, operation: int, reason: str) -> None:
    snapshot.connection.execute(
        update(operations).where(operations.c.id == operation).values(unmasked_reason=storable(reason))
    )


def mark_unfinished(snapshot: Snapshot, operation: int, command_digest: str) -> None:
    snapshot.connection.execute(
        update(operations).where(operations.c.id == operation).values(unfinished=command_digest)
    )


def mark_finished(snapshot: Snapshot, command_digest: str) -> None:
    """The earlier runs of the command too, since this one has done what they left."""
    snapshot.connection.execute(
        update(operations).where(operations.c.unfinished == command_digest).values(unfinished=None)
    )


def _insert_items(database: Database) -> TextClause:
    return text(
        f"INSERT INTO {database.table(operation_items)} (operation_id, at, {', '.join(_ITEM)}) "
        f"SELECT :operation, :at, r.* FROM {batch_of(database, operation_items, _ITEM)}"
    )


def record_items(snapshot: Snapshot, operation: int, items: Sequence[AuditItem]) -> None:
    parameters = {"operation": operation, "at": snapshot.now, "rows": to_json(items)}
    snapshot.connection.execute(snapshot.database.cached(_insert_items), parameters)


def _insert_instances(database: Database) -> TextClause:
    has_rows = "t.correlation_id = r.correlation_id AND t.saga = r.saga AND t.settled_at IS NULL"
    return text(
        f"INSERT INTO {database.table(instances)} "
        "(saga, correlation_id, kind, created_at, active_at, version, progress, context) "
        f"SELECT r.*, :now, :now, 0, '{{}}', '{{}}' FROM {batch_of(database, instances, _NEW_INSTANCE)} "
        f"WHERE (SELECT true FROM {database.table(ledger)} AS t WHERE {has_rows} LIMIT 1) ON CONFLICT DO NOTHING"
    )


def create_instances(snapshot: Snapshot, keys: Sequence[tuple[str, str]]) -> None:
    """Gives a record, and so a lock, to each of the instances that has open rows and that no worker has looked at."""
    stored = loading.find_ids(snapshot.database, snapshot.connection, keys)
    if new := [(saga, name, snapshot.outline(saga).kind) for saga, name in keys if name and (saga, name) not in stored]:
        parameters = {"now": snapshot.now, "rows": to_json(new)}
        snapshot.connection.execute(snapshot.database.cached(_insert_instances), parameters)


def clear_marks(snapshot: Snapshot, ids: Sequence[int | None]) -> set[int]:
    """Returns the ids whose mark was still there. A defect leaves its failure group too."""
    marked = update(ledger).where(ledger.c.id.in_(ids), unindexed(ledger.c.attention).is_not(None))
    return set(snapshot.column(marked.values(attention=None, failure=None).returning(ledger.c.id)))


def change_reason(snapshot: Snapshot, row_id: int | None, old: str, new: str) -> bool:
    statement = update(ledger).where(ledger.c.id == row_id, unindexed(ledger.c.reason) == old)
    return bool(snapshot.connection.execute(statement.values(reason=new)).rowcount)


def delete_unaddressed(snapshot: Snapshot, row_id: int | None) -> bool:
    """False if the event has reached an instance, or been settled, meanwhile."""
    still_waits = (unindexed(ledger.c.correlation_id) == UNADDRESSED, unindexed(ledger.c.settled_at).is_(None))
    return bool(snapshot.connection.execute(delete(ledger).where(ledger.c.id == row_id, *still_waits)).rowcount)


def begin_pause(snapshot: Snapshot, saga: str) -> None:
    snapshot.connection.execute(
        snapshot.database.dialect.upsert(pauses).values(saga=saga, since=snapshot.now).on_conflict_do_nothing()
    )


def end_pause(snapshot: Snapshot, saga: str) -> None:
    is_open = (pauses.c.saga == saga, pauses.c.until.is_(None))
    snapshot.connection.execute(update(pauses).where(*is_open).values(until=snapshot.now))


def count_uncollected(snapshot: Snapshot, saga: str) -> int:
    return snapshot.count(select(ledger.c.id).where(*_uncollected(saga)))


def discard_uncollected(snapshot: Snapshot, saga: str) -> None:
    if snapshot.database.dialect.has_row_locks:  # It waits for any claim that has one, whose instance then shows.
        snapshot.count(select(ledger.c.id).where(*_uncollected(saga)).with_for_update(key_share=True))
    discarded = {"status": Status.DISCARDED, "reason": Discard.RETIRED, "settled_at": snapshot.now}
    statement = update(ledger).where(*_uncollected(saga)).values(**discarded, due_at=None, passed_over_by=None)
    snapshot.connection.execute(statement)


def _uncollected(saga: str) -> tuple[ColumnElement[bool], ...]:
    """The rows that have no instance, since no worker has looked at their id."""
    return ledger.c.saga == saga, ledger.c.due_at.is_not(None), of_owner(instances.c.id).is_(None)
