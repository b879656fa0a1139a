"""Connections and transactions on the ledger's database."""

import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, Table, create_engine, event, exc, text

from sagaops_engine.errors import (
    ConfigurationError,
    ReadOnlyError,
    SchemaError,
)
from sagaops_engine.store import forks, migrations
from sagaops_engine.store.address import Address
from sagaops_engine.store.dialect import PATIENCE, Dialect
from sagaops_engine.store.sqlite import Sqlite
from sagaops_engine.store.troubles import explained
from sagaops_engine.values.times import Clock, Micros, to_micros

Built = TypeVar("Built")


def _connect_like(engine: Engine) -> Any:
    """A new driver connection, made with the engine's arguments and event listeners."""
    pooled = engine.pool.recreate().connect()
    pooled.detach()
    return pooled.dbapi_connection


class Database:
    """Opens nothing until it is used. With `create`, a SQLite file gets its tables without being asked."""

    def __init__(
        self, address: Address, *, clock: Clock | None = None, read_only: bool = False, create: bool = False
    ) -> None:
        self.address, self.read_only = address, read_only
        self.is_checked = False
        self._clock, self._create = clock, create
        self._built: dict[Callable[[Database], Any], Any] = {}

    @cached_property
    def dialect(self) -> Dialect:
        if self.address.path:
            return Sqlite(self.address, self.read_only)
        try:
            from sagaops_engine.store.postgres import Postgres
        except ImportError as error:
            raise ConfigurationError(
                "PostgreSQL needs the postgres extra. In a checkout of sagaops, run: pip install '.[postgres]'"
            ) from error
        return Postgres(self.address, self.read_only)

    @cached_property
    def engine(self) -> Engine:
        """Always with a pool of its own, so that the application's connections keep their settings."""
        options: dict[str, Any] = {"pool_size": 5, "max_overflow": 15, "pool_timeout": PATIENCE, "pool_use_lifo": True}
        if given := self.address.engine:
            options["creator"] = lambda: _connect_like(given)
        else:
            options["connect_args"] = self.dialect.connect_arguments()
        if self.address.schema:
            options["execution_options"] = {"schema_translate_map": {None: self.address.schema}}
        engine, dialect = create_engine(self.address.url, hide_parameters=True, **options), self.dialect
        event.listen(engine, "connect", lambda connection, _: dialect.prepare_connection(connection))
        weakref.finalize(self, engine.dispose)
        forks.engines.add(engine)
        return engine

    def close(self) -> None:
        """Closes the idle connections. The next use opens new ones."""
        if "engine" in vars(self):
            self.engine.dispose()

    def table(self, table: Table) -> str:
        """Its name, for SQL that is written as text."""
        return f'"{self.address.schema}".{table.name}' if self.address.schema else table.name

    def built(self, build: Callable[["Database"], Built]) -> Built:
        """What `build` makes of this database, made once."""
        if build not in self._built:
            self._built[build] = build(self)
        made: Built = self._built[build]
        return made

    def given_time(self) -> Micros | None:
        """The value for the parameter `now`. None leaves the time to the server."""
        if self._clock:
            return to_micros(self._clock())
        return time.time_ns() // 1000 if self.address.path else None

    def now(self, connection: Connection) -> Micros:
        if (given := self.given_time()) is not None:
            return given
        return int(connection.execute(text(f"SELECT {self.dialect.now}"), {"now": None}).scalar_one())

    @contextmanager
    def read(self, patience: float = 60) -> Iterator[Connection]:
        """One consistent snapshot. A server that is silent for `patience` seconds counts as lost."""
        self.check()
        with self._transaction(lambda connection: self.dialect.begin_read(connection, patience)) as connection:
            yield connection

    @contextmanager
    def write(self, *, exclusive: bool = False, for_user_code: bool = False) -> Iterator[Connection]:
        """Only an `exclusive` transaction may lease or create instances."""
        self._require_writable()
        self.check()
        with self._writing(exclusive, for_user_code) as connection:
            yield connection

    @contextmanager
    def glance(self, *, writes: bool = False) -> Iterator[Connection]:
        """For the engine's own statements, where each may commit by itself. That saves two round trips.

        It gives up on a locked row almost at once.
        """
        if writes:
            self._require_writable()
        self.check()
        with self._transaction(lambda c: self.dialect.begin_statement(c, writes=writes), writes) as connection:
            yield connection

    def migrate(self) -> bool:
        """Creates or upgrades the tables, and says whether there was anything to do."""
        self._require_writable()
        if self._revision() == migrations.HEAD:
            changed = False
        else:
            with self._writing(exclusive=True, for_user_code=True) as connection:
                changed = migrations.upgrade(connection, self.address)
        self.is_checked = True
        return changed

    def check(self) -> None:
        """Raises SchemaError unless the tables are this release's."""
        if self.is_checked:
            return
        revision = self._revision()
        if revision is None and self._create and self.address.path:
            self.migrate()
        elif revision is None and self.address.path and not self.address.path.exists():
            raise SchemaError(f"There is no database at {self.address}. Check the path, or run: sagaops migrate")
        elif revision != migrations.HEAD:
            lacks = "has no sagaops tables" if revision is None else "has the tables of an older release"
            raise SchemaError(f"The database at {self.address} {lacks}. Check the address, or run: sagaops migrate")
        self.is_checked = True

    def check_joined(self, connection: Connection) -> None:
        """As `check`, before writing in a caller's transaction, which may hold SQLite's one write lock."""
        if connection.dialect.name != self.dialect.name or not self._is_same_database(connection):
            raise ConfigurationError(
                f"The connection leads to another database than the ledger at {self.address}. "
                "Keep the ledger in that database, or publish without connection=."
            )
        in_sqlite_transaction = getattr(connection.connection.driver_connection, "in_transaction", False)
        if not self.is_checked and in_sqlite_transaction and self._revision() is None:
            migrations.upgrade(connection, self.address)
        else:
            self.check()

    def _is_same_database(self, connection: Connection) -> bool:
        if "sagaops_database" not in connection.info:
            connection.info["sagaops_database"] = self.dialect.name_database(connection)
        return bool(connection.info["sagaops_database"] == self._own_name)

    @cached_property
    def _own_name(self) -> str:
        if self.address.path:
            return os.path.realpath(self.address.path)
        with self.glance() as connection:
            return self.dialect.name_database(connection)

    def _revision(self) -> str | None:
        if self.address.path and not self.address.path.exists():
            return None
        with self._transaction(lambda connection: self.dialect.begin_read(connection, PATIENCE)) as connection:
            return migrations.revision(connection, self.address)

    def _require_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError("The ledger was opened read-only, so nothing was changed.")

    def _writing(self, exclusive: bool, for_user_code: bool) -> AbstractContextManager[Connection]:
        def begin(connection: Connection) -> None:
            self.dialect.begin_write(connection, exclusive=exclusive, for_user_code=for_user_code)

        return self._transaction(begin, writes=True)

    @contextmanager
    def _transaction(self, begin: Callable[[Connection], None], writes: bool = False) -> Iterator[Connection]:
        with forks.gate if self.address.path else nullcontext(), self.plain_errors():
            connection = self._begun(begin)
            try:
                yield connection
                connection.commit()
            finally:
                self._give_back(connection)
            if writes:
                self.dialect.after_commit(self.engine)

    def _begun(self, begin: Callable[[Connection], None], fresh: bool = False) -> Connection:
        connection = self.engine.connect()
        try:
            connection.begin()
            begin(connection)
        except BaseException as error:
            if self._give_back(connection) or fresh or not isinstance(error, Exception):
                raise
            return self._begun(begin, fresh=True)
        return connection

    def _give_back(self, connection: Connection) -> bool:
        """Says whether the connection was still alive. If it was not, the idle ones will have died with it."""
        if connection.closed:
            return True
        with suppress(self.engine.dialect.loaded_dbapi.Error):
            if not connection.invalidated:
                # SQLAlchemy sends none if it believes that user code has ended the transaction.
                driver: Any = connection.connection.driver_connection
                driver.rollback()
                connection.close()
                return True
        connection.invalidate()
        connection.close()
        self.engine.dispose()
        return False

    @contextmanager
    def plain_errors(self, joined: bool = False) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise explained(error, self.dialect, joined) from error

    def is_passing(self, error: BaseException, connection: Connection) -> bool:
        """Whether an error from user code is the database's trouble. A lock or a limit is the code's own."""
        return isinstance(error, exc.DBAPIError) and (connection.invalidated or self.dialect.is_no_fault(error.orig))
