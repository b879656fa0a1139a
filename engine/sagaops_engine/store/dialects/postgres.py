"""PostgreSQL: many writers, woken by NOTIFY. Behind a pooler, nothing outlives a transaction."""

import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from threading import Event
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, Integer, Table, TwoPhaseTransaction, text
from sqlalchemy.engine.default import DefaultDialect

from sagaops_engine.errors import (
    ConfigurationError,
    LedgerDeadlockError,
    LedgerError,
    LedgerLockedError,
    LedgerUnavailableError,
)
from sagaops_engine.store.address import Address
from sagaops_engine.store.dialects import LOCK_TIMEOUT, Dialect, Pipeline, column_list, host_engines
from sagaops_engine.store.dialects.postgres_notifications import NotifyThrottle, listen
from sagaops_engine.store.dialects.postgres_psycopg2 import connect_like_psycopg2
from sagaops_engine.store.dialects.postgres_sessions import (
    BEGIN,
    ENGINE_SETTINGS,
    IDENTITY,
    NO_TIME_LIMITS,
    READER_SETTINGS,
    SHORT_LOCK_TIMEOUT,
    UPGRADE_SETTINGS,
    ServerSession,
    to_sql,
    to_statement,
)
from sagaops_engine.store.nonblocking import WouldBlock, guarded
from sagaops_engine.store.schema import PREFIX, definitions, instances, ledger
from sagaops_engine.values.text import digest

SILENCE_SECONDS: float = 15
"""How long the engine's own statements wait for the server's answer."""
SESSION = "session"
"""The key of a connection's `ServerSession` in its `info`."""
_OLDEST_VERSION = 14
_CANCEL_SECONDS = 2
_SHARDS_TRIED = 1000

_AS_ENGINE, _AS_IMPATIENT_ENGINE = to_statement(ENGINE_SETTINGS), to_statement(ENGINE_SETTINGS | SHORT_LOCK_TIMEOUT)
_WAIT_BRIEFLY = to_statement(SHORT_LOCK_TIMEOUT)
_WAIT_AS_USUAL = to_statement({name: ENGINE_SETTINGS[name] for name in SHORT_LOCK_TIMEOUT})
_NO_SORTS, _SORTS = to_statement({"enable_sort": "off"}), to_statement({"enable_sort": "on"})

_LOST_RACE, _DEADLOCK, _LOCK_TIMEOUT, _DISK_FULL, _READ_ONLY = "40001", "40P01", "55P03", "53100", "25006"
_NOT_PREPARED = "26000"
# Connection errors, rollbacks such as deadlocks, lack of resources, shutdowns and cancels, I/O, a standby, timeouts.
_UNAVAILABLE = ("08", "40", "53", "57", "58", _READ_ONLY, "25P03", "25P04")

# Not to_regclass, whose cache can miss a table that was made while this transaction waited for its lock.
_TABLES = "pg_catalog.pg_class JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace"


