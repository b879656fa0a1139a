"""Deletes what is older than the retention period and needs nobody's attention."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection, Table, delete, exists, literal_column, select, tuple_

from sagaops_engine.decisions.children import started_by
from sagaops_engine.decisions.erasure import ERASED
from sagaops_engine.decisions.identity import Identity
from sagaops_engine.decisions.instances import Instance, InstanceProgress
from sagaops_engine.decisions.rows import Discard, Kind, Status
from sagaops_engine.definitions.model import WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.store import aliases, history, loading, schema, tallies
from sagaops_engine.store.batches import Delete, Lookup, Update, batch_of, to_json
from sagaops_engine.store.cutoffs import Cutoffs
from sagaops_engine.store.database import Database
from sagaops_engine.store.identities import read_identities
from sagaops_engine.store.records import INSTANCE_COLUMNS, to_instance
from sagaops_engine.store.schema import instances, ledger, operation_items, operations, pauses
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import MINUTE, Micros

PRUNE = "prune"
"""The action, in the audit trail, of a pruning by a given age."""

_BATCH = 500
_KEY = ("saga", "correlation_id")
_STRIPPED = ("payload", "detail", "error", "cause_id", "cascade_id")


class _Stored(NamedTuple):
    """What pruning needs to know of every row."""

    id: int
    kind: str
    source: str | None
    target: str | None
    attention: str | None
    settled_at: Micros | None
    event_id: str | None
    cause_id: int | None
    reason: str | None


class _RetentionStatements:
    def __init__(self, database: Database) -> None:
        self.rows = Lookup(database, ledger, _KEY, (*_KEY, *_Stored._fields))
        self.instances = Lookup(database, instances, ["id"], INSTANCE_COLUMNS)
        self.items = Lookup(database, operation_items, _KEY, ["id"])
        self.strip_rows = Update(database, ledger, ("digest", "status", *_STRIPPED))
        self.strip_instances = Update(database, instances, ("pruned_at", "progress", "context", "reason"))
        self.delete_rows = Delete(database, ledger)
        self.delete_items = Delete(database, operation_items)
        self.delete_instances = Delete(database, instances)
        self.delete_aliases = deleting(database, schema.aliases, _KEY)
        self.delete_children = deleting(database, schema.children, ["parent_id"])


def deleting(database: Database, table: Table, key: Sequence[str]) -> Statement:
    among = f"({', '.join(key)}) IN (SELECT * FROM {batch_of(database, table, key)})"
    return Statement(database, f"DELETE FROM {database.table(table)} WHERE {among}")


def prune(database: Database, retention: Micros, own: Collection[str] | None = None) -> Iterator[int]:
    """One short transaction for each step of the iterator, which yields the number of instances that went."""
    with database.autocommit() as connection:
        now = database.now(connection)
        cutoffs = Cutoffs(connection, now, retention, own)
    aliases.give_up_unclaimed(database)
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
    for _ in history.prune(database, now):
        yield 0
    with database.write() as connection:
        _prune_bookkeeping(connection, cutoffs.earliest, now, is_routine=own is not None)


def _prune_instances(
    database: Database, connection: Connection, after: tuple[int, ...], cutoffs: Cutoffs, now: Micros
) -> tuple[int, tuple[int, ...] | None]:
    statements, order = database.cached(_RetentionStatements), (instances.c.finished_at, instances.c.id)
    old = select(*order).where(cutoffs.are_old, tuple_(*order) > tuple_(*after))
    found = connection.execute(old.order_by(*order).limit(_BATCH)).all()
    batch = loading.load(database, connection, (instance_id for _, instance_id in found), wait=False)
    rows: dict[tuple[str, str], list[_Stored]] = {(each.saga, each.correlation_id): [] for each in batch}
    for saga, correlation_id, *row in statements.rows(connection, list(rows)):
        rows[saga, correlation_id].append(_Stored(*row))
    still_undoable = _under_an_open_ancestor(database, connection, batch)
    going = {
        instance: its_rows
        for instance in batch
        for its_rows in [rows[instance.saga, instance.correlation_id]]
        if cutoffs.is_old(instance) and instance not in still_undoable
        if all(row.attention is None and row.settled_at is not None for row in its_rows)
    }
    _remove(database, connection, going, now)
    return len(going), tuple(found[-1]) if len(found) == _BATCH else None


def _under_an_open_ancestor(database: Database, connection: Connection, batch: Sequence[Instance]) -> set[Instance]:
    """The query has looked only at the topmost one, which can finish without waiting for those in between."""
    found: set[Instance] = set()
    ancestors = {each: parent for each in batch if (parent := started_by(each))}
    while ancestors:
        ids = list({(parent_id,) for parent_id, _ in ancestors.values()})
        records = database.cached(_RetentionStatements).instances(connection, ids)
        stored = {each.id: each for each in map(to_instance, records)}
        level, ancestors = ancestors, {}
        for descendant, (parent_id, run) in level.items():
            ancestor = stored.get(parent_id)
            if ancestor is None or ancestor.progress.run != run:
                continue
            if ancestor.finished_at is None:
                found.add(descendant)
            elif above := ancestor.progress.parent:
                ancestors[descendant] = above.id, above.run
    return found


def _remove(database: Database, connection: Connection, going: dict[Instance, list[_Stored]], now: Micros) -> None:
    """A saga leaves its id, its end state and its events' identities behind, so that a replay changes nothing."""
    statements = database.cached(_RetentionStatements)
    stubs = {row for instance, rows in going.items() for row in rows if _stays_as_stub(instance, row)}
    dead_rows = [row.id for rows in going.values() for row in rows if row not in stubs]
    events = {
        instance: [row.id for row in rows if row.kind == Kind.EVENT and row not in stubs]
        for instance, rows in going.items()
        if instance.kind in WORKFLOW_KINDS
    }
    identities = read_identities(database, connection, [*(row.id for row in stubs), *chain(*events.values())])
    remains = [
        (instance.id, now, to_json(_remembered(instance, [identities[each] for each in row_ids])), "{}", None)
        for instance, row_ids in events.items()
    ]
    dead_instances = [instance.id for instance in going if instance not in events]
    totals = Counter((tallies.MOVES, each.saga, tallies.move_label(each.state, None, "")) for each in events)
    items = statements.items(connection, [(instance.saga, instance.correlation_id) for instance in going])
    statements.delete_items(connection, [item_id for (item_id,) in items])
    statements.delete_rows(connection, dead_rows)
    statements.delete_aliases(connection, {"rows": to_json([(each.saga, each.correlation_id) for each in events])})
    statements.delete_children(connection, {"rows": to_json([(each.id,) for each in events if _had_children(each)])})
    _strip(database, connection, {row.id: identities[row.id] for row in stubs})
    statements.strip_instances(connection, remains)
    statements.delete_instances(connection, dead_instances)
    tallies.add(database, connection, totals, shard=0)


