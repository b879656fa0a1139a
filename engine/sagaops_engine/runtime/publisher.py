"""Publishing: in a transaction of its own, or in the caller's."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection

from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import published
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import InputError, LedgerDeadlockError, UnstagedPublishError
from sagaops_engine.runtime.calling.attempts import CommandRun, current_attempt
from sagaops_engine.runtime.shared_commits import SharedCommits
from sagaops_engine.settings import Settings
from sagaops_engine.store import borrowing, secret_words, versions
from sagaops_engine.store.database import Database
from sagaops_engine.store.joining import joined, to_async_connection, to_connection
from sagaops_engine.store.nonblocking import WouldBlock
from sagaops_engine.store.publishing import Delivered, Receipt, is_one_statement, publish, publish_on_loop, receipts_of
from sagaops_engine.values import headers

Event: TypeAlias = tuple[str, Any] | tuple[str, Any, Any] | tuple[str, Any, Any, Mapping[str, str] | None]
"""A name and a payload, then perhaps an event_id, and then perhaps headers."""

PublishListener: TypeAlias = Callable[[Connection | None], object]
"""Told that events are on disk, or are in the transaction of the given connection. It must not block or raise."""

_DEADLOCK_TRIES = 4


class Sending(Struct, frozen=True):
    """One call that publishes or dispatches, as a publish hook sees it."""

    operation: str
    """`publish` or `dispatch`."""
    names: list[str]
    is_batch: bool
    headers: dict[str, str]
    """A hook may add to them."""


PublishHook: TypeAlias = Callable[[Sending], AbstractContextManager[object]]


@contextmanager
def inside_hooks(
    hooks: Sequence[PublishHook], operation: str, names: list[str], given: object, *, is_batch: bool = False
) -> Iterator[dict[str, str]]:
    """Gives the headers to store: the caller's, and what the hooks have added."""
    sending = Sending(operation, names, is_batch, {} if given is None else headers.checked(given))
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(sending))
        yield sending.headers


@contextmanager
def with_headers(
    hooks: Sequence[PublishHook], publications: list[Publication], given: object, *, is_batch: bool
) -> Iterator[None]:
    """Enters the hooks, and puts the call's headers under each event's own."""
    with inside_hooks(hooks, "publish", [each.name for each in publications], given, is_batch=is_batch) as shared:
        text = headers.encode(shared)
        for each in publications:
            each.headers = headers.encode(shared | headers.decode(each.headers)) if each.headers else text
        yield


