"""Makes a driver's own connection look like a SQLAlchemy Connection, without taking charge of it.

SQLAlchemy expects to own a connection: it configures it, and rolls it back when it has finished. So it is given a
stand-in that passes statements on, and nothing else.
"""

import asyncio
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import URL, Connection, Engine, NullPool

from sagaops_engine.errors import InputError

Value = TypeVar("Value")

_IDLE = 0
"""libpq's status of a connection that has no open transaction."""
_being_borrowed: ContextVar["_StandIn"] = ContextVar("sagaops_borrowed")
_infos: "WeakKeyDictionary[Any, dict[Any, Any]]" = WeakKeyDictionary()
"""Each connection's `Connection.info`, from one borrowing to the next."""


class _Reply(NamedTuple):
    description: Any
    rows: list[Any]
    rowcount: int
    lastrowid: int | None = None


def driver_of(given: object) -> str | None:
    """The module's name, if this is a synchronous connection of a driver that can be borrowed."""
    classes = {"sqlite3": "sqlite3.Connection", "psycopg": "psycopg.Connection"}
    classes["psycopg2"] = "psycopg2.extensions.connection"
    return next((driver for driver, path in classes.items() if _is_instance(given, path)), None)


def is_async_psycopg(given: object) -> bool:
    return _is_instance(given, "psycopg.AsyncConnection")


def _is_instance(given: object, path: str) -> bool:
    """Imports nothing: whoever has such a connection has imported its driver."""
    module, _, name = path.rpartition(".")
    return module in sys.modules and isinstance(given, getattr(sys.modules[module], name))


def commits_each_statement(given: Any) -> bool:
    """Whether the connection is in autocommit mode with no transaction open, so that there is nothing to join."""
    if not isinstance(given, sqlite3.Connection):
        return bool(given.autocommit and given.info.transaction_status == _IDLE)
    mode = getattr(given, "autocommit", None)  # From Python 3.12. True and False overrule `isolation_level`.
    return not given.in_transaction and (mode if isinstance(mode, bool) else given.isolation_level is None)


@contextmanager
def borrowed(given: Any, execute: Callable[[str, Any], _Reply] | None = None) -> Iterator[Connection]:
    """A Connection whose statements run on `given`. `execute` runs them for an asynchronous one."""
    driver = driver_of(given) or "psycopg"
    if driver == "psycopg" and given.pgconn.pipeline_status:
        raise InputError("A connection in pipeline mode cannot say what it has stored. Publish outside the pipeline.")
    token = _being_borrowed.set(_StandIn(given, execute or partial(_EXECUTORS[driver], given)))
    try:
        connection = _engine_for(driver).connect()
    finally:
        _being_borrowed.reset(token)
    with connection:
        # A sqlite3 connection takes no weak reference. Checking it again each time costs no round trip.
        kept = {} if driver == "sqlite3" else _infos.setdefault(given, {})
        connection.info.update(kept)
        yield connection
        kept.update(connection.info)


async def run_on_async_psycopg(given: Any, function: Callable[[Connection], Value]) -> Value:
    """Calls `function` on a thread, and awaits each of its statements here.

    So a cancelled caller sends no more statements, which could otherwise land in its next transaction. The thread
    is not a pool's, because those may all be waiting for a lock that this transaction holds.
    """
    loop, finished = asyncio.get_running_loop(), Future[Value]()
    requests: asyncio.Queue[tuple[str, Any, Future[_Reply]] | None] = asyncio.Queue()
    caller_left: Future[_Reply] = Future()

    def execute(sql: str, parameters: Any) -> _Reply:
        reply: Future[_Reply] = Future()
        loop.call_soon_threadsafe(requests.put_nowait, (sql, parameters, reply))
        done, _ = wait([reply, caller_left], return_when=FIRST_COMPLETED)
        return done.pop().result()

    def work() -> None:
        try:
            with borrowed(given, execute) as connection:
                finished.set_result(function(connection))
        except BaseException as error:
            finished.set_exception(error)
        with suppress(RuntimeError):  # The caller has left, and its loop is closed.
            loop.call_soon_threadsafe(requests.put_nowait, None)

    threading.Thread(target=copy_context().run, args=[work], name="sagaops-publish", daemon=True).start()
    try:
        while request := await requests.get():
            sql, parameters, reply = request
            try:
                reply.set_result(await _execute_on_async_psycopg(given, sql, parameters))
            except Exception as error:
                reply.set_exception(error)
    finally:
        caller_left.set_exception(asyncio.CancelledError())
    return finished.result()