def _had_children(instance: Instance) -> bool:
    return bool(instance.progress.children or instance.progress.run)


def _remembered(instance: Instance, events: list[Identity]) -> InstanceProgress:
    return InstanceProgress(run=instance.progress.run, pruned_events=instance.progress.pruned_events + events)


def _stays_as_stub(instance: Instance, row: _Stored) -> bool:
    """The events that an outside sender could deliver again, and that a later run might not know for redeliveries."""
    is_from_outside = row.event_id is not None and row.cause_id is None and row.reason != Discard.CONFLICT
    if instance.kind == DefinitionKind.POLICY:
        return is_from_outside
    is_start = row.source is None and row.target is not None
    return instance.kind in WORKFLOW_KINDS and row.kind == Kind.EVENT and (is_start or is_from_outside)


def _strip(database: Database, connection: Connection, identities: Mapping[int, Identity]) -> None:
    blanks = (None,) * len(_STRIPPED)
    stubs = [(row_id, identity.digest, Status.PRUNED, *blanks) for row_id, identity in identities.items()]
    database.cached(_RetentionStatements).strip_rows(connection, stubs)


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
    statements = database.cached(_RetentionStatements)
    statements.delete_rows(connection, [row.id for row in loose if row.reason != Discard.SKIPPED])
    skipped = [row.id for row in loose if row.reason == Discard.SKIPPED]
    _strip(database, connection, read_identities(database, connection, skipped))
    return rows[-1].id if len(rows) == _BATCH and rows[-1].recorded_at <= cutoff else None


def _prune_bookkeeping(connection: Connection, cutoff: Micros, now: Micros, *, is_routine: bool) -> None:
    by_minute = schema.tallies.c.kind.in_((tallies.PROCESSED, tallies.FAILURES))
    aliases.delete_unbound(connection)
    yesterday = tallies.minute_label(now - 24 * 60 * MINUTE)
    connection.execute(delete(schema.tallies).where(by_minute, schema.tallies.c.label < yesterday))
    # A timer that is still open may need to know of an old pause.
    overdue = exists(select(literal_column("1")).where(ledger.c.saga == pauses.c.saga, ledger.c.due_at <= cutoff))
    connection.execute(delete(pauses).where(pauses.c.until <= cutoff, ~overdue))
    connection.execute(delete(schema.mutes).where(schema.mutes.c.until <= now))
    of_erased = (
        operation_items.c.saga.in_(select(schema.definitions.c.name)),
        operation_items.c.correlation_id == ERASED,
    )
    connection.execute(delete(operation_items).where(*of_erased, operation_items.c.at <= cutoff))
    in_use = exists(select(literal_column("1")).where(operation_items.c.operation_id == operations.c.id))
    unused = delete(operations).where(operations.c.at <= cutoff, ~in_use)
    # A pruning by a given age must not erase the record of itself, or of an earlier one.
    connection.execute(unused if is_routine else unused.where(operations.c.action != PRUNE))
    is_kept = exists(select(literal_column("1")).where(operations.c.id == schema.group_operations.c.operation_id))
    connection.execute(delete(schema.group_operations).where(~is_kept))
