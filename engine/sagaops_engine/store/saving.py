"""Writes all that has changed in a batch of locked instances, with one statement for each kind of change."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import Changes, Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.summary import summarize
from sagaops_engine.store import aliases, children, tallies
from sagaops_engine.store.batches import Columns, Delete, InsertNew, Update
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import deliver
from sagaops_engine.store.moving import indexed_columns, is_moving
from sagaops_engine.store.publishing import publish
from sagaops_engine.store.records import instance_columns, row_columns
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros

# SQLite rewrites the index entries of each column that an update names, whether or not its value changes.
_CHANGES_WHILE_MOVING = (
    *("state", "reason", "version", "running_key", "stalls_at", "deadline", "entered_at", "active_at", "root_id"),
    *("progress", "context"),
)
_INSTANCE_CHANGES = (
    *_CHANGES_WHILE_MOVING,
    *("worker", "lease_token", "failure_status", "finished_at", "pruned_at", "indexed_state", "indexed_active_at"),
)
_ROW_CHANGES = (
    *("status", "due_at", "stalls_at", "settled_at", "attempts", "sequence", "source", "target", "worker"),
    *("fingerprint", "reason", "attention", "failure", "error", "passed_over_by", "name", "depth", "service"),
)
_ROW_ORIGIN = ("correlation_id", "saga", "key", "kind", "payload", "recorded_at", "cause_id", "cascade_id", "event_id")


class _SaveStatements:
    def __init__(self, database: Database) -> None:
        origin = ("correlation_id", "saga", "kind", "created_at")
        self.insert_instances = InsertNew(database, instances, (*origin, *_INSTANCE_CHANGES))
        self.update_instances = Update(database, instances, _INSTANCE_CHANGES, kept=["context"])
        self.update_moving = Update(database, instances, _CHANGES_WHILE_MOVING, kept=["context"])
        self.delete_instances = Delete(database, instances)
        self.insert_rows = InsertNew(database, ledger, (*_ROW_ORIGIN, *_ROW_CHANGES, "detail"))
        self.update_rows = Update(database, ledger, (*_ROW_CHANGES, "detail"))
        self.update_payloads = Update(database, ledger, ["payload"])
        self.update_shelves = Update(database, ledger, ["shelf"])
        self.delete_rows = Delete(database, ledger)


def save(database: Database, connection: Connection, batch: Sequence[Instance], now: Micros, shard: int = 0) -> None:
    save_records(database, connection, batch, now)
    save_effects(database, connection, batch, now, shard)
    database.dialect.flush(connection)


def save_records(database: Database, connection: Connection, batch: Sequence[Instance], now: Micros) -> None:
    """The first half of `save`: the instances and their rows. New ones have their ids once the answers have come."""
    statements = database.cached(_SaveStatements)
    for instance in batch:
        summarize(instance, now)
    _save_instances(statements, connection, batch, now)
    _save_rows(statements, connection, [instance.changes for instance in batch])


def save_effects(
    database: Database, connection: Connection, batch: Sequence[Instance], now: Micros, shard: int
) -> None:
    """The second half: what they have for others, and the totals. The writes may travel with the COMMIT."""
    _send(database, connection, batch, now)
    tallies.add(database, connection, _totals(batch, now), shard)
    for instance in batch:
        instance.changes = Changes()


def _save_instances(
    statements: _SaveStatements, connection: Connection, batch: Sequence[Instance], now: Micros
) -> None:
    new, stored, still_moving, empty = [], [], [], []
    for instance in batch:
        was_moving, instance.is_moving = instance.is_moving, is_moving(instance)
        if was_moving and instance.is_moving:
            still_moving.append(instance)
        elif (
            instance.state is None
            and instance.finished_at is None
            and not (instance.running_key or instance.open_rows or instance.progress.parent or instance.progress.run)
        ):
            # It never started, and neither an event nor a parent waits for it to.
            empty += [instance.id] if instance.id else []
        elif instance.id is None:
            new.append(instance)
        else:
            stored.append(instance)
    if still_moving:
        statements.update_moving.by_columns(connection, _changed_columns(still_moving))
    if stored:
        statements.update_instances.by_columns(connection, {**_changed_columns(stored), **indexed_columns(stored)})
    statements.delete_instances(connection, empty)
    if new:
        columns = {**instance_columns(new), **indexed_columns(new), "created_at": [now] * len(new)}
        statements.insert_instances.send(connection, columns, partial(_assign_ids, new))


def _changed_columns(batch: Sequence[Instance]) -> Columns:
    return {**instance_columns(batch), "context": [each.context if each.changes.context else None for each in batch]}


def _save_rows(statements: _SaveStatements, connection: Connection, changes: Sequence[Changes]) -> None:
    if changed := [row for each in changes for row in each.rows.values()]:
        statements.update_rows.by_columns(connection, row_columns(changed))
    if unusual := [each for each in changes if each.payloads or each.shelved or each.removed]:
        statements.update_payloads(connection, [(row.id, row.payload) for each in unusual for row in each.payloads])
        statements.update_shelves(connection, [shelved for each in unusual for shelved in each.shelved])
        statements.delete_rows(connection, [row_id for each in unusual for row_id in each.removed])
    if added := [row for each in changes for row in each.added]:
        statements.insert_rows.send(connection, row_columns(added), partial(_assign_ids, added))


def _send(database: Database, connection: Connection, batch: Sequence[Instance], now: Micros) -> None:
    """What the instances have for others."""
    if publications := [event for each in batch for event in each.changes.publications]:
        publish(database, connection, publications, now)
    if binding := [each for each in batch if each.changes.aliases]:
        aliases.bind(database, connection, binding, now)
    messages = [row for each in batch for row in each.changes.messages]
    for instance in batch:
        if instance.changes.child_starts:
            messages += children.start(database, connection, instance, now)
        if positions := instance.changes.children_to_undo:
            messages += children.undo_requests(database, connection, instance, positions)
    deliver(database, connection, messages, now)


def _assign_ids(records: Sequence[Instance | Row], ids: Sequence[int]) -> None:
    for record, new_id in zip(records, ids, strict=True):
        record.id = new_id


def _totals(batch: Sequence[Instance], now: Micros) -> tallies.Totals:
    totals: tallies.Totals = Counter()
    minute = tallies.minute_label(now)
    counted = Counter(
        [
            (each.saga, its.processed, its.failures, its.moves, its.occurrences, its.finished_in)
            for each in batch
            for its in [each.changes]
        ]
    )
    for (saga, processed, failures, moves, occurrences, finished_in), count in counted.items():
        totals[tallies.PROCESSED, saga, minute] += processed * count
        totals[tallies.FAILURES, saga, minute] += failures * count
        for move in moves:
            totals[tallies.MOVES, saga, tallies.move_label(*move)] += count
        for kind, *parts in occurrences:
            totals[kind, saga, tallies.occurrence_label(minute, parts)] += count
        for state, change in finished_in:
            totals[tallies.FINISHED, saga, state] += change * count
    return totals
