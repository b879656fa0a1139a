"""Publishing. Callers that arrive together share a commit, and each still fails only for its own fault."""

import asyncio
import os
import threading
import weakref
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
    LedgerError,
    LedgerLockedError,
    LedgerUnavailableError,
    UnstagedPublishError,
)
from sagaops_engine.runtime.runs import CommandRun, current_run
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


class _Request(Struct, eq=False):
    rows: list[Row]
    answer: list[Outcome] | BaseException | None = None

    def receipts(self) -> list[Receipt]:
        if isinstance(self.answer, BaseException):
            raise self.answer
        return [
            Receipt(row.saga, row.correlation_id, outcome, row.detail.event or row.name)
            for row, outcome in zip(self.rows, self.answer or (), strict=True)
            if row.reason is None
        ]


class Publisher:
    def __init__(self, database: Database, catalog: Catalog, listeners: Sequence[PublishListener] = ()) -> None:
        self._database, self._catalog, self._listeners = database, catalog, listeners
        self._has_stored_outlines = False
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._writing = threading.Lock()
        self._waiting: list[_Request] = []
        self._waiting_lock = threading.Lock()
        self._on_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopQueue] = weakref.WeakKeyDictionary()

    def store_outlines(self) -> None:
        """So that operators know the sagas even before a worker has run."""
        if not self._has_stored_outlines:
            registry.store_outlines(self._database, self._catalog.outlines.values(), as_current=False)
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
        request = _Request(rows)
        if connection is not None:
            request.answer = self._join(_to_connection(connection), rows)
        elif rows:
            self._share_commit([request])
        return request.receipts()

    async def publish_async(self, rows: list[Row], connection: Any = None) -> list[Receipt]:
        if connection is not None:
            if not hasattr(connection, "run_sync"):
                raise InputError("publish_async joins an AsyncSession or an AsyncConnection. For others, use publish.")
            receipts: list[Receipt] = await connection.run_sync(lambda joined: self.publish(rows, joined))
            return receipts
        loop, request = asyncio.get_running_loop(), _Request(rows)
        queue = self._on_loops.get(loop) or self._on_loops.setdefault(loop, _LoopQueue())
        answered = loop.create_future()
        queue.waiting.append((request, answered))
        if queue.flusher is None:
            queue.flusher = loop.create_task(self._flush(queue))
        await answered
        return request.receipts()

    async def _flush(self, queue: "_LoopQueue") -> None:
        try:
            while queue.waiting:
                batch, queue.waiting = queue.waiting, []
                try:
                    await asyncio.to_thread(self._share_commit, [request for request, _ in batch])
                except BaseException as error:
                    for request, _ in batch:
                        request.answer = error if request.answer is None else request.answer
                for _, answered in batch:
                    if not answered.done():
                        answered.set_result(None)
                await asyncio.sleep(0)  # The callers that were just answered can join the next commit.
        finally:
            queue.flusher = None

    def _join(self, connection: Connection, rows: list[Row]) -> list[Outcome]:
        with self._database.plain_errors(joined=True):
            self._database.check_joined(connection)
            outcomes = deliver(self._database, connection, rows, self._database.given_time())
        for listener in self._listeners:
            listener(connection)
        return outcomes

    def _share_commit(self, requests: list[_Request]) -> None:
        """Whoever gets the lock writes for everyone who is waiting."""
        with self._waiting_lock:
            self._waiting += requests
        with self._writing:
            if requests[0].answer is None:
                with self._waiting_lock:
                    batch, self._waiting = self._waiting, []
                self._lead(batch)
        for request in requests:
            if request.answer is _ALONE:
                self._write([request])

    def _lead(self, batch: list[_Request]) -> None:
        try:
            self._write(batch)
        except BaseException:  # Such as Ctrl-C, which is this caller's alone.
            for request in batch:
                request.answer = request.answer or _ALONE
            raise

    def _write(self, batch: Sequence[_Request]) -> None:
        try:
            outcomes = iter(self._store([row for request in batch for row in request.rows]))
        except Exception as error:
            is_everyones = isinstance(error, LedgerUnavailableError) and not isinstance(error, LedgerLockedError)
            for request in batch:
                request.answer = error if is_everyones or len(batch) == 1 else _ALONE
        else:
            for request in batch:
                request.answer = [next(outcomes) for _ in request.rows]
            for listener in self._listeners:
                listener(None)

    def _store(self, rows: list[Row], tries: int = _DEADLOCK_TRIES) -> list[Outcome]:
        database = self._database
        self.store_outlines()
        try:
            with database.glance(writes=True) if is_one_statement(rows) else database.write() as connection:
                return deliver(database, connection, rows, database.given_time())
        except LedgerDeadlockError:
            if tries > 1:
                return self._store(rows, tries - 1)
            raise


_ALONE = LedgerError("This call must be tried in a transaction of its own.")


class _LoopQueue:
    def __init__(self) -> None:
        self.waiting: list[tuple[_Request, asyncio.Future[None]]] = []
        self.flusher: asyncio.Task[None] | None = None


def _to_connection(given: Any) -> Connection:
    if isinstance(given, Connection):
        return given
    if hasattr(given, "run_sync"):
        raise InputError("publish cannot join an asynchronous transaction. Use: await app.publish_async(...)")
    if not hasattr(given, "get_bind"):
        raise InputError(f"connection must be a SQLAlchemy Connection or Session, not {type(given).__name__}.")
    connection: Connection = given.connection()
    return connection