class Publisher:
    def __init__(
        self, database: Database, catalog: Catalog, settings: Settings, listeners: Sequence[PublishListener] = ()
    ) -> None:
        self._database, self._catalog, self._listeners = database, catalog, listeners
        self._retention, self._has_stored_outlines = settings.retention, False
        self._secret_keys, self.traced_keys = settings.secret_keys, settings.traced_keys
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._commits = SharedCommits(self._store, self._store_on_loop)

    def store_outlines(self) -> None:
        """So that operators know the sagas even before a worker has run."""
        if not self._has_stored_outlines:
            secret_words.add(self._database, self._secret_keys)
            versions.store_outlines(self._database, self._catalog.outlines.values(), self._retention, as_current=False)
            self._has_stored_outlines = True

    def check(self, event: str, payload: object, event_id: object = None, own_headers: object = None) -> Publication:
        if (attempt := current_attempt.get()) is not None:
            verb = "command.emit" if isinstance(attempt, CommandRun) else "self.publish"
            raise UnstagedPublishError(f"app.publish({event!r}) would repeat if this step did. Use {verb} instead.")
        if self._pid != os.getpid():
            self._reset()
        publication = published(self._catalog, event, payload, event_id)
        publication.traced_keys = self.traced_keys
        if own_headers is not None:
            publication.headers = headers.encode(headers.checked(own_headers))
        return publication

    def check_many(self, events: Iterable[Event]) -> list[Publication]:
        publications: list[Publication] = []
        for position, event in enumerate(events):
            try:
                if not isinstance(event, tuple | list) or len(event) not in (2, 3, 4):
                    raise InputError("Each event is (name, payload), and then perhaps an event_id and headers.")
                publications.append(self.check(*event))
            except InputError as error:
                raise type(error)(f"Event {position} (counting from 0): {error} Nothing was published.") from None
        return publications

    def publish(self, publications: list[Publication], connection: Any = None) -> list[Receipt]:
        if connection is None:
            return receipts_of(self._commits.write(publications)) if publications else []
        if not isinstance(connection, Connection) and borrowing.driver_of(connection):
            with self._database.translating_errors(joined=True), borrowing.borrowed(connection) as stand_in:
                return self._join_driver(connection, publications, stand_in)
        connection = to_connection(connection)
        delivered = self._join(connection, publications)
        self._tell_listeners(connection)
        return receipts_of(delivered)

    async def publish_async(self, publications: list[Publication], connection: Any = None) -> list[Receipt]:
        if connection is None:
            return receipts_of(await self._commits.write_async(publications)) if publications else []
        if borrowing.is_async_psycopg(connection):
            return await borrowing.run_on_async_psycopg(
                connection, partial(self._join_driver, connection, publications)
            )
        connection = to_async_connection(connection)
        if not self._has_stored_outlines and self._database.dialect.has_row_locks:
            await asyncio.to_thread(self.store_outlines)
        receipts: list[Receipt] = await connection.run_sync(lambda synchronous: self.publish(publications, synchronous))
        return receipts

    def _join(self, connection: Connection, publications: list[Publication]) -> list[Delivered]:
        with joined(self._database, connection):
            if not self._has_stored_outlines:
                self._store_outlines_beside(connection)
            return publish(self._database, connection, publications, self._database.given_time())

    def _join_driver(self, driver: Any, publications: list[Publication], stand_in: Connection) -> list[Receipt]:
        with joined(self._database, stand_in):  # Another database is refused, whatever the mode.
            is_autocommit = borrowing.commits_each_statement(driver)
        if is_autocommit:  # A batch needs a transaction, and the caller's connection is not ours to begin one on.
            return self.publish(publications)
        delivered = self._join(stand_in, publications)
        self._tell_listeners(None)  # Early, but a driver does not announce its commits.
        return receipts_of(delivered)

    def _store_outlines_beside(self, connection: Connection) -> None:
        """On SQLite the caller may hold the only write lock, and may yet roll back what is written with it."""
        database, outlines, words = self._database, self._catalog.outlines.values(), self._secret_keys
        if database.dialect.has_row_locks:
            self.store_outlines()
        elif (
            database.is_checked
            and versions.has_outlines(database, outlines)
            and not secret_words.missing(database, words)
        ):
            self._has_stored_outlines = True
        else:
            versions.write_outlines(database, connection, outlines, self._retention, as_current=False)
            secret_words.write(database, connection, words)

    def _store(self, publications: list[Publication], is_shared: bool, tries: int = _DEADLOCK_TRIES) -> list[Delivered]:
        database = self._database
        self.store_outlines()
        try:
            is_simple = is_shared and is_one_statement(publications)
            with database.autocommit(writes=True) if is_simple else database.write() as connection:
                delivered = publish(database, connection, publications, database.given_time(), is_autocommit=is_simple)
        except LedgerDeadlockError:
            if tries > 1:
                return self._store(publications, is_shared, tries - 1)
            raise
        self._tell_listeners(None)
        return delivered

    async def _store_on_loop(self, publications: list[Publication]) -> list[Delivered]:
        if not self._has_stored_outlines:
            raise WouldBlock
        delivered = await publish_on_loop(self._database, publications)
        self._tell_listeners(None)
        return delivered

    def _tell_listeners(self, connection: Connection | None) -> None:
        for listener in self._listeners:
            listener(connection)
