"""Connections and transactions on the ledger's database."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, QueuePool, Table, create_engine, event, exc, text

from sagaops_engine.errors import (
    ConfigurationError,
    LedgerDeadlockError,
    LedgerError,
    LedgerLockedError,
    LedgerUnavailableError,
    ReadOnlyError,
    SchemaError,
)
from sagaops_engine.store import forks, migrations, nonblocking
from sagaops_engine.store.address import Address
from sagaops_engine.store.dialects import LOCK_TIMEOUT, Dialect
from sagaops_engine.store.dialects.sqlite import Sqlite
from sagaops_engine.store.driver_errors import driver_error, to_ledger_error
from sagaops_engine.values import program
from sagaops_engine.values.times import Clock, Micros, to_micros

Value = TypeVar("Value")

_SPARE_CONNECTIONS = 10
"""So many more are opened for a burst of callers, and closed after it."""
_FORMAT_CHECK_SECONDS = 5.0
"""How often a process that writes looks whether a newer release has upgraded the ledger."""
_LONGEST_CLAIM_SECONDS = 15.0
"""By then the server has ended the claim of a worker that froze."""
_UPGRADE_LOCK_TIMEOUTS = (0.5, 0.5, 0.5, 2, 2, 4, 4, 8, 8, 16, 16)
"""Everyone queues behind an upgrade that waits, so it begins with short waits. Those also end before PostgreSQL
looks for deadlocks, so that no other transaction is rolled back. The long ones outlast slow callers and autovacuum."""


class Database:
    """The ledger's connection pool and transactions. It opens nothing until it is used.

    With `create`, a SQLite file gets its tables without being asked.
    """

    def __init__(
        self,
        address: Address,
        *,
        clock: Clock | None = None,
        read_only: bool = False,
        create: bool = False,
        kept_connections: int = 10,
    ) -> None:
        self.address, self.read_only = address, read_only
        self.is_checked = False
        self._clock, self._create = clock, create
        self._kept_connections = kept_connections
        self._next_check_at = 0.0
        self._cache: dict[Callable[[Database], Any], Any] = {}
        if address.engine:
            self.dialect.prepare_host_engine(address.engine)

    @cached_property
    def dialect(self) -> Dialect:
        if self.address.url.get_backend_name() == Sqlite.name:
            return self._keep_first("dialect", Sqlite(self.address, self.read_only))
        try:
            from sagaops_engine.store.dialects.postgres import Postgres
        except ImportError as error:
            raise ConfigurationError(
                "PostgreSQL needs the postgres extra. In a checkout of sagaops, run: pip install '.[postgres]'"
            ) from error
        return self._keep_first("dialect", Postgres(self.address, self.read_only))

    @cached_property
    def engine(self) -> Engine:
        """The ledger's own Engine. Its pool is separate, so that the application's connections keep their settings."""
        dialect = self.dialect
        kept = self._kept_connections
        pool = {
            "pool_size": kept,
            "max_overflow": _SPARE_CONNECTIONS,
            "pool_timeout": LOCK_TIMEOUT,
            "pool_use_lifo": True,
        }
        try:
            engine = create_engine(self.address.url, hide_parameters=True, **pool, **dialect.engine_options())
        except (exc.ArgumentError, ValueError) as error:
            raise ConfigurationError(f"The database URL cannot be used: {error}") from None
        # Before SQLAlchemy's own listeners, whose first queries would otherwise wait for a silent server for ever.
        event.listen(engine, "connect", lambda new, record: dialect.prepare_connection(new, record.info), insert=True)
        event.listen(engine, "do_connect", nonblocking.before_connecting)
        weakref.finalize(self, engine.dispose)
        forks.engines.add(engine)
        return self._keep_first("engine", engine)

    def _keep_first(self, name: str, value: Value) -> Value:
        """From Python 3.12, `cached_property` has no lock. A second Engine's connections would pass for a caller's."""
        first: Value = vars(self).setdefault(name, value)
        return first

    @property
    def may_create(self) -> bool:
        """Whether a ledger with no tables gets them without a call of `migrate`."""
        return self._create and self.dialect.is_embedded

    @property
    def shares_user_transactions(self) -> bool:
        """Whether several `local` commands may run in one transaction."""
        return self.dialect.is_embedded

    def close(self) -> None:
        """Closes the idle connections. The next use opens new ones."""
        if "engine" in vars(self):
            self.engine.dispose()

    def table(self, table: Table) -> str:
        """The table's full name, for SQL that is written as text."""
        return self.dialect.table(table.name)

    def cached(self, build: Callable[["Database"], Value]) -> Value:
        """Calls `build` with this database once, and keeps the result. It is for compiled statements."""
        value: Value | None = self._cache.get(build)
        if value is None:
            value = self._cache[build] = build(self)
        return value

    def given_time(self) -> Micros | None:
        """The value for the parameter `now`. None leaves the time to the server."""
        if self._clock:
            return to_micros(self._clock())
        return time.time_ns() // 1000 if self.dialect.is_embedded else None

    @property
    def clock(self) -> Clock | None:
        return self._clock

    def now(self, connection: Connection) -> Micros:
        if (given := self.given_time()) is not None:
            return given
        return int(connection.execute(text(f"SELECT {self.dialect.now}"), {"now": None}).scalar_one())

    # Transactions

    @contextmanager
    def read(self, silence_limit: float = 60) -> Iterator[Connection]:
        """One consistent snapshot. A server that is silent for `silence_limit` seconds counts as lost."""
        self.check()
        with self._transaction(lambda connection: self.dialect.begin_read(connection, silence_limit)) as connection:
            yield connection

    @contextmanager
    def write(
        self, *, is_claim: bool = False, for_user_code: bool = False, time_limit: float | None = None
    ) -> Iterator[Connection]:
        """A transaction that writes. Only one that `is_claim` may lease instances.

        One `for_user_code` has the application's settings, for up to `time_limit` seconds.
        """
        self._check_writable()
        begin: Callable[[Connection], None] = self.dialect.begin_claim if is_claim else self.dialect.begin_write
        if for_user_code:
            begin = partial(self.dialect.begin_user_code, time_limit=time_limit)
        with self._transaction(begin, writes=True) as connection:
            yield connection

    @contextmanager
    def autocommit(self, *, writes: bool = False) -> Iterator[Connection]:
        """A connection on which each statement may commit by itself, which saves two round trips.

        It gives up on a locked row almost at once.
        """
        if writes:
            self._check_writable()
        else:
            self.check()
        with self._transaction(partial(self.dialect.begin_statement, writes=writes), writes) as connection:
            yield connection

    @contextmanager
    def autocommit_at_once(self) -> Iterator[Connection]:
        """As `autocommit` with `writes`, for an event loop. It raises WouldBlock in place of any wait."""
        is_ready = self.is_checked and not self.read_only and time.monotonic() < self._next_check_at
        if not (is_ready and isinstance(pool := self.engine.pool, QueuePool) and pool.checkedin()):
            raise nonblocking.WouldBlock
        with ExitStack() as stack:
            with nonblocking.without_connecting():  # Another thread may have just taken the idle connection.
                connection = stack.enter_context(self._transaction(self.dialect.begin_at_once, check_format=False))
            yield connection

    def wait_for_open_claims(self) -> bool:
        """Waits until every claim that is open now has ended, and holds none of them up. False if that took too long.

        Any later claim sees all that was committed before this call.
        """
        return self._outwait(self.dialect.open_claims, _LONGEST_CLAIM_SECONDS)

    def wait_for_open_writers(self) -> bool:
        """As `wait_for_open_claims`, for the transactions that are writing rows."""
        # An old snapshot may be about to write. One that lasts is taken for a reader, such as a backup.
        self._outwait(self.dialect.open_snapshots, LOCK_TIMEOUT)
        return self._outwait(self.dialect.open_writers, LOCK_TIMEOUT)

    def purge_deleted(self) -> None:
        """Rids an embedded database's files of all that has been deleted. Raises LedgerError if it could not."""
        with self.dialect.fork_gate, self.translating_errors():
            self.dialect.purge_deleted(self.engine)

    def _outwait(self, find_open: Callable[[Connection], set[str]], seconds: float) -> bool:
        deadline, earlier = time.monotonic() + seconds, None
        while time.monotonic() < deadline:
            with self.autocommit() as connection:
                open_now = find_open(connection)
            if not (earlier := open_now if earlier is None else earlier & open_now):
                return True
            time.sleep(0.005)
        return False

    @contextmanager
    def _transaction(
        self, begin: Callable[[Connection], None], writes: bool = False, check_format: bool = True
    ) -> Iterator[Connection]:
        with self.dialect.fork_gate, self.translating_errors(check_format=check_format):
            connection, info = self._begin(begin)
            try:
                yield connection
                self.dialect.commit(connection)
            except BaseException as error:
                raise self._release_after(error, connection, info)  # noqa: B904  It is the same error, or has its cause.
            connection.close()
            if writes:
                self.dialect.after_commit(self.engine)

    def _begin(self, begin: Callable[[Connection], None], is_retry: bool = False) -> tuple[Connection, dict[str, Any]]:
        """An open transaction, and its connection's `info`. A stale connection from the pool is replaced once."""
        connection, pool = self.engine.connect(), self.engine.pool
        info = dict(connection.info)  # A copy, since the pool reuses the original once the connection is lost.
        try:
            connection.begin()
            begin(connection)
        except BaseException as error:
            to_raise = self._release_after(error, connection, info)
            if self.engine.pool is pool or is_retry or not isinstance(error, Exception):
                raise to_raise  # noqa: B904
            return self._begin(begin, is_retry=True)
        return connection, info

    def _release_after(self, error: BaseException, connection: Connection, info: dict[str, Any]) -> BaseException:
        """Rolls back and releases the connection, and returns the error to raise.

        If the connection is of no more use, the whole pool is replaced: the idle ones lead to the same server.
        """
        self.dialect.drop_unsent(info)
        if connection.closed:
            return error
        reason = self.dialect.reason_to_reconnect(info, driver_error(error))
        if not (reason or connection.invalidated):
            with suppress(self.engine.dialect.loaded_dbapi.Error):
                # SQLAlchemy sends no rollback if it believes that user code has ended the transaction.
                driver: Any = connection.connection.driver_connection
                driver.rollback()
                connection.close()
                return error
        connection.invalidate()
        connection.close()
        self.engine.dispose()
        if reason is None or not isinstance(error, Exception):
            return error
        unavailable = LedgerUnavailableError(f"The database at {self.address} {reason}. Try again.")
        unavailable.__cause__ = error
        return unavailable

    # Errors

    @contextmanager
    def translating_errors(self, joined: bool = False, check_format: bool = True) -> Iterator[None]:
        """Raises drivers' errors as LedgerError. `joined` says that the transaction is the caller's."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, self.engine.dialect.loaded_dbapi.Error) as error:
            translated = to_ledger_error(error, self.dialect, joined)
            if check_format and self.is_checked and type(translated) is LedgerError:
                self._check_format()  # A missing column is better explained by the upgrade that removed it.
            raise translated from error

    def is_transient(self, error: BaseException, connection: Connection) -> bool:
        """Whether an error from user code is the database's fault. A lock or a limit is the code's own."""
        return isinstance(error, exc.DBAPIError) and (connection.invalidated or self.dialect.is_transient(error.orig))

    # The format of the tables

    def migrate(self) -> bool:
        """Creates or upgrades the tables, and says whether there was anything to do."""
        self._require_writable()
        changed = self.revision() != migrations.HEAD and self._upgrade()
        self._check_format()
        return changed

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        """A transaction with no time limit that has the tables to itself. If it fails, new tables go too."""
        self._require_writable()
        begin = partial(self.dialect.begin_upgrade, lock_timeout=LOCK_TIMEOUT)
        with self._transaction(begin, writes=True, check_format=False) as connection:
            migrations.upgrade(connection, self.dialect)
            yield connection.execution_options(schema_translate_map=self.dialect.schema_map)

    def _upgrade(self) -> bool:
        for lock_timeout in _UPGRADE_LOCK_TIMEOUTS:
            begin = partial(self.dialect.begin_upgrade, lock_timeout=lock_timeout)
            try:
                with self._transaction(begin, writes=True, check_format=False) as connection:
                    return migrations.upgrade(connection, self.dialect)
            except LedgerUnavailableError as error:
                cause = driver_error(error.__cause__ or error)
                if not (isinstance(error, LedgerDeadlockError) or self.dialect.is_lock_timeout(cause)):
                    raise
            time.sleep(lock_timeout / 4)  # Those that queued behind it get their turn.
        raise LedgerLockedError(
            f"The ledger at {self.address} was not upgraded, because a long transaction, such as a backup, is using "
            "its tables. Nothing was changed. Try again when that has ended."
        )

    def check(self) -> None:
        """Raises SchemaError unless the tables are this release's."""
        if self.is_checked:
            return
        if self.may_create and self.revision() is None:
            self.migrate()
        else:
            self._check_format()

    def _check_format(self) -> None:
        try:
            revision = self.revision()
        except SchemaError:
            self.is_checked = False
            raise
        if revision != migrations.HEAD:
            self.is_checked = False
            if not self.dialect.exists():
                raise SchemaError(
                    f"There is no database at {self.address}. Check the path, or run: {program.name} migrate"
                )
            lacks = "has no sagaops tables" if revision is None else "has the tables of an older release"
            raise SchemaError(
                f"The database at {self.address} {lacks}. Check the address, or run: {program.name} migrate"
            )
        if not self.is_checked:  # Only now is it known which schema the tables are in.
            self.engine.update_execution_options(schema_translate_map=self.dialect.schema_map)
            self._cache.clear()
        self.is_checked, self._next_check_at = True, time.monotonic() + _FORMAT_CHECK_SECONDS

    def revision(self) -> str | None:
        """The ledger's format, or None if it has no tables."""
        if not self.dialect.exists():
            return None
        with self.unchecked_read() as connection:
            return migrations.revision(connection, self.dialect)

    def unchecked_read(self) -> AbstractContextManager[Connection]:
        """A short read that does not need the ledger's tables."""
        return self._transaction(partial(self.dialect.begin_read, silence_limit=LOCK_TIMEOUT * 2), check_format=False)

    def _check_writable(self) -> None:
        self._require_writable()
        self.check()
        if time.monotonic() > self._next_check_at:
            self._check_format()

    def _require_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError("The ledger was opened read-only, so nothing was changed.")
