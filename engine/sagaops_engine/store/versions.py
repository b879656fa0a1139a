"""The stored versions of each definition, and which of them are in use.

Events are routed by every version that is not retired. Each change to that set gives the ledger a new stamp, which
tells all processes that the routes they have read are out of date. Writers take turns on the stamp's row.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, func, insert, select, tuple_, update

from sagaops_engine.decisions.routes import Routes
from sagaops_engine.decisions.versions import Version, events_with_other_states, review
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store import registry, services
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import definitions, erasures, ledger, routing
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros, to_micros

parse_outline = lru_cache(maxsize=4096)(Outline.from_json)

_VERSION_COLUMNS = definitions.c["name", "fingerprint", "created_at", "unused_since", "retired_at"]


def stamp_sql(database: Database) -> str:
    return f"COALESCE((SELECT stamp FROM {database.table(routing)} WHERE id = 1), '')"


class _Cache:
    def __init__(self, database: Database) -> None:
        self.routes: Routes | None = None
        self.read_stamp = Statement(database, f"SELECT {stamp_sql(database)}", has_rows=True)


def read_stamp(database: Database, connection: Connection) -> str:
    return str(database.cached(_Cache).read_stamp(connection, {}).rows[0][0])


def known_routes(database: Database, connection: Connection, stamp: str | None = None) -> Routes:
    """The routes as this process last read them. It reads them again if the ledger's `stamp` is given, and differs."""
    cache = database.cached(_Cache)
    routes = cache.routes
    if routes is None or (stamp is not None and stamp != routes.stamp):
        # The stamp comes first. Versions that are newer than it only cause one more reading.
        stamp = read_stamp(database, connection) if stamp is None else stamp
        newest_first = select(definitions.c.outline, definitions.c.retired_at).order_by(-definitions.c.created_at)
        stored = connection.execute(newest_first).all()
        active = [parse_outline(text) for text, retired_at in stored if retired_at is None]
        retired = [parse_outline(text) for text, retired_at in stored if retired_at is not None]
        has_erasures = connection.execute(select(erasures.c.digest).limit(1)).first() is not None
        routes = cache.routes = Routes(stamp, active, retired, has_erasures)
    return routes


def last_read_routes(database: Database) -> Routes | None:
    return database.cached(_Cache).routes


def current_routes(database: Database, connection: Connection) -> Routes:
    return known_routes(database, connection, read_stamp(database, connection))


def store_outlines(database: Database, outlines: Collection[Outline], retention: float, *, as_current: bool) -> None:
    if outlines and (as_current or not has_outlines(database, outlines)):
        with database.write() as connection:
            write_outlines(database, connection, outlines, retention, as_current=as_current)


def has_outlines(database: Database, outlines: Collection[Outline]) -> bool:
    with database.autocommit() as connection:
        stored = {tuple(row) for row in connection.execute(select(definitions.c.name, definitions.c.fingerprint))}
    return stored >= {(outline.name, outline.fingerprint) for outline in outlines}


def write_outlines(
    database: Database, connection: Connection, outlines: Collection[Outline], retention: float, *, as_current: bool
) -> None:
    """Operators see each name's most recently loaded outline. Only `as_current` does a known one move up again."""
    _take_turn(database, connection)
    latest = connection.execute(select(func.max(definitions.c.loaded_at))).scalar() or 0
    now = database.now(connection)
    loaded = {"loaded_at": max(now, latest + 1), "retention": to_micros(retention)}
    wanted = {(outline.name, outline.fingerprint): outline for outline in outlines}
    its = select(*definitions.c["name", "fingerprint", "outline", "retired_at"])
    stored = connection.execute(its.where(definitions.c.name.in_([name for name, _ in wanted]))).all()
    known = {(row.name, row.fingerprint): row for row in stored if (row.name, row.fingerprint) in wanted}
    if new := [outline for key, outline in wanted.items() if key not in known]:
        rows = [{"name": each.name, "fingerprint": each.fingerprint, "outline": each.to_json()} for each in new]
        connection.execute(insert(definitions).values(**loaded, created_at=loaded["loaded_at"]), rows)
        _wake_parked_events(connection, new, [parse_outline(row.outline) for row in stored], now)
    if as_current:
        _update(connection, list(known), **loaded, unused_since=None, retired_at=None)
        for key, row in known.items():
            # A process that cannot read its source files must not replace what another has read from them.
            if wanted[key].to_json() != row.outline and _unread(wanted[key]) <= _unread(parse_outline(row.outline)):
                _update(connection, [key], outline=wanted[key].to_json())
    if new or (as_current and any(row.retired_at is not None for row in known.values())):
        _renew_stamp(connection)


