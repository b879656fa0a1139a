"""Stores rows for their consumers, telling redeliveries and conflicts from new events."""

from collections.abc import Container, Iterator, Sequence
from operator import attrgetter
from typing import Final, Literal, TypeAlias

from msgspec.structs import replace
from sqlalchemy import Connection

from sagaops_engine.decisions.erasure import erasure_digest
from sagaops_engine.decisions.identity import Identity, identity_of
from sagaops_engine.decisions.restarts import is_of_another_run, rerun_key, rerun_prefix
from sagaops_engine.decisions.routes import Routes
from sagaops_engine.decisions.rows import UNADDRESSED, Attention, Detail, Discard, Kind, Row, Status, event_key, own_key
from sagaops_engine.store import erasures
from sagaops_engine.store.batches import Delete, Insert, Lookup, Query, Update, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import ROW_COLUMNS, detail_text, to_row
from sagaops_engine.store.schema import ledger
from sagaops_engine.store.versions import stamp_sql
from sagaops_engine.values.text import SEPARATOR, digest
from sagaops_engine.values.times import Micros

DeliveryOutcome: TypeAlias = Literal["accepted", "duplicate", "conflict", "erased"]
RowKey: TypeAlias = tuple[str, str, str]

MAX_CONFLICTS: Final = 10
"""Differing events kept under one key."""
CHUNK_ROWS, CHUNK_CHARACTERS = 2000, 8 * 2**20
_INSERT_TRIES = 3
KEY_HAS_PREFIX = (
    "t.correlation_id = r.correlation_id AND t.saga = r.saga "
    "AND t.key > r.key AND t.key < substr(r.key, 1, length(r.key) - 1) || ' '"
)
"""For a prefix that ends in the separator. With the next character in that place, it is the upper bound."""
_KEY = ("correlation_id", "saga", "key")
_COLUMNS = (*_KEY, "event_id", "kind", "name", "payload", "reason", "cause_id", "cascade_id", "depth")
_plain_values = attrgetter(*_COLUMNS)


class _DeliveryStatements:
    def __init__(self, database: Database) -> None:
        now, dialect = database.dialect.now, database.dialect
        # Checking the routes in the insert itself is what keeps a publish to one statement.
        routes_are_current = f"COALESCE(CAST(:stamp AS text) = {stamp_sql(database)}, true)"
        computed = {"recorded_at": now, **_first_status(now)}
        columns, is_kept = (*_COLUMNS, "detail", "erasure"), erasures.is_not_erased_sql(database, "{erasure}")
        self.insert = Insert(database, ledger, columns, len(_KEY) + 1, computed, f"{routes_are_current} AND {is_kept}")
        self.insert_plainly = Insert(database, ledger, columns[:-1], len(_KEY) + 1, computed, routes_are_current)
        self.insert_in_place = Insert(
            database, ledger, (*columns, "id", "recorded_at"), len(_KEY) + 1, _first_status("{recorded_at}"), is_kept
        )
        self.delete = Delete(database, ledger)
        self.by_key = Lookup(database, ledger, _KEY, ROW_COLUMNS)
        self.set_event_id = Update(database, ledger, ["event_id"])

        def by_prefix(columns: Sequence[str]) -> Query:
            batch, picked = batch_of(database, ledger, _KEY), [f"t.{name} AS {name}" for name in columns]
            return Query(
                database, dialect.for_each(batch, f"{database.table(ledger)} AS t", picked, KEY_HAS_PREFIX), columns
            )

        self.keys_by_prefix, self.by_prefix = by_prefix(_KEY), by_prefix(ROW_COLUMNS)


def _first_status(recorded_at: str) -> dict[str, str]:
    """SQL for the columns that follow from whether a new row has a reason to be discarded."""
    return {
        "attempts": "0",
        "due_at": f"CASE WHEN {{reason}} IS NULL THEN {recorded_at} END",
        "settled_at": f"CASE WHEN {{reason}} IS NOT NULL THEN {recorded_at} END",
        "status": f"CASE WHEN {{reason}} IS NULL THEN '{Status.PENDING}' ELSE '{Status.DISCARDED}' END",
        "attention": f"CASE WHEN {{reason}} IN ('{Attention.CONFLICT}', '{Attention.LATE}') THEN {{reason}} END",
    }


