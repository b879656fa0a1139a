"""SQLite: one writer at a time, in WAL mode."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from typing import Any

from sqlalchemy import Connection, Engine, Table

from sagaops_engine.errors import ConfigurationError, LedgerError, LedgerUnavailableError
from sagaops_engine.store import forks
from sagaops_engine.store.dialect import PATIENCE, Dialect
from sagaops_engine.store.schema import PREFIX, PRIMARY
from sagaops_engine.values import documents

_OLDEST_VERSION = (3, 35)
_WAL_LIMIT = 16 * 2**20
_POLL_SECONDS = 0.008
_LONGEST_TURN_SECONDS, _TURN_GAP_SECONDS = 0.05, 0.001
_BUSY_TIMEOUT = f"PRAGMA busy_timeout = {PATIENCE * 1000:.0f}"
_PASSING = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
)


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def index_hint(table: Table, index: str) -> str:
    return "NOT INDEXED" if index == PRIMARY else f"INDEXED BY {table.name}_{index}"


class Sqlite(Dialect):
    name = "sqlite"
    now = ":now"
    position = "instr"
    for_update = skip_locked = ""
    _writing_since = _committed_at = 0.0

    def prepare_connection(self, driver_connection: sqlite3.Connection) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise ConfigurationError(
                f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later, or use PostgreSQL."
            )
        driver_connection.isolation_level = None
        if driver_connection.in_transaction:
            driver_connection.execute("ROLLBACK")
        for statement in (
            _BUSY_TIMEOUT,
            "PRAGMA synchronous = FULL",
            "PRAGMA fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
            "PRAGMA cache_size = -16000",
            "PRAGMA temp_store = MEMORY",
            "PRAGMA wal_autocheckpoint = 0",
            f"PRAGMA journal_size_limit = {_WAL_LIMIT}",
            f"PRAGMA query_only = {self.read_only}",
        ):
            driver_connection.execute(statement)

    def begin_read(self, connection: Connection, patience: float) -> None:
        _driver(connection).execute("BEGIN")

    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        if writes:
            self.begin_write(connection, exclusive=False, for_user_code=False)

    def begin_write(self, connection: Connection, *, exclusive: bool, for_user_code: bool) -> None:
        if "wal" not in connection.info:
            _insist(_driver(connection), "PRAGMA journal_mode = WAL")
            connection.info["wal"] = True
        self._let_others_in()
        _insist(_driver(connection), "BEGIN IMMEDIATE")
        _forget_statistics(connection)

    def _let_others_in(self) -> None:
        """The write lock has no queue, so a writer that never pauses would keep it for ever."""
        now = time.monotonic()
        if now - self._committed_at > _TURN_GAP_SECONDS:
            self._writing_since = now
        elif now - self._writing_since > _LONGEST_TURN_SECONDS:
            time.sleep(_TURN_GAP_SECONDS)
            self._writing_since = time.monotonic()

    def after_user_code(self, connection: Connection) -> None:
        if not _driver(connection).in_transaction:
            raise LedgerError("The ledger's transaction was ended from inside a command.")

    def hurry(self, connection: Connection) -> None:
        """A writer has the only lock that there is."""

    def after_commit(self, engine: Engine) -> None:
        """Checkpoints while holding the write lock.

        Before 3.51.3, a checkpoint that starts just as another connection's commit resets the WAL can corrupt the
        file. SQLite's automatic checkpoints run after the lock is released, so they are off.
        """
        with suppress(OSError, sqlite3.OperationalError):  # The commit stands, and the next one tries again.
            if Path(f"{self.address.path}-wal").stat().st_size > _WAL_LIMIT:
                with engine.connect() as lock, engine.connect() as checkpointer:
                    _insist(_driver(lock), "BEGIN IMMEDIATE", patience=0.05)
                    try:
                        _driver(checkpointer).execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    finally:
                        _driver(lock).rollback()
        self._committed_at = time.monotonic()

    def classify(self, error: BaseException) -> type[LedgerError]:
        return LedgerUnavailableError if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING else LedgerError

    def is_no_fault(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

    def name_database(self, connection: Connection) -> str:
        file: str = connection.exec_driver_sql("PRAGMA database_list").all()[0][2]
        return os.path.realpath(file)

    def batch(self, columns: Mapping[str, str]) -> str:
        picked = ", ".join(f"json_extract(value, '$[{i}]') AS {name}" for i, name in enumerate(columns))
        return f"(SELECT {picked} FROM json_each(:rows)) AS r"

    def by_id(self, column: str, value: str) -> str:
        return f"{column} = +{value}"

    def through(self, table: Table, index: str) -> str:
        return index_hint(table, index)

    def for_each(self, batch: str, table: str, columns: Sequence[str], condition: str, tail: str = "") -> str:
        if tail:
            condition = f"t.id IN (SELECT t.id FROM {table} WHERE {condition} {tail})"
        return f"SELECT {', '.join(columns)} FROM {batch} CROSS JOIN {table} WHERE {condition}"

    def fetchable(self, query: str, columns: Sequence[str]) -> str:
        # The driver gives up the GIL for every row, and busy steps would keep it for milliseconds each time.
        return f"SELECT json_group_array(json_array({', '.join(columns)})) FROM ({query})"

    def fetched(self, rows: Sequence[Any]) -> Sequence[Any]:
        gathered: list[Any] = documents.decode(rows[0][0])
        return gathered

    def wake_workers(self, connection: Connection) -> None:
        """They see every commit."""

    def listen(self, engine: Engine, stop: Event, wake: Callable[[bool], None]) -> None:
        with forks.gate, closing(engine.raw_connection()) as connection:
            cursor, seen = connection.cursor(), None
            while not (stop.is_set() or forks.gate.is_closing):
                cursor.execute("PRAGMA data_version")
                if (version := cursor.fetchall()) != seen:
                    seen = version
                    wake(False)
                time.sleep(_POLL_SECONDS)


def _driver(connection: Connection) -> sqlite3.Connection:
    driver: Any = connection.connection.driver_connection
    return driver  # type: ignore[no-any-return]


def _forget_statistics(connection: Connection) -> None:
    """Those that an application's ANALYZE took of a small ledger make SQLite scan it, whatever index is named.

    A connection loads statistics with the schema, so it need look only when that has changed.
    """
    driver = _driver(connection)
    version = driver.execute("PRAGMA schema_version").fetchall()
    if version != connection.info.get("schema_version"):
        for (table,) in driver.execute("SELECT name FROM sqlite_schema WHERE name GLOB 'sqlite_stat[14]'").fetchall():
            driver.execute(f"DELETE FROM {table} WHERE tbl GLOB '{PREFIX}*'")
            driver.execute("ANALYZE sqlite_schema")  # It only loads what is left.
        connection.info["schema_version"] = version


def _insist(connection: sqlite3.Connection, statement: str, patience: float = PATIENCE) -> None:
    """SQLite's own busy handler backs off to 100 ms, in which a busy worker always takes the lock again."""
    started = time.monotonic()
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - started
                if not is_busy(error) or waited > patience:
                    raise
                time.sleep(_TURN_GAP_SECONDS / 2)
    finally:
        connection.execute(_BUSY_TIMEOUT)
