"""Writes all that has changed in a batch of locked instances, with one statement for each kind of change."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import Changes, Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.summary import summarize
from sagaops_engine.store import aliases, children, tallies
from sagaops_engine.store.batches import Delete, Insert, Update, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import deliver
from sagaops_engine.store.publishing import publish
from sagaops_engine.store.records import detail_text
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros

_INSTANCE_CHANGES = (
    *("state", "reason", "version", "worker", "lease_token", "running_key", "failure_status"),
    *("stalls_at", "deadline", "entered_at", "active_at", "finished_at", "pruned_at", "root_id"),
)
_ROW_CHANGES = (
    *("status", "due_at", "stalls_at", "settled_at", "attempts", "sequence", "source", "target", "worker"),
    *("fingerprint", "reason", "attention", "failure", "error", "passed_over_by", "name", "depth", "service"),
)
_ROW_ORIGIN = ("correlation_id", "saga", "key", "kind", "payload", "recorded_at", "cause_id", "cascade_id", "event_id")

_instance_changes = attrgetter(*_INSTANCE_CHANGES)
_row_changes = attrgetter("id", *_ROW_CHANGES)
_new_row = attrgetter(*_ROW_ORIGIN, *_ROW_CHANGES)


class _SaveStatements:
    def __init__(self, database: Database) -> None:
        changes = (*_INSTANCE_CHANGES, "progress", "context")
        origin = ("correlation_id", "saga", "kind")
        self.insert_instances = Insert(
            database, instances, (*origin, *changes), 2, {"created_at": ":now"}, must_be_new=True
        )
        self.update_instances = Update(database, instances, changes, kept=["context"])
        self.delete_instances = Delete(database, instances)
        self.insert_rows = Insert(database, ledger, (*_ROW_ORIGIN, *_ROW_CHANGES, "detail"), 3, {}, must_be_new=True)
        self.update_rows = Update(database, ledger, (*_ROW_CHANGES, "detail"))
        self.update_payloads = Update(database, ledger, ["payload"])
        self.update_shelves = Update(database, ledger, ["shelf"])
        self.delete_rows = Delete(database, ledger)


def save(
    database: Database,
    connection: Connection,
    batch: Sequence[Instance],
    now: Micros,
    shard: int = 0,
    *,
    wait: bool = True,
) -> None:
    """Without `wait`, the writes may travel with the COMMIT, and new records have their ids only after that."""
    statements = database.cached(_SaveStatements)
    for instance in batch:
        summarize(instance, now)
    _save_instances(statements, connection, batch, now)
    changes = [instance.changes for instance in batch]
    changed = [(*_row_changes(row), detail_text(row)) for each in changes for row in each.rows.values()]
    statements.update_rows(connection, changed)
    statements.update_payloads(connection, [(row.id, row.payload) for each in changes for row in each.payloads])
    statements.update_shelves(connection, [shelved for each in changes for shelved in each.shelved])
    statements.delete_rows(connection, [row_id for each in changes for row_id in each.removed])
    added = [row for each in changes for row in each.added]
    new_rows = [(*_new_row(row), detail_text(row)) for row in added]
    statements.insert_rows.send(connection, new_rows, now, partial(_assign_ids, added))
    if publications := [event for each in changes for event in each.publications]:
        publish(database, connection, publications, now)
    if any(each.aliases for each in changes):
        aliases.bind(database, connection, batch, now)
    messages = [row for each in changes for row in each.messages]
    for instance in batch:
        if instance.changes.child_starts:
            messages += children.start(database, connection, instance, now)
        if positions := instance.changes.children_to_undo:
            messages += children.undo_requests(database, connection, instance, positions)
    deliver(database, connection, messages, now)
    tallies.add(database, connection, _totals(batch, now), shard)
    for instance in batch:
        instance.changes = Changes()
    if wait:
        database.dialect.flush(connection)


def _save_instances(
    statements: _SaveStatements, connection: Connection, batch: Sequence[Instance], now: Micros
) -> None:
    new, inserts, updates, empty = [], [], [], []
    for instance in batch:
        if (
            instance.state is None
            and instance.finished_at is None
            and not (instance.running_key or instance.open_rows or instance.progress.parent or instance.progress.run)
        ):
            # It never started, and neither an event nor a parent waits for it to.
            empty += [instance.id] if instance.id else []
            continue
        values = (*_instance_changes(instance), to_json(instance.progress))
        if instance.id is None:
            new.append(instance)
            inserts.append((instance.correlation_id, instance.saga, instance.kind, *values, instance.context))
        else:
            updates.append((instance.id, *values, instance.context if instance.changes.context else None))
    statements.update_instances(connection, updates)
    statements.delete_instances(connection, empty)
    statements.insert_instances.send(connection, inserts, now, partial(_assign_ids, new))


def _assign_ids(records: Sequence[Instance | Row], ids: Sequence[int | None]) -> None:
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
