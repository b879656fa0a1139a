"""SQLite: one writer at a time, in WAL mode."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from sqlalchemy import Connection, Engine, Table, event
from sqlalchemy.engine.default import DefaultDialect

from sagaops_engine.errors import ConfigurationError, LedgerError, LedgerUnavailableError
from sagaops_engine.store import forks
from sagaops_engine.store.dialects import LOCK_TIMEOUT, Dialect, column_list
from sagaops_engine.store.dialects.host_engines import connect_like
from sagaops_engine.store.schema import PREFIX, PRIMARY
from sagaops_engine.values import documents

_OLDEST_VERSION = (3, 35)
_SAFE_CHECKPOINTS_VERSION = (3, 51, 3)
_NO_AUTOMATIC_CHECKPOINTS = "PRAGMA wal_autocheckpoint = 0"
_WAL_LIMIT = 16 * 2**20
_LARGEST_REWRITE = 100 * 10**6
_POLL_SECONDS = 0.008
_INSTRUCTIONS_BETWEEN_ABORT_CHECKS = 1_000_000
_LONGEST_TURN_SECONDS, _TURN_GAP_SECONDS = 0.05, 0.001
_BUSY_TIMEOUT = f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}"
_UNAVAILABLE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
)


def index_hint(table: Table, index: str) -> str:
    return "NOT INDEXED" if index == PRIMARY else f"INDEXED BY {table.name}_{index}"


class Sqlite(Dialect):
    name = "sqlite"
    is_embedded = True
    has_row_locks = False
    returns_inserted_rows = False  # RETURNING cannot be gathered into one value, as `fetchable` would have it.
    fork_gate = forks.gate
    positional_style = DefaultDialect(paramstyle="qmark")
    now = ":now"
    position = "instr"
    length = "length"
    listed_ids = "SELECT value FROM json_each(:rows)"
    keyed_value = "r.value"
    for_update = skip_locked = ""
    _writing_since = _committed_at = 0.0

    @cached_property
    def _file(self) -> str:
        """With links followed, since SQLite keeps the WAL beside the real file."""
        return os.path.realpath(self.address.path or "")

    def exists(self) -> bool:
        return Path(self._file).exists()

    def engine_options(self) -> dict[str, Any]:
        host = self.address.engine
        return {"creator": lambda: connect_like(host)} if host else {}

    def prepare_connection(self, driver: Any, info: dict[str, Any]) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise ConfigurationError(
                f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later, or use PostgreSQL."
            )
        if not _is_file(driver.execute("PRAGMA database_list").fetchall(), self._file):
            raise ConfigurationError(f"The Engine opens another file than {self.address}. Name that one in its URL.")
        if hasattr(driver, "autocommit"):  # From Python 3.12. Its other values overrule BEGIN, or ignore `commit`.
            driver.autocommit = getattr(sqlite3, "LEGACY_TRANSACTION_CONTROL")  # noqa: B009  Python 3.11 lacks it.
        driver.isolation_level = None
        if driver.in_transaction:
            driver.execute("ROLLBACK")
        for statement in (
            _BUSY_TIMEOUT,
            "PRAGMA synchronous = FULL",
            "PRAGMA fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
            "PRAGMA cache_size = -16000",
            "PRAGMA temp_store = MEMORY",
            "PRAGMA secure_delete = ON",  # So that little is left if `erase` is killed before `purge_deleted`.
            _NO_AUTOMATIC_CHECKPOINTS,
            f"PRAGMA journal_size_limit = {_WAL_LIMIT}",
            f"PRAGMA query_only = {self.read_only}",
        ):
            driver.execute(statement)

    def prepare_host_engine(self, engine: Engine) -> None:
        # At checkout, which also reaches the connections that are open already. `after_commit` has the reason.
        is_unsafe = sqlite3.sqlite_version_info < _SAFE_CHECKPOINTS_VERSION
        if is_unsafe and not event.contains(engine, "checkout", _stop_checkpoints):
            event.listen(engine, "checkout", _stop_checkpoints)

    def prepare_host_connection(self, connection: Connection) -> None:
        if sqlite3.sqlite_version_info < _SAFE_CHECKPOINTS_VERSION:
            connection.exec_driver_sql(_NO_AUTOMATIC_CHECKPOINTS).close()
            self.prepare_host_engine(connection.engine)

    def is_same_database(self, connection: Connection, own: Callable[[], AbstractContextManager[Connection]]) -> bool:
        return _is_file(connection.exec_driver_sql("PRAGMA database_list").all(), self._file)

    def find_ledger(self, connection: Connection, table: str) -> bool:
        return bool(connection.exec_driver_sql("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).all())

    def begin_read(self, connection: Connection, silence_limit: float) -> None:
        _driver(connection).execute("BEGIN")

    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        if writes:
            self.begin_write(connection)

    def begin_write(self, connection: Connection) -> None:
        if "wal" not in connection.info:
            _execute_when_free(_driver(connection), "PRAGMA journal_mode = WAL")
            connection.info["wal"] = True
        self._let_others_in()
        _execute_when_free(_driver(connection), "BEGIN IMMEDIATE")
        _forget_statistics(connection)

    def open_claims(self, connection: Connection) -> set[str]:
        return set()  # Writers take turns, so any claim that is open now sees all earlier writes.

    def _let_others_in(self) -> None:
        """Pauses after a long run of writes. The lock has no queue, so a busy writer would keep it for ever."""
        now = time.monotonic()
        if now - self._committed_at > _TURN_GAP_SECONDS:
            self._writing_since = now
        elif now - self._writing_since > _LONGEST_TURN_SECONDS:
            time.sleep(_TURN_GAP_SECONDS)
            self._writing_since = time.monotonic()

    def after_user_code(self, connection: Connection) -> None:
        if not _driver(connection).in_transaction:
            raise LedgerError("The ledger's transaction was ended from inside a command.")

    @contextmanager
    def refusing_commit(self, connection: Connection) -> Iterator[None]:
        driver = _driver(connection)
        driver.set_authorizer(_all_but_commit)
        try:
            yield
        finally:
            with suppress(sqlite3.ProgrammingError):  # The connection has been closed.
                driver.set_authorizer(None)

    def begin_savepoint(self, connection: Connection) -> None:
        _driver(connection).execute("SAVEPOINT sagaops_command")

    def end_savepoint(self, connection: Connection, *, keep: bool) -> None:
        if not keep:
            _driver(connection).execute("ROLLBACK TO sagaops_command")
        _driver(connection).execute("RELEASE sagaops_command")

    def set_abort_check(self, driver: Any, is_aborted: Callable[[], bool] | None) -> None:
        # `interrupt` would not do: while a cursor is left open, it also interrupts the ROLLBACK.
        with suppress(sqlite3.ProgrammingError):  # The user's code has closed the connection.
            driver.set_progress_handler(is_aborted, _INSTRUCTIONS_BETWEEN_ABORT_CHECKS)

    def abort(self, driver: Any) -> None:
        _wait_for_running_statement(driver)
        # In this order, because outside a transaction a late statement would commit by itself.
        driver.execute("PRAGMA query_only = ON")
        driver.rollback()

    def shorten_lock_timeout(self, connection: Connection) -> None:
        """A writer has the only lock that there is."""

    def drop_unsent(self, info: Mapping[str, Any]) -> None:
        """Each statement runs at once."""

    def after_commit(self, engine: Engine) -> None:
        """Checkpoints while holding the write lock.

        Before 3.51.3, a checkpoint that starts just as another connection's commit resets the WAL can corrupt the
        file. SQLite's automatic checkpoints run after the lock is released, so they are off.
        """
        with suppress(OSError, sqlite3.OperationalError):  # The commit stands, and the next one tries again.
            if Path(f"{self._file}-wal").stat().st_size > _WAL_LIMIT:
                _checkpoint(engine, timeout=0.05)
        self._committed_at = time.monotonic()

    def is_too_large_to_rewrite(self) -> bool:
        return Path(self._file).stat().st_size > _LARGEST_REWRITE

    def purge_deleted(self, engine: Engine) -> None:
        """`secure_delete` is not enough. When SQLite moves rows between pages, it leaves their old bytes in the unused
        middle of a page, and only VACUUM rewrites that.
        """
        with engine.connect() as writer:
            driver = _driver(writer)
            try:
                if not self.is_too_large_to_rewrite():
                    driver.execute("PRAGMA temp_store = FILE")  # VACUUM makes a temporary copy of the whole database.
                    _execute_when_free(driver, "VACUUM")
                self._empty_log(engine, driver)
            except (OSError, sqlite3.OperationalError) as error:
                raise LedgerError(
                    f"It has left the tables, but stray copies may remain in {self.address} or its WAL: {error}. "
                    "The next erase removes them. So does VACUUM, once all connections have closed after it."
                ) from error
            finally:
                driver.rollback()
                driver.execute("PRAGMA temp_store = MEMORY")
                driver.execute(f"PRAGMA journal_size_limit = {_WAL_LIMIT}")

    def _empty_log(self, engine: Engine, driver: sqlite3.Connection) -> None:
        """The first write after a whole checkpoint starts the WAL anew, and cuts it to the writer's size limit.

        It takes a few turns if another writer or a reader gets in between. A TRUNCATE checkpoint would be simpler,
        but one that cannot get the write lock goes on without it, which `after_commit` must rule out.
        """
        _checkpoint(engine, LOCK_TIMEOUT)  # The long one, which must not use up the time for waiting.
        deadline = time.monotonic() + LOCK_TIMEOUT
        ((page_size,),) = driver.execute("PRAGMA page_size")
        driver.execute("PRAGMA journal_size_limit = 0")
        while True:
            _checkpoint(engine, LOCK_TIMEOUT)
            _execute_when_free(driver, "BEGIN IMMEDIATE")
            ((version,),) = driver.execute("PRAGMA user_version")
            driver.execute(f"PRAGMA user_version = {version}")  # It writes one page, and changes nothing.
            driver.commit()
            if Path(f"{self._file}-wal").stat().st_size < 2 * page_size:
                return
            if time.monotonic() > deadline:
                raise TimeoutError("another connection kept a transaction open")
            time.sleep(_POLL_SECONDS)

    def allow_long_statements(self, connection: Connection) -> None:
        """It has no time limits."""

    def streaming(self, connection: Connection, table: Table) -> AbstractContextManager[Iterable[Sequence[Any]]]:
        return closing(_driver(connection).execute(f"SELECT {column_list(table)} FROM {table.name}"))

    def load(self, connection: Connection, table: Table, records: Iterable[Sequence[Any]]) -> None:
        values = ", ".join("?" * len(table.c))
        _driver(connection).executemany(f"INSERT INTO {table.name} ({column_list(table)}) VALUES ({values})", records)

    def last_id(self, connection: Connection, table: Table) -> int:
        counter = "SELECT seq FROM sqlite_sequence WHERE name = ?"
        return int(connection.exec_driver_sql(counter, (table.name,)).scalar() or 0)

    def set_last_id(self, connection: Connection, table: Table, last: int) -> None:
        if table.dialect_options["sqlite"]["autoincrement"] and last > self.last_id(connection, table):
            connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last))

    def classify(self, error: BaseException) -> type[LedgerError]:
        return LedgerUnavailableError if _code(error) in _UNAVAILABLE else LedgerError

    def is_transient(self, error: BaseException | None) -> bool:
        return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return _code(error) == sqlite3.SQLITE_BUSY

    def advice_for_caller(self, error: BaseException) -> str | None:
        if not self.is_lock_timeout(error):
            return None
        return (
            f"Your transaction cannot get the write lock on {self.address}. Roll it back and try again; "
            "if it reads before it writes, open it with BEGIN IMMEDIATE."
        )

    def upsert(self, table: Table) -> Any:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)

    def among(self, column: str, query: str) -> str:
        return f"{column} IN ({query})"

    def batch(self, columns: Mapping[str, str]) -> str:
        picked = ", ".join(f"json_extract(value, '$[{i}]') AS {name}" for i, name in enumerate(columns))
        return f"(SELECT {picked} FROM json_each(:rows)) AS r"

    def by_id(self, column: str, value: str) -> str:
        return f"{column} = +{value}"

    def for_keyed_ids(self, update: str) -> str:
        return f"{update} FROM json_each(:rows) AS r WHERE t.id = CAST(r.key AS integer)"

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


def _checkpoint(engine: Engine, timeout: float) -> None:
    with engine.connect() as lock, engine.connect() as checkpointer:
        _execute_when_free(_driver(lock), "BEGIN IMMEDIATE", timeout)
        try:
            _driver(checkpointer).execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            _driver(lock).rollback()


def _wait_for_running_statement(driver: sqlite3.Connection) -> None:
    """Waits until another thread's statement on the connection has ended.

    `execute` may wait for it with the GIL held, which the statement's progress handler needs, and so freeze the
    process. A backup waits without the GIL, and that of a database which does not exist does nothing else.
    """
    with closing(sqlite3.connect(":memory:")) as target, suppress(sqlite3.OperationalError):
        driver.backup(target, name="sagaops_no_such_database")


def _all_but_commit(action: int, what: str | None, *_: str | None) -> int:
    return sqlite3.SQLITE_DENY if (action, what) == (sqlite3.SQLITE_TRANSACTION, "COMMIT") else sqlite3.SQLITE_OK


def _code(error: BaseException | None) -> int:
    """SQLite's primary result code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_file(database_list: Sequence[Any], file: str) -> bool:
    _, _, main_file = database_list[0]
    return bool(os.path.realpath(main_file) == file)