def deliver(database: Database, connection: Connection, rows: Sequence[Row], now: Micros | None) -> None:
    """Stores rows that need no routing. It neither commits nor raises for a row that is already there."""
    for chunk in chunks(rows):
        if taken := insert(database, connection, chunk, now):
            sort_out(database, connection, taken, now)


def insert(
    database: Database, connection: Connection, rows: Sequence[Row], now: Micros | None, routes: Routes | None = None
) -> list[Row]:
    """One statement. Returns the rows that it did not store: all of them, if `routes` are no longer the ledger's."""
    left_out = send_insert(database, connection, rows, now, routes)
    if connection.engine is database.engine:
        database.dialect.flush(connection)
    return left_out


def send_insert(
    database: Database, connection: Connection, rows: Sequence[Row], now: Micros | None, routes: Routes | None
) -> list[Row]:
    """As `insert`, but it does not wait. The list is filled when the answer comes."""
    statements, left_out = database.cached(_DeliveryStatements), []
    if routes and not routes.has_erasures:  # The first erasure makes these routes out of date.
        statement, values = statements.insert_plainly, [(*_plain_values(row), detail_text(row)) for row in rows]
    else:
        statement, values = statements.insert, [_values(row) for row in rows]

    def note_left_out(ids: list[int | None]) -> None:
        left_out.extend([row for row, new_id in zip(rows, ids, strict=True) if new_id is None])

    wake = database.dialect.is_time_to_wake(connection)
    statement.send(connection, values, now, note_left_out, wake, stamp=routes and routes.stamp)
    return left_out


def send_quietly(database: Database, connection: Connection, row: Row, now: Micros | None) -> None:
    """Stores a row unless its key is taken. It wakes no worker, and does not wait for the answer."""
    database.cached(_DeliveryStatements).insert.send(connection, [_values(row)], now, lambda _: None, stamp=None)


def replace_unaddressed(database: Database, connection: Connection, rows: Sequence[Row], now: Micros) -> None:
    """Each row takes the id and time of the unaddressed one that it stands for, and so its place in the order."""
    if not rows:
        return
    statements = database.cached(_DeliveryStatements)
    statements.delete(connection, [row.id for row in rows])
    sort_out(database, connection, _insert_in_place(statements, connection, rows, now), now)


def _insert_in_place(
    statements: _DeliveryStatements, connection: Connection, rows: Sequence[Row], now: Micros | None
) -> list[Row]:
    """Returns the rows that it did not store."""
    for chunk in chunks(rows):
        statements.insert_in_place(connection, [(*_values(row), row.id, row.recorded_at) for row in chunk], now)
    stored = {row.id for row in map(to_row, statements.by_key(connection, [*map(_key, rows)]))}
    return [row for row in rows if row.id not in stored]


def sort_out(
    database: Database, connection: Connection, taken: Sequence[Row], now: Micros | None
) -> dict[Row, DeliveryOutcome]:
    """For rows whose key or event_id was taken: a redelivery is dropped, and any other is kept as a conflict.

    The exception is an event that is new to a run which a restart began. It is stored under a key of that run.

    A row with no rival in sight is inserted again. Its rival may have gone since, or the insert was refused for routes
    that another thread had read before they were committed.
    """
    statements, refused = database.cached(_DeliveryStatements), taken
    outcomes: dict[Row, DeliveryOutcome] = {}
    for _ in range(_INSERT_TRIES):
        judged, rekeyed = _judge(statements, connection, refused)
        judged |= _erased(database, connection, [row for row in refused if row not in judged])
        outcomes |= {row: judged.get(row, "accepted") for row in refused}
        keys = {row: rekeyed.get(row, row.key) for row in refused if outcomes[row] == "accepted"}
        if not (refused := _insert_again(database, connection, keys, now)):
            break
    outcomes |= dict.fromkeys(refused, "duplicate")  # Its event_id is taken, under a key that no publisher can know.
    _keep_conflicts(statements, connection, [row for row in taken if outcomes[row] == "conflict"], now)
    return outcomes