# Each of these makes a plain cursor, whatever factories of cursors and rows the connection has.


def _execute_on_sqlite(given: sqlite3.Connection, sql: str, parameters: Any) -> _Reply:
    callers_factory, given.text_factory = given.text_factory, str  # A cursor has none of its own.
    try:
        with closing(sqlite3.Cursor(given)) as cursor:
            rows = cursor.execute(sql, parameters).fetchall()
            return _Reply(cursor.description, rows, cursor.rowcount, cursor.lastrowid)
    finally:
        given.text_factory = callers_factory


def _execute_on_psycopg(given: Any, sql: str, parameters: Any) -> _Reply:
    import psycopg

    with psycopg.Cursor(given, row_factory=psycopg.rows.tuple_row) as cursor:
        cursor.execute(sql, parameters, prepare=_prepare(given))
        return _Reply(cursor.description, cursor.fetchall() if cursor.description else [], cursor.rowcount)


async def _execute_on_async_psycopg(given: Any, sql: str, parameters: Any) -> _Reply:
    import psycopg

    async with psycopg.AsyncCursor(given, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(sql, parameters, prepare=_prepare(given))
        return _Reply(cursor.description, await cursor.fetchall() if cursor.description else [], cursor.rowcount)


def _prepare(given: Any) -> bool | None:
    """Client-side cursors never prepare, which may be why an application behind a pooler has chosen them."""
    import psycopg

    factory = given.cursor_factory
    is_plain = isinstance(factory, type) and not issubclass(factory, psycopg.ClientCursor | psycopg.AsyncClientCursor)
    return None if is_plain else False


def _execute_on_psycopg2(given: Any, sql: str, parameters: Any) -> _Reply:
    with given.cursor(cursor_factory=import_module("psycopg2.extensions").cursor) as cursor:
        cursor.execute(sql, parameters)
        return _Reply(cursor.description, cursor.fetchall() if cursor.description else [], cursor.rowcount)


_EXECUTORS: dict[str, Callable[[Any, str, Any], _Reply]] = {
    "sqlite3": _execute_on_sqlite,
    "psycopg": _execute_on_psycopg,
    "psycopg2": _execute_on_psycopg2,
}


@cache
def _engine_for(driver: str) -> Engine:
    """With the database's base dialect, which writes its SQL and knows no driver to configure."""
    dbapi: Any = import_module(driver)
    backend, name = ("sqlite", "SQLiteDialect") if driver == "sqlite3" else ("postgresql", "PGDialect")
    dialect = getattr(import_module(f"sqlalchemy.dialects.{backend}.base"), name)(dbapi=dbapi)
    creator: Any = lambda: _being_borrowed.get()  # noqa: E731
    return Engine(NullPool(creator, dialect=dialect), dialect, URL.create(backend), hide_parameters=True)


class _StandIn:
    """A DB-API connection that leaves the end of the transaction to the caller."""

    def __init__(self, given: Any, execute: Callable[[str, Any], _Reply]) -> None:
        self._given, self._execute = given, execute

    @property
    def in_transaction(self) -> bool:
        """As sqlite3's."""
        return bool(getattr(self._given, "in_transaction", False))

    def cursor(self) -> "_Cursor":
        return _Cursor(self._execute)

    def commit(self) -> None:
        """The caller's to do, as are `rollback` and `close`."""

    rollback = close = commit


class _Cursor:
    """A DB-API cursor that holds a statement's whole reply."""

    def __init__(self, execute: Callable[[str, Any], _Reply]) -> None:
        self._execute = execute
        self.description, self.rowcount = None, -1

    def execute(self, sql: str, parameters: Any = ()) -> None:
        self.description, rows, self.rowcount, self.lastrowid = self._execute(sql, parameters)
        self._rows = iter(rows)

    def executemany(self, sql: str, parameter_sets: Iterable[Any]) -> None:
        self.rowcount = sum(self._execute(sql, parameters).rowcount for parameters in parameter_sets)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchall(self) -> Sequence[Any]:
        return list(self._rows)

    def close(self) -> None:
        """The driver's cursor is closed already."""