def stop_automatic_checkpoints(driver: Any) -> None:
    """On a connection of the application, where this SQLite's are unsafe. `Sqlite.after_commit` has the reason."""
    if sqlite3.sqlite_version_info < _SAFE_CHECKPOINTS_VERSION:
        with closing(driver.cursor()) as cursor:
            cursor.execute(_NO_AUTOMATIC_CHECKPOINTS)


def _stop_checkpoints(driver: Any, record: Any, _: object) -> None:
    if "sagaops_checkpoints" not in record.info:
        stop_automatic_checkpoints(driver)
        record.info["sagaops_checkpoints"] = False


def _forget_statistics(connection: Connection) -> None:
    """Deletes the statistics that an application's ANALYZE took of the ledger's tables.

    Those of a small ledger make SQLite scan it, whatever index is named. A connection loads statistics with the
    schema, so it need look only when that has changed.
    """
    driver = _driver(connection)
    version = driver.execute("PRAGMA schema_version").fetchall()
    if version != connection.info.get("schema_version"):
        for (table,) in driver.execute("SELECT name FROM sqlite_schema WHERE name GLOB 'sqlite_stat[14]'").fetchall():
            driver.execute(f"DELETE FROM {table} WHERE tbl GLOB '{PREFIX}*'")
            driver.execute("ANALYZE sqlite_schema")  # It only loads what is left.
        connection.info["schema_version"] = version


def _execute_when_free(connection: sqlite3.Connection, statement: str, timeout: float = LOCK_TIMEOUT) -> None:
    """Retries a statement until it gets its lock.

    SQLite's own busy handler backs off to 100 ms, in which a busy worker always takes the lock again.
    """
    started = time.monotonic()
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - started
                if _code(error) != sqlite3.SQLITE_BUSY or waited > timeout:
                    raise
                time.sleep(_TURN_GAP_SECONDS / 2)
    finally:
        connection.execute(_BUSY_TIMEOUT)
