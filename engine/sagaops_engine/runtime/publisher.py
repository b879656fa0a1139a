"""Publishing: in a transaction of its own, or in the caller's."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection

from sagaops_engine.decisions.routing import route
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import (
    InputError,
    LedgerDeadlockError,
    UnstagedPublishError,
)
from sagaops_engine.runtime.runs import CommandRun, current_run
from sagaops_engine.runtime.shared_commits import SharedCommits
from sagaops_engine.settings import Settings
from sagaops_engine.store import registry
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import Outcome, deliver, is_one_statement

Event: TypeAlias = tuple[str, Any] | tuple[str, Any, Any]
"""A name, a payload and perhaps an event_id."""

PublishListener: TypeAlias = Callable[[Connection | None], object]
"""Told that events are on disk, or are in the transaction of the given connection. It must not block or raise."""

_DEADLOCK_TRIES = 4


class Receipt(Struct, frozen=True, gc=False):
    saga: str
    correlation_id: str
    outcome: Outcome
    event: str


class Publisher:
    def __init__(
        self, database: Database, catalog: Catalog, settings: Settings, listeners: Sequence[PublishListener] = ()
    ) -> None:
        self._database, self._catalog, self._listeners = database, catalog, listeners
        self._retention, self._has_stored_outlines = settings.retention, False
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._commits = SharedCommits(self._store)

    def store_outlines(self) -> None:
        """So that operators know the sagas even before a worker has run."""
        if not self._has_stored_outlines:
            registry.store_outlines(self._database, self._catalog.outlines.values(), self._retention, as_current=False)
            self._has_stored_outlines = True

    def rows_for(self, event: str, payload: object, event_id: object = None) -> list[Row]:
        if (run := current_run.get()) is not None:
            mend = "command.emit" if isinstance(run, CommandRun) else "self.publish"
            raise UnstagedPublishError(f"app.publish({event!r}) would repeat if this step did. Use {mend} instead.")
        if self._pid != os.getpid():
            self._reset()
        return route(self._catalog, event, payload, event_id)

    def rows_for_many(self, events: Iterable[Event]) -> list[Row]:
        rows: list[Row] = []
        for position, event in enumerate(events):
            try:
                if not isinstance(event, tuple | list) or len(event) not in (2, 3):
                    raise InputError("Each event is (name, payload) or (name, payload, event_id).")
                rows += self.rows_for(*event)
            except InputError as error:
                raise type(error)(f"Event {position} (counting from 0): {error} Nothing was published.") from None
        return rows

    def publish(self, rows: list[Row], connection: Any = None) -> list[Receipt]:
        if connection is not None:
            return _receipts(rows, self._join(_to_connection(connection), rows))
        return _receipts(rows, self._commits.write(rows)) if rows else []

    async def publish_async(self, rows: list[Row], connection: Any = None) -> list[Receipt]:
        if connection is None:
            return _receipts(rows, await self._commits.write_async(rows)) if rows else []
        if not hasattr(connection, "run_sync"):
            raise InputError("publish_async joins an AsyncSession or an AsyncConnection. For others, use publish.")
        if not (self._has_stored_outlines or self._database.address.path):
            await asyncio.to_thread(self.store_outlines)
        receipts: list[Receipt] = await connection.run_sync(lambda joined: self.publish(rows, joined))
        return receipts

    def _join(self, connection: Connection, rows: list[Row]) -> list[Outcome]:
        with self._database.plain_errors(joined=True):
            self._database.check_joined(connection)
            if not self._has_stored_outlines:
                self._store_outlines_beside(connection)
            outcomes = deliver(self._database, connection, rows, self._database.given_time())
        self._tell_listeners(connection)
        return outcomes

    def _store_outlines_beside(self, connection: Connection) -> None:
        """On SQLite the caller may hold the only write lock, and may yet roll back what is written with it."""
        database, outlines = self._database, self._catalog.outlines.values()
        if not database.address.path:
            self.store_outlines()
        elif database.is_checked and registry.has_outlines(database, self._catalog.fingerprints):
            self._has_stored_outlines = True
        else:
            registry.write_outlines(database, connection, outlines, self._retention, as_current=False)

    def _store(self, rows: list[Row], is_shared: bool, tries: int = _DEADLOCK_TRIES) -> list[Outcome]:
        database = self._database
        self.store_outlines()
        try:
            with (
                database.glance(writes=True) if is_shared and is_one_statement(rows) else database.write() as connection
            ):
                outcomes = deliver(database, connection, rows, database.given_time())
        except LedgerDeadlockError:
            if tries > 1:
                return self._store(rows, is_shared, tries - 1)
            raise
        self._tell_listeners(None)
        return outcomes

    def _tell_listeners(self, connection: Connection | None) -> None:
        for listener in self._listeners:
            listener(connection)


def _receipts(rows: list[Row], outcomes: list[Outcome]) -> list[Receipt]:
    return [
        Receipt(row.saga, row.correlation_id, outcome, row.detail.event or row.name)
        for row, outcome in zip(rows, outcomes, strict=True)
        if row.reason is None
    ]


def _to_connection(given: Any) -> Connection:
    if isinstance(given, Connection):
        return given
    if hasattr(given, "run_sync"):
        raise InputError("publish cannot join an asynchronous transaction. Use: await app.publish_async(...)")
    if not hasattr(given, "get_bind"):
        raise InputError(f"connection must be a SQLAlchemy Connection or Session, not {type(given).__name__}.")
    connection: Connection = given.connection()
    return connection
