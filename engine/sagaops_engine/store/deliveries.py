"""Stores events for their recipients, telling redeliveries and conflicts from new ones."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Final, Literal, TypeAlias

from sqlalchemy import Connection

from sagaops_engine.decisions.rows import Attention, Detail, Discard, Row, Status, own_key
from sagaops_engine.store.batches import Insert, Lookup, Query, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, detail_text, to_row
from sagaops_engine.store.schema import ledger
from sagaops_engine.values import documents
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import Micros

Outcome: TypeAlias = Literal["accepted", "duplicate", "conflict"]

MAX_CONFLICTS: Final = 10
"""Differing payloads kept for one event."""
_CHUNK_ROWS, _CHUNK_CHARACTERS = 2000, 8 * 2**20
_KEY = ("correlation_id", "saga", "key")
_COLUMNS = (*_KEY, "kind", "name", "payload", "reason", "cause_id", "cascade_id", "depth")
_plain_values = attrgetter(*_COLUMNS)


class _Statements:
    def __init__(self, database: Database) -> None:
        now, dialect = database.dialect.now, database.dialect
        self.insert = Insert(
            database,
            ledger,
            (*_COLUMNS, "detail"),
            len(_KEY),
            {
                "attempts": "0",
                "recorded_at": now,
                "due_at": f"CASE WHEN {{reason}} IS NULL THEN {now} END",
                "settled_at": f"CASE WHEN {{reason}} IS NOT NULL THEN {now} END",
                "status": f"CASE WHEN {{reason}} IS NULL THEN '{Status.PENDING}' ELSE '{Status.DISCARDED}' END",
                "attention": f"CASE WHEN {{reason}} = '{Discard.CONFLICT}' THEN '{Attention.CONFLICT}' END",
            },
        )
        self.originals = Lookup(database, ledger, _KEY, OPEN_ROW_COLUMNS)
        prefixed = "t.correlation_id = r.correlation_id AND t.saga = r.saga AND t.key > r.key AND t.key < r.key || 'g'"
        batch, picked = batch_of(database, ledger, _KEY), [f"t.{name} AS {name}" for name in _KEY]
        conflicts = dialect.for_each(batch, f"{database.table(ledger)} AS t", picked, prefixed)
        self.conflicts = Query(database, conflicts, _KEY)


def deliver(database: Database, connection: Connection, rows: Sequence[Row], now: Micros | None) -> list[Outcome]:
    """An outcome for each row. It neither commits nor raises for a row that is already there."""
    statements = database.built(_Statements)
    outcomes: list[Outcome] = []
    for chunk in _chunks(rows):
        wake = database.dialect.is_time_to_wake(connection)
        ids = statements.insert(connection, [_values(row) for row in chunk], now, wake)
        repeated = [row for row, new_id in zip(chunk, ids, strict=True) if new_id is None]
        conflicting = _keep_conflicts(statements, connection, repeated, now) if repeated else ()
        outcomes += [
            "accepted" if new_id is not None else "conflict" if row in conflicting else "duplicate"
            for row, new_id in zip(chunk, ids, strict=True)
        ]
    return outcomes


def is_one_statement(rows: Sequence[Row]) -> bool:
    """Whether `deliver` inserts them all at once. What follows, for duplicates, loses nothing if it is cut short."""
    return len(next(_chunks(rows), ())) == len(rows)


def _values(row: Row) -> tuple[object, ...]:
    return (*_plain_values(row), detail_text(row))


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.payload or "")
        if end - start == _CHUNK_ROWS or size > _CHUNK_CHARACTERS or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def _key(row: Row) -> tuple[str, str, str]:
    return row.correlation_id, row.saga, row.key


def _keep_conflicts(
    statements: _Statements, connection: Connection, repeated: list[Row], now: Micros | None
) -> set[Row]:
    stored = map(to_row, statements.originals(connection, list({_key(row) for row in repeated})))
    payloads = {_key(row): row.detail.original_payload or row.payload for row in stored}
    differing = [
        row for row in repeated if (first := payloads.get(_key(row))) and not documents.same(first, row.payload or "{}")
    ]
    if not differing:
        return set()
    families = {
        _key(row): (row.correlation_id, row.saga, own_key("conflict", digest(row.key), "")) for row in differing
    }
    kept: dict[tuple[str, str, str], set[str]] = {family: set() for family in families.values()}
    for correlation_id, saga, key in statements.conflicts(connection, list(kept)):
        kept[correlation_id, saga, key[:-32]].add(key)
    conflicts = []
    for row in differing:
        family = families[_key(row)]
        if len(kept[family]) < MAX_CONFLICTS:
            key = family[2] + digest(documents.canonical(row.payload or "{}"))
            kept[family].add(key)
            conflict = Row(row.saga, row.correlation_id, key, row.kind, row.name, row.payload, cause_id=row.cause_id)
            conflict.reason, conflict.detail = Discard.CONFLICT, Detail(event=row.detail.event)
            conflicts.append(_values(conflict))
    statements.insert(connection, conflicts, now)
    return set(differing)
