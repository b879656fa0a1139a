"""The statements with which `app.wait` looks at any number of instances at once."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import FailureStatus
from sagaops_engine.decisions.rows import UNADDRESSED, Kind
from sagaops_engine.store.batches import Lookup, Query, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros

_KEY = ("saga", "correlation_id")


class Seen(NamedTuple):
    """How far an instance had come when it was last read."""

    version: int = -1
    state: str = ""


class _WatchStatements:
    def __init__(self, database: Database) -> None:
        # Suspending does not change the version, and an instance that has stopped may only be held back by a row.
        has_stopped = f"t.finished_at IS NOT NULL OR t.failure_status || '' = '{FailureStatus.SUSPENDED}'"
        has_news = f"t.version <> r.version OR COALESCE(t.state, '') <> r.state OR {has_stopped}"
        changed = database.dialect.for_each(
            batch_of(database, instances, (*_KEY, *Seen._fields)),
            f"{database.table(instances)} AS t",
            [f"t.{name} AS {name}" for name in _KEY],
            f"t.saga = r.saga AND t.correlation_id = r.correlation_id AND ({has_news})",
        )
        self.changed = Query(database, changed, _KEY)
        is_open = "t.settled_at IS NULL AND t.kind || '' = '{}'".format
        self.requests = Lookup(database, ledger, _KEY, _KEY, also=is_open(Kind.REQUEST), index="open")
        self.events = Lookup(database, ledger, (*_KEY, "name"), _KEY, also=is_open(Kind.EVENT), index="open")
        has_no_id = f"t.correlation_id = '{UNADDRESSED}' AND {is_open(Kind.EVENT)}"
        self.oldest_event = Lookup(
            database, ledger, ("saga", "name"), ("saga", "recorded_at"), has_no_id, "ORDER BY t.id LIMIT 1"
        )


def changed_instances(database: Database, seen: Mapping[InstanceKey, Seen]) -> set[InstanceKey]:
    """Those that have moved on, or are finished or suspended. It takes one statement, and no lock."""
    with database.autocommit() as connection:
        batch = [(*key, *last) for key, last in seen.items()]
        return {(saga, each) for saga, each in database.cached(_WatchStatements).changed(connection, batch)}


def with_queued_request(database: Database, connection: Connection, keys: Collection[InstanceKey]) -> set[InstanceKey]:
    """Those that an operator has asked to cancel or compensate."""
    found = database.cached(_WatchStatements).requests(connection, list(keys)) if keys else ()
    return {(saga, each) for saga, each in found}


def with_open_event(
    database: Database, connection: Connection, events: Collection[tuple[str, str, str]]
) -> set[InstanceKey]:
    """Each of `events` is a saga, a correlation id and an event's name."""
    found = database.cached(_WatchStatements).events(connection, list(events)) if events else ()
    return {(saga, each) for saga, each in found}


def unaddressed_since(
    database: Database, connection: Connection, events: Collection[tuple[str, str]]
) -> dict[str, Micros]:
    """Each of `events` is a saga and an event's name. By saga, since when such a one has waited for its id."""
    found = database.cached(_WatchStatements).oldest_event(connection, list(events)) if events else ()
    return dict(sorted(((saga, since) for saga, since in found), reverse=True))
