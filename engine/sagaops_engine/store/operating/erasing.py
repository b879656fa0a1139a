"""Deletes the traces of instances from every table, and leaves their digests."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy import delete, func, select, tuple_, update

from sagaops_engine.decisions.erasure import (
    ERASED,
    alias_digest,
    erasure_digest,
    forget_relatives,
    id_digest,
    without_words,
)
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.model import WORKFLOW_KINDS
from sagaops_engine.store import erasures, tallies
from sagaops_engine.store.aliases import remember_as_erased
from sagaops_engine.store.batches import Delete, Lookup, Update, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.reading import bare_rows_of
from sagaops_engine.store.operating.row_search import KEY
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.operating.traces import Traces, containing, values_in
from sagaops_engine.store.records import detail_text
from sagaops_engine.store.retention import deleting
from sagaops_engine.store.running import write_running
from sagaops_engine.store.schema import aliases, children, instances, ledger, operation_items, operations
from sagaops_engine.values import documents

_SHORTEST_VALUE = 6
"""A shorter value in a context or payload is more likely an ordinary word than something about a person."""
_IS_UNBOUND = func.coalesce(aliases.c.correlation_id, "") == ""


class _ErasingStatements:
    def __init__(self, database: Database) -> None:
        self.delete_rows, self.delete_instances = Delete(database, ledger), Delete(database, instances)
        self.delete_aliases = deleting(database, aliases, KEY)
        self.delete_children = deleting(database, children, ["parent_id"])
        self.update_rows = Update(database, ledger, ("error", "detail"))
        self.update_instances = Update(database, instances, ("reason", "progress"))
        self.items = Lookup(database, operation_items, KEY, ("id", "operation_id", *KEY, "refusal"))
        self.update_items = Update(database, operation_items, ("correlation_id", "row_id", "refusal"))
        self.operations = Lookup(database, operations, ["id"], ("id", "target", "reason", "unmasked_reason"))
        self.update_operations = Update(database, operations, ("target", "reason", "unmasked_reason"))


def erase(snapshot: Snapshot, going: Sequence[Traces]) -> None:
    """The instances and their relatives must be locked."""
    database, connection = snapshot.database, snapshot.connection
    statements = database.cached(_ErasingStatements)
    stored = [each.instance for each in going if each.instance]
    erasures.add(database, connection, {digest for each in going for digest in _digests(each)}, snapshot.now)
    remember_as_erased(database, connection, [row for each in going for row in each.loose_rows])
    _clean_relatives(snapshot, going)
    _clean_audit_trail(snapshot, going)
    _clean_heartbeats(snapshot, going)
    statements.delete_rows(connection, [row.id for each in going for row in (*each.rows, *each.loose_rows)])
    statements.delete_instances(connection, [each.id for each in stored])
    statements.delete_children(connection, {"rows": to_json([(each.id,) for each in stored])})
    statements.delete_aliases(connection, {"rows": to_json([each.key for each in going])})
    for value in {value for each in going for _, value in each.aliases}:  # A record that only served as a lock.
        connection.execute(delete(aliases).where(aliases.c.value == value, _IS_UNBOUND))
    counted = (each for each in stored if each.state and each.pruned_at is None and each.kind in WORKFLOW_KINDS)
    departures = Counter((tallies.MOVES, each.saga, tallies.move_label(each.state, None, "")) for each in counted)
    tallies.add(database, connection, departures, shard=0)


def _digests(traces: Traces) -> Iterator[str]:
    yield id_digest(*traces.key)
    yield id_digest(traces.key[0], ERASED)  # Redeliveries that reached it by an alias are addressed to this.
    yield from (alias_digest(traces.key[0], *alias) for alias in traces.aliases)
    yield from filter(None, map(erasure_digest, traces.loose_rows))


def _clean_relatives(snapshot: Snapshot, going: Sequence[Traces]) -> None:
    statements, connection = snapshot.database.cached(_ErasingStatements), snapshot.connection
    erased = {each.key for each in going}
    staying = {key: other for each in going for key, other in each.relatives.items() if other and key not in erased}
    rows: dict[tuple[str, str], list[Row]] = {key: [] for key in staying}
    for row in bare_rows_of(snapshot, list(staying), with_pruned=True):
        rows[row.saga, row.correlation_id].append(row)
    for key, relative in staying.items():
        its = {each.key for each in going if key in each.relatives}
        changed = forget_relatives(relative, rows[key], its)
        statements.update_rows(connection, [(row.id, row.error, detail_text(row)) for row in changed])
        if relative.progress.children or relative.progress.run:
            are_erased = tuple_(children.c.saga, children.c.correlation_id).in_(its)
            records = update(children).where(children.c.parent_id == relative.id, are_erased)
            connection.execute(records.values(correlation_id=ERASED))
    changes = [(each.id, each.reason, to_json(each.progress)) for each in staying.values()]
    statements.update_instances(connection, changes)


def _clean_audit_trail(snapshot: Snapshot, going: Sequence[Traces]) -> None:
    """Who did what and when stays. An operation that was about these instances alone loses its target and reason."""
    statements, connection = snapshot.database.cached(_ErasingStatements), snapshot.connection
    by_key = {each.key: each for each in going}
    items = statements.items(connection, list(by_key))
    statements.update_items(connection, [(item[0], ERASED, None, item[-1] and ERASED) for item in items])
    private: dict[int, set[str]] = {}
    for _, operation_id, saga, correlation_id, _ in items:
        private.setdefault(operation_id, set()).update(_private_words(by_key[saga, correlation_id]))
    # In any other operation, a bare number is more likely a row, a count or a ticket than this id.
    names = {name for each in going for name in each.names if not name.isdecimal()}
    names |= {" ".join(key) for key in by_key if key[1].isdecimal()}
    text = operations.c.target + " " + func.coalesce(operations.c.unmasked_reason, operations.c.reason, "")
    mentions = [select(operations.c.id).where(test) for test in containing(snapshot, text, list(names))]
    ids = {*private, *(each for query in mentions for each in snapshot.column(query))}
    changes = []
    for operation_id, target, *reasons in statements.operations(connection, [(each,) for each in sorted(ids)]):
        if operation_id in private and not _has_others(snapshot, operation_id):
            changes.append((operation_id, ERASED, *(each and ERASED for each in reasons)))
        else:
            words = names | private.get(operation_id, set())
            changes.append((operation_id, *(each and without_words(each, words) for each in (target, *reasons))))
    statements.update_operations(connection, changes)


def _private_words(traces: Traces) -> set[str]:
    """What an operator may have quoted in a filter or a reason."""
    texts = [traces.instance and traces.instance.context, *(row.payload for row in traces.rows)]
    values = (value for text in texts if text for value in values_in(documents.decode(text)))
    return traces.names | {value for value in values if isinstance(value, str) and len(value) >= _SHORTEST_VALUE}


def _has_others(snapshot: Snapshot, operation_id: int) -> bool:
    is_other = func.coalesce(operation_items.c.correlation_id, "") != ERASED
    others = select(operation_items.c.id).where(operation_items.c.operation_id == operation_id, is_other)
    return snapshot.scalar(others.limit(1)) is not None


def _clean_heartbeats(snapshot: Snapshot, going: Sequence[Traces]) -> None:
    """A worker that has died goes on listing the tries that it had at its last heartbeat."""
    erased = {each.key for each in going}
    for worker in snapshot.workers:
        others = [each for each in worker.running if (each.saga, each.correlation_id) not in erased]
        if len(others) < len(worker.running):
            write_running(snapshot.connection, worker.id, others)
