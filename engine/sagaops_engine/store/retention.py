"""Deletes what is older than the retention period and needs nobody's attention."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, delete, exists, literal_column, select, tuple_

from sagaops_engine.decisions.instances import Instance, Progress
from sagaops_engine.decisions.rows import Discard, Kind, Status
from sagaops_engine.definitions.model import WORKFLOW_KINDS
from sagaops_engine.store import loading, schema, tallies
from sagaops_engine.store.batches import Delete, Lookup, Update, to_json
from sagaops_engine.store.cutoffs import Cutoffs
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import instances, ledger, operation_items, operations, pauses
from sagaops_engine.values.times import MINUTE, Micros

_BATCH = 500
_KEY = ("saga", "correlation_id")
_STUB = (Status.PRUNED, None, None, None, None, None)


class _Statements:
    def __init__(self, database: Database) -> None:
        columns = (*_KEY, "id", "key", "kind", "source", "target", "attention", "settled_at")
        self.rows = Lookup(database, ledger, _KEY, columns)
        self.items = Lookup(database, operation_items, _KEY, ["id"])
        self.strip_rows = Update(database, ledger, ("status", "payload", "detail", "error", "cause_id", "cascade_id"))
        self.strip_instances = Update(database, instances, ("pruned_at", "progress", "context", "reason"))
        self.delete_rows = Delete(database, ledger)
        self.delete_items = Delete(database, operation_items)
        self.delete_instances = Delete(database, instances)


def prune(database: Database, retention: Micros, own: Collection[str] | None = None) -> Iterator[int]:
    """One short transaction for each step of the iterator, which yields the number of instances that went."""
    with database.glance() as connection:
        now = database.now(connection)
        cutoffs = Cutoffs(connection, now, retention, own)
    position: tuple[int, ...] | None = (-1, -1)
    while position:
        with database.write() as connection:
            pruned, position = _prune_instances(database, connection, position, cutoffs, now)
        yield pruned
    after: int | None = 0
    while after is not None:
        with database.write() as connection:
            after = _prune_loose_rows(database, connection, after, cutoffs.earliest)
        yield 0
    with database.write() as connection:
        _prune_bookkeeping(connection, cutoffs.earliest, now)


def _prune_instances(
    database: Database, connection: Connection, after: tuple[int, ...], cutoffs: Cutoffs, now: Micros
) -> tuple[int, tuple[int, ...] | None]:
    statements, order = database.built(_Statements), (instances.c.finished_at, instances.c.id)
    old = select(*order).where(cutoffs.are_old, tuple_(*order) > tuple_(*after))
    found = connection.execute(old.order_by(*order).limit(_BATCH)).all()
    batch = loading.load(database, connection, (instance_id for _, instance_id in found), wait=False)
    rows: dict[tuple[str, str], list[Any]] = {(each.saga, each.correlation_id): [] for each in batch}
    for saga, correlation_id, *row in statements.rows(connection, list(rows)):
        rows[saga, correlation_id].append(row)
    going = {
        instance: its_rows
        for instance in batch
        for its_rows in [rows[instance.saga, instance.correlation_id]]
        if cutoffs.is_old(instance)
        if all(attention is None and settled_at is not None for *_, attention, settled_at in its_rows)
    }
    _remove(database, connection, going, now)
    return len(going), tuple(found[-1]) if len(found) == _BATCH else None


def _remove(database: Database, connection: Connection, going: dict[Instance, list[Any]], now: Micros) -> None:
    """A saga leaves its key, its end state and its events' keys behind, so that a replay changes nothing."""
    statements = database.built(_Statements)
    stubs, remains, dead_rows, dead_instances = [], [], [], []
    totals: tallies.Totals = Counter()
    for instance, rows in going.items():
        stays = instance.kind in WORKFLOW_KINDS
        for row_id, _, kind, source, target, *_ in rows:
            if stays and kind == Kind.EVENT and source is None and target is not None:
                stubs.append((row_id, *_STUB))
            else:
                dead_rows.append(row_id)
        if stays:
            seen = Progress(seen=[key for _, key, kind, *_ in rows if kind == Kind.EVENT])
            remains.append((instance.id, now, to_json(seen), "{}", None))
            totals[tallies.MOVES, instance.saga, tallies.move_label(instance.state, None, "")] += 1
        else:
            dead_instances.append(instance.id)
    items = statements.items(connection, [(instance.saga, instance.correlation_id) for instance in going])
    statements.delete_items(connection, [item_id for (item_id,) in items])
    statements.delete_rows(connection, dead_rows)
    statements.strip_rows(connection, stubs)
    statements.strip_instances(connection, remains)
    statements.delete_instances(connection, dead_instances)
    tallies.add(database, connection, totals, shard=0)


def _prune_loose_rows(database: Database, connection: Connection, after: int, cutoff: Micros) -> int | None:
    """Discarded rows that no instance will take with it: unrouted ones, and those that came after a pruning.

    A skipped event leaves its key behind, or a replay would run what an operator has set aside.
    """
    owner = (instances.c.correlation_id == ledger.c.correlation_id) & (instances.c.saga == ledger.c.saga)
    is_owned = select(instances.c.pruned_at.is_(None)).where(owner).scalar_subquery()
    discarded = (ledger.c.reason.is_not(None), ledger.c.status == Status.DISCARDED, ledger.c.id > after)
    query = select(*ledger.c["id", "recorded_at", "settled_at", "attention", "reason"], is_owned.label("owned"))
    rows = connection.execute(query.where(*discarded).order_by(ledger.c.id).limit(_BATCH)).all()
    loose = [row for row in rows if row.settled_at <= cutoff and not (row.attention or row.owned)]
    statements = database.built(_Statements)
    statements.delete_rows(connection, [row.id for row in loose if row.reason != Discard.SKIPPED])
    statements.strip_rows(connection, [(row.id, *_STUB) for row in loose if row.reason == Discard.SKIPPED])
    return rows[-1].id if len(rows) == _BATCH and rows[-1].recorded_at <= cutoff else None


def _prune_bookkeeping(connection: Connection, cutoff: Micros, now: Micros) -> None:
    by_minute = schema.tallies.c.kind.in_((tallies.PROCESSED, tallies.FAILURES))
    yesterday = tallies.minute_label(now - 24 * 60 * MINUTE)
    connection.execute(delete(schema.tallies).where(by_minute, schema.tallies.c.label < yesterday))
    # A timer that is still open may need to know of an old pause.
    overdue = exists(select(literal_column("1")).where(ledger.c.saga == pauses.c.saga, ledger.c.due_at <= cutoff))
    connection.execute(delete(pauses).where(pauses.c.until <= cutoff, ~overdue))
    in_use = exists(select(literal_column("1")).where(operation_items.c.operation_id == operations.c.id))
    connection.execute(delete(operations).where(operations.c.at <= cutoff, ~in_use))