class Postgres(Dialect):
    name = "postgresql"
    is_embedded = False
    has_row_locks = returns_inserted_rows = True
    now = "COALESCE(CAST(:now AS bigint), (SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)))"
    position = "strpos"
    length = "octet_length"
    listed_ids = "SELECT unnest(CAST(translate(CAST(:rows AS text), '[]', '{}') AS bigint[]))"
    keyed_value = "(SELECT by_id FROM r) ->> CAST(t.id AS text)"
    for_update = "FOR NO KEY UPDATE"
    skip_locked = "FOR NO KEY UPDATE SKIP LOCKED"
    positional_style = DefaultDialect(paramstyle="numeric_dollar")
    _identity: str | None = None
    """That of the database which the newest connection reached."""

    def __init__(self, address: Address, read_only: bool) -> None:
        super().__init__(address, read_only)
        self._throttle = NotifyThrottle()

    @property
    def _channel(self) -> str:
        return _channel_and_lock(self.schema)[0]

    @property
    def _claims_lock(self) -> int:
        return _channel_and_lock(self.schema)[1]

    # Connections

    def engine_options(self) -> dict[str, Any]:
        url, host = self.address.url, self.address.engine
        defaults = {
            "connect_timeout": round(LOCK_TIMEOUT),
            "fallback_application_name": "sagaops",
            "client_encoding": "utf8",
        }
        if "," in ",".join([url.host or "", *url.normalized_query.get("host", ())]).strip(",") and not self.read_only:
            defaults["target_session_attrs"] = "read-write"  # Otherwise libpq would settle for a standby.
        if host is None:
            return {"connect_args": {name: value for name, value in defaults.items() if name not in url.query}}
        if host.driver == "psycopg2":
            return {"creator": guarded(lambda: connect_like_psycopg2(host, defaults))}
        return {"creator": guarded(lambda: host_engines.connect_like(host, defaults))}

    _may_prepare = True

    def prepare_connection(self, driver: Any, info: dict[str, Any]) -> None:
        if (version := driver.info.server_version // 10_000) < _OLDEST_VERSION:
            raise ConfigurationError(f"{self.address} is PostgreSQL {version}. Upgrade to {_OLDEST_VERSION} or later.")
        info[SESSION] = session = ServerSession(driver, SILENCE_SECONDS, may_prepare=self._may_prepare)
        self._identity = session.identity

    def prepare_host_engine(self, engine: Engine) -> None:
        host_engines.accept_defaults(engine)

    def prepare_host_connection(self, connection: Connection) -> None:
        """It needs nothing."""

    def is_same_database(self, connection: Connection, own: Callable[[], AbstractContextManager[Connection]]) -> bool:
        theirs = connection.exec_driver_sql(f"SELECT {IDENTITY}").scalar()
        if theirs != self._identity:  # The server may have restarted since the newest connection was made.
            with own() as ours:
                self._identity = ours.exec_driver_sql(f"SELECT {IDENTITY}").scalar()
        return bool(theirs == self._identity)

    def find_ledger(self, connection: Connection, table: str) -> bool:
        # Once found, the ledger stays where it is, whatever search path a later connection has.
        places = "ARRAY[CAST(:schema AS name)]" if self.schema else "current_schemas(false)"
        holder = (
            f"SELECT nspname FROM {_TABLES} WHERE relname = :table AND nspname = ANY({places}) "
            f"ORDER BY array_position({places}, nspname) LIMIT 1"
        )
        found = connection.execute(text(holder), {"table": table, "schema": self.schema}).scalar()
        self.schema = found or self.schema
        return found is not None

    # Transactions

    def begin_read(self, connection: Connection, silence_limit: float) -> None:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
        _session(connection).run(begin + to_sql(READER_SETTINGS), silence_limit)

    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        session = _writable_session(connection) if writes else _session(connection)
        if session.is_direct and not session.may_have_died:
            session.begin_statement(SILENCE_SECONDS)
        else:
            session.begin(_AS_IMPATIENT_ENGINE, SILENCE_SECONDS)

    def begin_at_once(self, connection: Connection) -> None:
        # Behind a pooler it would take a transaction, whose locks a busy loop would hold. Windows' loop has no readers.
        session = _session(connection)
        if not session.is_direct or session.is_read_only or session.may_have_died or sys.platform == "win32":
            raise WouldBlock
        session.begin_statement(SILENCE_SECONDS)

    def begin_write(self, connection: Connection) -> None:
        session = _writable_session(connection)
        # A direct session has the engine's settings already, with the short lock timeout.
        session.begin(_WAIT_AS_USUAL if session.is_direct else _AS_ENGINE, SILENCE_SECONDS)

    def begin_claim(self, connection: Connection) -> None:
        self.begin_write(connection)
        # Shared locks never wait for each other. This one shows who is claiming, and only an upgrade takes it alone.
        _session(connection).pipeline.add(f"SELECT pg_advisory_xact_lock_shared({self._claims_lock})")

    def open_claims(self, connection: Connection) -> set[str]:
        high, low = divmod(self._claims_lock, 2**32)
        holders = (
            "SELECT virtualtransaction FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted "
            f"AND classid = {high} AND objid = {low} AND objsubid = 1 "
            "AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
        )
        return set(connection.exec_driver_sql(holders).scalars())

    def open_writers(self, connection: Connection) -> set[str]:
        holders = (  # An insert locks the table before it draws an id.
            "SELECT virtualtransaction FROM pg_catalog.pg_locks WHERE relation = CAST(:table AS regclass) "
            "AND mode = 'RowExclusiveLock' "
            "AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
        )
        return set(connection.execute(text(holders), {"table": self.table(ledger.name)}).scalars())

    def open_snapshots(self, connection: Connection) -> set[str]:
        holders = (
            "SELECT pid || ' ' || backend_xmin FROM pg_catalog.pg_stat_activity "
            # Autovacuum has no user.
            "WHERE datname = current_database() AND backend_xmin IS NOT NULL AND usesysid IS NOT NULL "
            "AND pid <> pg_backend_pid()"
        )
        return set(connection.exec_driver_sql(holders).scalars())

    def begin_user_code(self, connection: Connection, time_limit: float | None) -> None:
        # The margin lets the time limit strike first, so that the try fails as a timeout and not as an outage.
        limit = None if time_limit is None else time_limit + SILENCE_SECONDS
        session = _writable_session(connection)
        session.run(session.begin_as_user(idle_limit=limit), limit)
        host_options = self.address.engine.get_execution_options() if self.address.engine else {}
        connection.execution_options(schema_translate_map=host_options.get("schema_translate_map"))

    def after_user_code(self, connection: Connection) -> None:
        session = _session(connection)
        if session.driver.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            raise LedgerError("The ledger's transaction was ended from inside a command.")
        session.watch.limit = SILENCE_SECONDS
        session.pipeline.add(_AS_ENGINE)
        connection.execution_options(schema_translate_map=self.schema_map)

    def set_abort_check(self, driver: Any, is_aborted: Callable[[], bool] | None) -> None:
        """The server stops the statement."""

    def abort(self, driver: Any) -> None:
        """The server rolls back when the socket closes, but notices that only between statements."""
        with socket.socket(fileno=socket.dup(driver.fileno())) as same_socket:
            try:
                driver.cancel_safe(timeout=_CANCEL_SECONDS)
            finally:
                same_socket.shutdown(socket.SHUT_RDWR)

    def begin_upgrade(self, connection: Connection, lock_timeout: float) -> None:
        """Takes every lock first, so that it never waits for one while the tables are half changed."""
        session = _writable_session(connection)
        session.run(BEGIN + UPGRADE_SETTINGS, None)
        self.schema = self.schema or session.driver.execute("SELECT current_schema()", prepare=False).fetchone()[0]
        # This keeps claims out, and waits for as long as another upgrade takes.
        session.driver.execute(f"SELECT pg_advisory_xact_lock({self._claims_lock})", prepare=False)
        query = f"SELECT relname FROM {_TABLES} WHERE nspname = %s AND relkind = 'r' AND starts_with(relname, %s)"
        names = [name for (name,) in session.driver.execute(query, [self.schema, PREFIX], prepare=False)]
        # An operator's read begins with the first of these, a commit with the second and a publish with the third.
        # So each lock lets one kind of transaction finish, and stops the next of that kind before it holds anything.
        first = [definitions.name, instances.name, ledger.name]
        names.sort(key=lambda name: first.index(name) if name in first else len(first))
        locks = "".join(f"LOCK TABLE {self.table(name)};" for name in names)
        session.driver.execute(to_sql({"lock_timeout": f"{lock_timeout * 1000:.0f}"}) + locks, prepare=False)

    def shorten_lock_timeout(self, connection: Connection) -> None:
        _session(connection).pipeline.add(_WAIT_BRIEFLY)

    def commit(self, connection: Connection) -> None:
        pipeline = _session(connection).pipeline
        if not pipeline.is_empty:
            pipeline.add("COMMIT")
            pipeline.flush()
        connection.commit()

    def drop_unsent(self, info: Mapping[str, Any]) -> None:
        info[SESSION].pipeline.discard()

    def after_commit(self, engine: Engine) -> None:
        """The server does its own upkeep."""

    def purge_deleted(self, engine: Engine) -> None:
        """The server's files are out of a client's reach."""

    # Whole tables

    def allow_long_statements(self, connection: Connection) -> None:
        _session(connection).driver.execute(NO_TIME_LIMITS, prepare=False)

    @contextmanager
    def streaming(self, connection: Connection, table: Table) -> Iterator[Iterable[Sequence[Any]]]:
        session = _session(connection)
        kinds = ["bigint" if isinstance(column.type, Integer) else "text" for column in table.c]

        def records(copy: Any) -> Iterator[Sequence[Any]]:
            for record in copy.rows():
                session.watch.count_statement()  # The server is not silent, however long the table is.
                yield record

        statement = f"COPY {self.table(table.name)} ({column_list(table)}) TO STDOUT"
        with session.driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(kinds)
            yield records(copy)

    def load(self, connection: Connection, table: Table, records: Iterable[Sequence[Any]]) -> None:
        statement = f"COPY {self.table(table.name)} ({column_list(table)}) FROM STDIN"
        with _session(connection).driver.cursor() as cursor, cursor.copy(statement) as copy:
            for record in records:
                copy.write_row(record)

    def last_id(self, connection: Connection, table: Table) -> int:
        """A role that may only read tables is not shown it."""
        counter = (
            "SELECT last_value FROM pg_catalog.pg_sequences "
            "WHERE format('%I.%I', schemaname, sequencename) = pg_get_serial_sequence(:table, 'id')"
        )
        return int(connection.execute(text(counter), {"table": self.table(table.name)}).scalar() or 0)

    def set_last_id(self, connection: Connection, table: Table, last: int) -> None:
        if last > self.last_id(connection, table):
            statement = text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :last)")
            connection.execute(statement, {"table": self.table(table.name), "last": last})

    # Errors

    def classify(self, error: BaseException) -> type[LedgerError]:
        state = _state(error)
        if state == _LOCK_TIMEOUT:
            return LedgerLockedError
        if state == _DEADLOCK or _is_second_instance(error):
            return LedgerDeadlockError
        is_lost = not state and isinstance(error, psycopg.OperationalError)
        return LedgerUnavailableError if is_lost or state.startswith(_UNAVAILABLE) else LedgerError

    def is_transient(self, error: BaseException | None) -> bool:
        return _state(error) in (_LOST_RACE, _DEADLOCK, _DISK_FULL)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return _state(error) == _LOCK_TIMEOUT

    def advice_for_caller(self, error: BaseException) -> str | None:
        if _state(error) not in (_LOST_RACE, _DEADLOCK):
            return None
        return "Your transaction lost a race with another one. Roll it back and try again."

    def reason_to_reconnect(self, info: Mapping[str, Any], error: BaseException) -> str | None:
        if _state(error) == _READ_ONLY:  # After a failover, the same name may soon lead to the new primary.
            return "is read-only, as a standby is"
        if _state(error) == _NOT_PREPARED:  # A local command has run DEALLOCATE.
            self._may_prepare = False  # It would do so again on each try.
            return "has lost the connection's prepared statements"
        watch = info[SESSION].watch
        return f"did not answer within {watch.limit:g} seconds" if watch.has_expired else None

    # Statements

    def pipeline(self, connection: Connection) -> Pipeline:
        return _session(connection).pipeline

    @contextmanager
    def without_sorting(self, connection: Connection) -> Iterator[None]:
        pipeline = _session(connection).pipeline
        pipeline.add(_NO_SORTS)
        yield
        pipeline.add(_SORTS)

    def free_shard(self, preferred: str) -> str:
        # The filter stops at the first lock that it gets, and the transaction keeps that one.
        ledger_key = self._claims_lock % 2**31
        return (
            f"COALESCE((SELECT shard FROM (SELECT generate_series({preferred}, {preferred} + {_SHARDS_TRIED})) "
            f"AS shards (shard) WHERE pg_try_advisory_xact_lock({ledger_key}, shard) LIMIT 1), {preferred})"
        )

    @property
    def waking(self) -> str:
        return f"(SELECT CAST(pg_notify('{self._channel}', '') AS text) WHERE CAST(:wake AS boolean))"

    def upsert(self, table: Table) -> Any:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def among(self, column: str, query: str) -> str:
        return f"{column} = ANY(ARRAY({query}))"

    def batch(self, columns: Mapping[str, str]) -> str:
        picked = ", ".join(f"CAST(value ->> {i} AS {kind}) AS {name}" for i, (name, kind) in enumerate(columns.items()))
        return f"(SELECT {picked} FROM jsonb_array_elements(CAST(CAST(:rows AS text) AS jsonb))) AS r"

    def by_id(self, column: str, value: str) -> str:
        return f"{column} = ANY(ARRAY[{value}])"

    def for_keyed_ids(self, update: str) -> str:
        is_keyed = self.among("t.id", "SELECT CAST(jsonb_object_keys(by_id) AS bigint) FROM r")
        return f"WITH r AS MATERIALIZED (SELECT CAST(CAST(:rows AS text) AS jsonb) AS by_id) {update} WHERE {is_keyed}"

    def for_each(self, batch: str, table: str, columns: Sequence[str], condition: str, tail: str = "") -> str:
        lookup = f"SELECT * FROM {table} WHERE {condition} {tail or 'OFFSET 0'}"
        return f"SELECT {', '.join(columns)} FROM {batch} CROSS JOIN LATERAL ({lookup}) AS t"

    def fetchable(self, query: str, columns: Sequence[str]) -> str:
        return query

    def fetched(self, rows: Sequence[Any]) -> Sequence[Any]:
        return rows

    def is_time_to_wake(self, connection: Connection) -> bool:
        if isinstance(connection.get_transaction(), TwoPhaseTransaction):
            return False  # It could not be prepared after a NOTIFY. The workers' poll finds its rows.
        return self._throttle.lets_one_pass()

    def wake_workers(self, connection: Connection) -> None:
        connection.execute(text(f"NOTIFY {self._channel}"))

    def listen(self, engine: Engine, stop: Event, wake: Callable[[bool], None]) -> None:
        pooled = engine.raw_connection()
        session = pooled.info[SESSION]
        pooled.detach()
        with closing(session.driver):
            listen(session, self._channel, SILENCE_SECONDS, stop, wake)


@cache
def _channel_and_lock(schema: str | None) -> tuple[str, int]:
    """The NOTIFY channel and the advisory lock's key of the ledger in a schema."""
    # For `public` they are the ones that workers on format 0001 use, so an upgrade keeps their claims out too.
    channel = f"sagaops_{digest('' if schema in (None, 'public') else schema, length=8)}"
    return channel, int(digest(channel, length=15), 16)


def _session(connection: Connection) -> ServerSession:
    session: ServerSession = connection.info[SESSION]
    return session


def _writable_session(connection: Connection) -> ServerSession:
    session = _session(connection)
    if session.is_read_only:  # Raised before anything is sent, so that the caller can go on with a new connection.
        raise psycopg.errors.ReadOnlySqlTransaction
    return session


def _state(error: BaseException | None) -> str:
    """The SQLSTATE. A caller's connection may have psycopg2, which calls it `pgcode`."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""


def _is_second_instance(error: BaseException) -> bool:
    """Whether another transaction has just created the same instance. As after a deadlock, trying again will do."""
    return isinstance(error, psycopg.errors.UniqueViolation) and error.diag.constraint_name == f"{instances.name}_key"
