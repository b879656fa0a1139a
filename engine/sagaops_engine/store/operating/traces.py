"""Finds all that the ledger holds of an instance, for `erase`. Nothing here is masked."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Text, literal, or_, select

from sagaops_engine.decisions.erasure import ERASED
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import NOBODY, UNADDRESSED, Kind, Row
from sagaops_engine.store import loading
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.row_search import KEY
from sagaops_engine.store.operating.searching import Test, contains
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import IS_NO_ENTRY, aliases, children, instances, ledger
from sagaops_engine.values import documents

_NEIGHBOURS = 64
"""One statement stores an event for all its consumers, so their rows lie no further apart than this."""
_WORDS_AT_ONCE = 200


class Traces(Struct):
    """One instance's own records, and the others that lead to it."""

    key: InstanceKey
    instance: Instance | None
    """None if it has only rows."""
    rows: list[Row] = []
    aliases: set[tuple[str, str]] = set()
    """By name and value."""
    loose_rows: list[Row] = []
    """Its events that no instance has: unrouted, ignored, or still waiting for an id."""
    relatives: dict[InstanceKey, Instance | None] = {}
    """Its parents and children, of every run. None for one that has no record."""
    has_open_root: bool = False
    """Whether its topmost ancestor is unfinished."""
    holders: dict[InstanceKey | int, int | None] = {}
    """Other instances that have data from its events, each with such a row. A row with no instance is here by id."""

    @property
    def names(self) -> set[str]:
        return {self.key[1], *(value for _, value in self.aliases)}


class _TraceStatements:
    def __init__(self, database: Database) -> None:
        self.aliases = Lookup(database, aliases, KEY, (*KEY, "name", "value"), index="holder")
        self.children = Lookup(database, children, ["parent_id"], ("parent_id", *KEY))
        effect = ("cause_id", "id", *KEY, "reason")
        self.effects = Lookup(database, ledger, ["cause_id"], effect, also=IS_NO_ENTRY, index="cause")
        self.namesakes = Lookup(database, instances, ["correlation_id"], KEY)


def find(snapshot: Snapshot, keys: Sequence[InstanceKey], *, lock: bool) -> dict[InstanceKey, Traces]:
    """With `lock`, it locks the instances and their relatives."""
    statements, connection = snapshot.database.cached(_TraceStatements), snapshot.connection
    stored = _instances(snapshot, keys, lock)
    found = {key: Traces(key, stored.get(key)) for key in keys}
    for row in reading.bare_rows_of(snapshot, keys, with_pruned=True):
        traces = found[row.saga, row.correlation_id]
        traces.rows.append(row)
        if alias := row.detail.alias:
            traces.aliases.add((alias.name, alias.value))
    for saga, correlation_id, name, value in statements.aliases(connection, keys):
        found[saga, correlation_id].aliases.add((name, value))
    _find_relatives(snapshot, list(found.values()), lock)
    _find_effects(snapshot, list(found.values()))
    _find_loose_rows(snapshot, list(found.values()))
    namesakes: dict[str, list[InstanceKey]] = {}
    for saga, correlation_id in statements.namesakes(connection, [(each,) for each in {key[1] for key in keys}]):
        namesakes.setdefault(correlation_id, []).append((saga, correlation_id))
    for traces in found.values():
        traces.holders |= dict(_other_consumers(snapshot, traces))
        for other in (*namesakes.get(traces.key[1], ()), *traces.relatives):
            traces.holders.setdefault(other, None)
        traces.holders.pop(traces.key, None)
    return found


def _instances(snapshot: Snapshot, keys: Sequence[InstanceKey], lock: bool) -> dict[InstanceKey, Instance]:
    """With their open rows."""
    database, connection = snapshot.database, snapshot.connection
    ids = loading.find_ids(database, connection, keys) if keys else {}
    loaded = loading.load(database, connection, ids.values(), lock=lock)
    return {(each.saga, each.correlation_id): each for each in loaded}