def _unread(outline: Outline) -> int:
    return sum(verbs.unreadable for verbs in outline.all_verbs)


def _wake_parked_events(
    connection: Connection, new: Sequence[Outline], earlier: Sequence[Outline], now: Micros
) -> None:
    """An event that older code parked as early may be one that the new code can run where the instance stands."""
    for outline in new:
        if events := events_with_other_states(outline, [each for each in earlier if each.name == outline.name]):
            is_parked = (ledger.c.stalls_at.is_not(None), ledger.c.due_at.is_(None), ledger.c.correlation_id != "")
            parked = select(ledger.c.id).where(*is_parked, ledger.c.saga == outline.name, ledger.c.name.in_(events))
            # Those on a shelf follow the ones in front of it.
            unlocked = parked.where(ledger.c.shelf.is_(None)).with_for_update(skip_locked=True)
            connection.execute(update(ledger).where(ledger.c.id.in_(unlocked)).values(due_at=now))


def retire_unused(database: Database, fingerprints: Mapping[str, str], hand_over: Callable[[Outline], None]) -> None:
    """Applies `decisions.versions.review` for a worker that runs these versions. It writes only if that changes any.

    Each version is given to `hand_over` before it is retired, so that a crash in between only has that done again.
    """

    def changed(connection: Connection) -> list[Version]:
        stored = [Version(*row) for row in connection.execute(select(*_VERSION_COLUMNS))]
        return review(stored, fingerprints, registry.versions_in_use(connection), database.now(connection))

    with database.autocommit() as connection:
        if not (changes := changed(connection)):
            return
        retiring = [each[:2] for each in changes if each.retired_at is not None]
        are_retiring = tuple_(definitions.c.name, definitions.c.fingerprint).in_(retiring)
        outlines = connection.execute(select(definitions.c.outline).where(are_retiring)).scalars().all()
    for outline in outlines:
        hand_over(parse_outline(outline))
    with database.write() as connection:
        _take_turn(database, connection)
        for each in changed(connection):
            if each.retired_at is None or each[:2] in retiring:
                _update(connection, [each[:2]], unused_since=each.unused_since, retired_at=each.retired_at)
        _renew_stamp(connection)
        if dropped := current_routes(database, connection).dropped_services:
            services.release_waiting(connection, dropped, database.now(connection))


def retire(database: Database, connection: Connection, name: str, now: Micros) -> None:
    """Ends the routing of events to every version of a definition, until code that has it runs a worker or migrates."""
    _take_turn(database, connection)
    in_use = (definitions.c.name == name, definitions.c.retired_at.is_(None))
    connection.execute(update(definitions).where(*in_use).values(retired_at=now))
    _renew_stamp(connection)


def outdate_routes(database: Database, connection: Connection) -> None:
    """Has every process read its routes again before it stores another event."""
    _take_turn(database, connection)
    _renew_stamp(connection)


def stored_retentions(connection: Connection) -> dict[str, Micros]:
    """By name, as the app that loaded it last had it."""
    in_order = select(definitions.c.name, definitions.c.retention).order_by(definitions.c.loaded_at)
    return dict(connection.execute(in_order).all())


def _update(connection: Connection, keys: Sequence[tuple[str, str]], **values: Any) -> None:
    if keys:
        chosen = tuple_(definitions.c.name, definitions.c.fingerprint).in_(keys)
        connection.execute(update(definitions).where(chosen).values(**values))


def _take_turn(database: Database, connection: Connection) -> None:
    statement = database.dialect.upsert(routing).values(id=1, stamp="")
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_={"stamp": routing.c.stamp}))


def _renew_stamp(connection: Connection) -> None:
    # Not a counter: a caller's transaction may read its own stamp and then roll back, and the number would come again.
    connection.execute(update(routing).values(stamp=uuid4().hex))