def foresee(database: Database, connection: Connection, rows: Sequence[Row]) -> dict[Row, DeliveryOutcome]:
    """What storing the rows would come to. It writes nothing."""
    judged, _ = _judge(database.cached(_DeliveryStatements), connection, rows)
    return {**dict.fromkeys(rows, "accepted"), **judged, **_erased(database, connection, rows)}


def _erased(database: Database, connection: Connection, rows: Sequence[Row]) -> dict[Row, DeliveryOutcome]:
    digests = {row: erasure_digest(row) for row in rows}
    found = erasures.find(database, connection, digests.values())
    return {row: "erased" for row in rows if digests[row] in found}


def _judge(
    statements: _DeliveryStatements, connection: Connection, rows: Sequence[Row]
) -> tuple[dict[Row, DeliveryOutcome], dict[Row, str]]:
    """The outcome of each row that has a rival in the ledger, and the new key of each that is accepted all the same."""
    keys = list({key for row in rows for key in _possible_keys(row)})
    stored = {_key(row): row for row in map(to_row, statements.by_key(connection, keys))} if keys else {}
    rivals = {row: earlier for row in rows if (earlier := [stored[k] for k in _possible_keys(row) if k in stored])}
    outcomes: dict[Row, DeliveryOutcome] = {row: "duplicate" for row in rivals if _has_come(row, rivals[row])}
    unlike = [row for row in rivals if row not in outcomes]
    prefixes = list({(row.correlation_id, row.saga, rerun_prefix(row.name)) for row in unlike})
    reruns: dict[RowKey, list[Row]] = {}
    for each in map(to_row, statements.by_prefix(connection, prefixes) if prefixes else ()):
        reruns.setdefault((each.correlation_id, each.saga, each.name), []).append(each)
    rekeyed = {}
    for row in unlike:
        later = reruns.get((row.correlation_id, row.saga, row.name), [])
        earlier = [*rivals[row], *later]
        has_new_id = row.event_id is None or all(each.event_id != row.event_id for each in earlier)
        if _has_come(row, later):
            outcomes[row] = "duplicate"
        elif row.key == row.name and has_new_id and all(is_of_another_run(each, row) for each in earlier):
            outcomes[row], rekeyed[row] = "accepted", rerun_key(row.name, len(earlier))
        else:
            outcomes[row] = "conflict"
    return outcomes, rekeyed


def _insert_again(database: Database, connection: Connection, keys: dict[Row, str], now: Micros | None) -> list[Row]:
    """Returns those that it did not store. It stores copies, since a publisher may try the same rows again."""
    copies = {replace(row, key=key): row for row, key in keys.items()}
    new = [copy for copy in copies if copy.id is None]
    refused = [copy for chunk in chunks(new) for copy in insert(database, connection, chunk, now)]
    if placed := [copy for copy in copies if copy.id is not None]:
        refused += _insert_in_place(database.cached(_DeliveryStatements), connection, placed, now)
    return [copies[copy] for copy in refused]


def _has_come(row: Row, earlier: Sequence[Row]) -> bool:
    """An earlier run's event with no event_id does not stand for one that has an id, or the new run could get none."""
    candidates = (each for each in earlier if not (each.detail.superseded_by and row.event_id and not each.event_id))
    return any(_is_redelivery(row, each) for each in candidates)


def _is_redelivery(row: Row, earlier: Row) -> bool:
    is_identical = row.payload == earlier.payload and row.event_id == earlier.event_id  # It spares two digests.
    return is_identical or identity_of(row).is_same_event(identity_of(earlier))