def _find_relatives(snapshot: Snapshot, found: list[Traces], lock: bool) -> None:
    by_id = {each.instance.id: each for each in found if each.instance}
    started = snapshot.database.cached(_TraceStatements).children(snapshot.connection, [(each,) for each in by_id])
    for parent_id, saga, correlation_id in started:
        by_id[parent_id].relatives[saga, correlation_id] = None
    for traces in found:
        parents = (row.detail.parent for row in traces.rows if row.detail.parent)
        traces.relatives |= dict.fromkeys((each.saga, each.correlation_id) for each in parents)
        traces.relatives = {key: None for key in traces.relatives if key != traces.key and key[1] != ERASED}
    stored = _instances(snapshot, list({key for each in found for key in each.relatives}), lock)
    for traces in found:
        traces.relatives = {key: stored.get(key) for key in traces.relatives}
    root_ids = {each.instance.root_id for each in found if each.instance and each.instance.root_id}
    roots = loading.load(snapshot.database, snapshot.connection, root_ids, lock=False, whole=False)
    open_roots = {root.id for root in roots if root.finished_at is None}
    for traces in found:
        traces.has_open_root = traces.instance is not None and traces.instance.root_id in open_roots


def _find_effects(snapshot: Snapshot, found: list[Traces]) -> None:
    """The rows that its steps and commands have caused elsewhere."""
    by_row = {row.id: traces for traces in found for row in traces.rows}
    effects = snapshot.database.cached(_TraceStatements).effects(snapshot.connection, [(each,) for each in by_row])
    unwanted = []
    for cause_id, row_id, saga, correlation_id, reason in effects:
        if correlation_id:
            by_row[cause_id].holders.setdefault((saga, correlation_id), row_id)
        elif reason:
            unwanted.append(row_id)
        else:
            by_row[cause_id].holders[row_id] = row_id
    for row in reading.bare_rows(snapshot, unwanted).values():
        by_row[row.cause_id].loose_rows.append(row)


def _find_loose_rows(snapshot: Snapshot, found: list[Traces]) -> None:
    """It reads all the rows that have no instance, since nothing but its payload ties such a row to one."""
    by_name: dict[str, list[Traces]] = {}
    for traces in found:
        for name in traces.names:
            by_name.setdefault(name, []).append(traces)
    taken = {row.id for traces in found for row in traces.loose_rows}
    has_no_instance = select(ledger.c.id).where(ledger.c.correlation_id == UNADDRESSED)
    as_stored = [documents.to_text({"": name})[5:-2] for name in by_name]  # As JSON escapes them.
    ids = {
        row_id
        for test in containing(snapshot, ledger.c.payload, as_stored)
        for row_id in snapshot.column(has_no_instance.where(test))
    }
    for row in reading.bare_rows(snapshot, list(ids - taken)).values():
        assert row.id
        payload = documents.decode(row.payload or "{}")
        for traces in (each for value in {*map(str, values_in(payload))} for each in by_name.get(value, ())):
            if row.saga in (NOBODY, traces.key[0]) and _is_addressed_to(snapshot, payload, traces):
                traces.loose_rows.append(row)
            else:
                traces.holders[row.id] = row.id


def containing(snapshot: Snapshot, column: Any, words: Sequence[str]) -> Iterator[Test]:
    """Tests, one of which holds if the column has any of the words. SQLite limits the size of each."""
    for start in range(0, len(words), _WORDS_AT_ONCE):
        yield or_(*(contains(snapshot, column, literal(word, Text)) for word in words[start : start + _WORDS_AT_ONCE]))


def values_in(document: object) -> Iterator[object]:
    """All but its objects and arrays."""
    pending = [document]
    while pending:
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            yield value


def _is_addressed_to(snapshot: Snapshot, payload: Any, traces: Traces) -> bool:
    """Whether the id or an alias is where the saga looks for it. Elsewhere, `42` may as well be an amount."""
    saga, correlation_id = traces.key
    for rule in snapshot.outline(saga).correlations.values():
        value = documents.look_up(payload, rule.path) if rule.path else documents.MISSING
        if value is documents.MISSING:
            continue
        if (rule.alias, str(value)) in traces.aliases or (not rule.alias and str(value) == correlation_id):
            return True
    return False


def _other_consumers(snapshot: Snapshot, traces: Traces) -> Iterator[tuple[InstanceKey | int, int]]:
    """The rows that others got of the events that came for it."""
    others = [each for name, each in snapshot.outlines.items() if name != traces.key[0]]
    for row in traces.rows:
        if row.id and row.payload and row.kind == Kind.EVENT and any(row.name in each.steps_for for each in others):
            is_near = ledger.c.id.between(row.id - _NEIGHBOURS, row.id + _NEIGHBOURS)
            is_same = unindexed(ledger.c.payload) == (row.detail.original_payload or row.payload)
            query = select(*ledger.c["id", "saga", "correlation_id"]).where(is_near, is_same)
            for row_id, saga, correlation_id in snapshot.all(query):
                if saga != row.saga:
                    yield (saga, correlation_id) if correlation_id else row_id, row_id