def hold_back_lookalikes(
    database: Database, connection: Connection, rows: Sequence[Row], changed: Container[object], now: Micros | None
) -> dict[Row, DeliveryOutcome]:
    """Finds the events that may have been stored before their step began or ceased to repeat, under another key.

    Where both have an event_id, a unique index knows. This is for when one has none and the payloads are equal.
    Nobody can tell such a redelivery from a second event, so it is kept as a conflict. An earlier event with no id then
    takes the new one's, which lets the events after it through: one payment can have only one lookalike.
    """
    statements = database.cached(_DeliveryStatements)
    suspects = [row for row in rows if (row.saga, row.name) in changed and row.correlation_id != UNADDRESSED]
    exact = {(row.correlation_id, row.saga, row.name) for row in suspects if row.key != row.name}
    prefixes = {(row.correlation_id, row.saga, row.name + SEPARATOR) for row in suspects if row.event_id is None}
    found = [*(statements.by_key(connection, list(exact)) if exact else ())]
    found += statements.by_prefix(connection, list(prefixes)) if prefixes else ()
    earlier: dict[RowKey, list[Row]] = {}
    for each in map(to_row, found):
        earlier.setdefault((each.correlation_id, each.saga, each.name), []).append(each)
    held, named = [], []
    for row in suspects:
        candidates = earlier.get((row.correlation_id, row.saga, row.name), ())
        alike = (each for each in candidates if None in (each.event_id, row.event_id) and _is_redelivery(row, each))
        lookalike = next((each for each in alike if each.key != row.key), None)
        if lookalike and not statements.by_key(connection, [_key(row)]):
            held.append(row)
            if lookalike.event_id is None:
                lookalike.event_id = row.event_id
                named.append((lookalike.id, row.event_id))
    _keep_conflicts(statements, connection, held, now)
    statements.set_event_id(connection, named)
    return dict.fromkeys(held, "conflict")


def _values(row: Row) -> tuple[object, ...]:
    return (*_plain_values(row), detail_text(row), erasure_digest(row))


def chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.payload or "")
        if end - start == CHUNK_ROWS or size > CHUNK_CHARACTERS or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def _key(row: Row) -> RowKey:
    return row.correlation_id, row.saga, row.key


def _possible_keys(row: Row) -> set[RowKey]:
    """An event's key holds its event_id only if its step repeated when it was stored."""
    others = (row.name, event_key(row.name, row.event_id)) if row.kind == Kind.EVENT and row.event_id else ()
    return {(row.correlation_id, row.saga, key) for key in (row.key, *others)}


def _keep_conflicts(
    statements: _DeliveryStatements, connection: Connection, rows: Sequence[Row], now: Micros | None
) -> None:
    if not rows:
        return
    families = {row: (row.correlation_id, row.saga, own_key("conflict", digest(row.key), "")) for row in rows}
    kept: dict[RowKey, set[str]] = {family: set() for family in families.values()}
    for correlation_id, saga, key in statements.keys_by_prefix(connection, list(kept)):
        kept[correlation_id, saga, key[: key.rindex(SEPARATOR) + 1]].add(key)
    conflicts = []
    for row, family in families.items():
        if len(kept[family]) < MAX_CONFLICTS:
            key = family[2] + _conflict_suffix(identity_of(row))
            kept[family].add(key)
            conflict = Row(row.saga, row.correlation_id, key, row.kind, row.name, row.payload, event_id=row.event_id)
            conflict.reason, conflict.cause_id = Discard.CONFLICT, row.cause_id
            conflict.detail = Detail(event=row.detail.event, secrets=row.detail.secrets, headers=row.detail.headers)
            conflicts.append(_values(conflict))
    statements.insert(connection, conflicts, now, stamp=None)


def _conflict_suffix(identity: Identity) -> str:
    """The same for each redelivery of a conflicting event, so that it is kept once."""
    payload_digest = identity.digest or ""
    return payload_digest if identity.event_id is None else digest(identity.event_id, payload_digest)
