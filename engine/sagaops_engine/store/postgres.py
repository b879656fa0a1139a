"""PostgreSQL: many writers, woken by NOTIFY. Behind a pooler, nothing outlives a transaction."""

import selectors
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from threading import Event
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, TwoPhaseTransaction, text

from sagaops_engine.errors import (
    ConfigurationError,
    LedgerDeadlockError,
    LedgerError,
    LedgerLockedError,
    LedgerUnavailableError,
)
from sagaops_engine.store.address import Address
from sagaops_engine.store.dialect import PATIENCE, Dialect
from sagaops_engine.values.text import digest

# The default selector would make and close an epoll object for each check.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED;"
_SILENCE_SECONDS = 15
_USER_CODE_SECONDS = 600
_FROZEN_MILLISECONDS = "10000"
_OLDEST_VERSION = 14
_NOTIFY_GAP_SECONDS = 0.004
_POOLER_POLL_SECONDS = 0.05

# Every statement of the engine is a lookup by index. Without these, a plan that was made while a table was small or
# its statistics stale would scan it.
_ENGINE_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "lock_timeout": f"{PATIENCE * 1000:.0f}",
    "idle_in_transaction_session_timeout": _FROZEN_MILLISECONDS,
}
_HURRIED = {"lock_timeout": "200"}
_SESSION_SETTINGS = {
    "default_transaction_isolation": "'read committed'",
    # A client that freezes while it is being sent a large answer does not count as idle, and would keep its locks.
    "tcp_user_timeout": _FROZEN_MILLISECONDS,
}
_READER_SETTINGS = _ENGINE_SETTINGS | {
    "enable_seqscan": "on",
    "enable_bitmapscan": "on",
    "plan_cache_mode": "force_custom_plan",
    "idle_in_transaction_session_timeout": "DEFAULT",
}
_USER_CODE_SETTINGS = dict.fromkeys(_ENGINE_SETTINGS, "DEFAULT") | {
    "idle_in_transaction_session_timeout": f"{_USER_CODE_SECONDS * 1000}"
}
# Connection trouble, rollbacks such as deadlocks, lack of resources, shutdowns and cancels, I/O, a standby, timeouts.
_PASSING = ("08", "40", "53", "57", "58", "25006", "25P03", "25P04")


class Postgres(Dialect):
    name = "postgresql"
    now = "COALESCE(CAST(:now AS bigint), (SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)))"
    position = "strpos"
    for_update = "FOR NO KEY UPDATE"
    skip_locked = "FOR NO KEY UPDATE SKIP LOCKED"
    _notified_at = 0.0

    def __init__(self, address: Address, read_only: bool) -> None:
        super().__init__(address, read_only)
        self._channel = f"sagaops_{digest(address.schema or '', length=8)}"
        self._lock_key = int(digest(self._channel, length=15), 16)
        self.waking = f"(SELECT CAST(pg_notify('{self._channel}', '') AS text) WHERE CAST(:wake AS boolean))"

    def connect_arguments(self) -> dict[str, Any]:
        defaults = {
            "connect_timeout": round(PATIENCE),
            "fallback_application_name": "sagaops",
            "client_encoding": "utf8",
        }
        return {name: value for name, value in defaults.items() if name not in self.address.url.query}

    def prepare_connection(self, driver_connection: Any) -> None:
        if (version := driver_connection.info.server_version // 10_000) < _OLDEST_VERSION:
            raise ConfigurationError(f"{self.address} is PostgreSQL {version}. Upgrade to {_OLDEST_VERSION} or later.")
        driver_connection.wait = _Watchdog(driver_connection)
        driver_connection.rollback()
        driver_connection.autocommit = True  # BEGIN is sent with the transaction's settings, in one round trip.
        # A pooler reports a process id of its own, and breaks prepared statements and LISTEN.
        server_pid = driver_connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0]
        if server_pid != driver_connection.info.backend_pid:
            driver_connection.prepare_threshold = None
        elif driver_connection.prepare_threshold is not None:
            driver_connection.prepare_threshold = 1
            driver_connection.execute(_set(_ENGINE_SETTINGS | _HURRIED | _SESSION_SETTINGS, "SESSION"), prepare=False)

    def begin_read(self, connection: Connection, patience: float) -> None:
        _run(connection, f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_set(_READER_SETTINGS)}", patience)

    def begin_statement(self, connection: Connection, *, writes: bool) -> None:
        driver: Any = connection.connection.driver_connection
        # If the connection is dead, a BEGIN finds that out without harm, and the caller gets a new one.
        if _is_direct(connection) and not driver.wait.may_have_died:
            driver.wait.patience = _SILENCE_SECONDS
        else:
            _run(connection, _BEGIN + _set(_ENGINE_SETTINGS | _HURRIED), _SILENCE_SECONDS)

    def begin_write(self, connection: Connection, *, exclusive: bool, for_user_code: bool) -> None:
        script = _BEGIN
        if for_user_code:
            script += _set(_USER_CODE_SETTINGS)
        elif _is_direct(connection):
            script += _set({name: _ENGINE_SETTINGS[name] for name in _HURRIED})
        else:
            script += _set(_ENGINE_SETTINGS)
        if exclusive:
            script += f"SELECT pg_advisory_xact_lock({self._lock_key})"
        _run(connection, script, _USER_CODE_SECONDS if for_user_code else _SILENCE_SECONDS)

    def after_user_code(self, connection: Connection) -> None:
        driver: Any = connection.connection.driver_connection
        if driver.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            raise LedgerError("The ledger's transaction was ended from inside a command.")
        _run(connection, _set(_ENGINE_SETTINGS), _SILENCE_SECONDS)

    def hurry(self, connection: Connection) -> None:
        _run(connection, _set(_HURRIED), _SILENCE_SECONDS)

    def after_commit(self, engine: Engine) -> None:
        """The server does its own upkeep."""

    def classify(self, error: BaseException) -> type[LedgerError]:
        state = getattr(error, "sqlstate", None)
        if state == "55P03":
            return LedgerLockedError
        if state == "40P01":
            return LedgerDeadlockError
        lost = state is None and isinstance(error, psycopg.OperationalError)
        return LedgerUnavailableError if lost or (state or "").startswith(_PASSING) else LedgerError

    def is_no_fault(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlstate", None) in ("40P01", "53100")

    def name_database(self, connection: Connection) -> str:
        return str(connection.exec_driver_sql("SELECT current_database()").scalar())

    def batch(self, columns: Mapping[str, str]) -> str:
        picked = ", ".join(f"CAST(value ->> {i} AS {kind}) AS {name}" for i, (name, kind) in enumerate(columns.items()))
        return f"(SELECT {picked} FROM jsonb_array_elements(CAST(CAST(:rows AS text) AS jsonb))) AS r"

    def by_id(self, column: str, value: str) -> str:
        return f"{column} = ANY(ARRAY[{value}])"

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
        # NOTIFY takes a global lock at commit. A woken worker keeps looking for a while, so a burst needs only one.
        if time.monotonic() - self._notified_at < _NOTIFY_GAP_SECONDS:
            return False
        self._notified_at = time.monotonic()
        return True

    def wake_workers(self, connection: Connection) -> None:
        connection.execute(text(f"NOTIFY {self._channel}"))

    def listen(self, engine: Engine, stop: Event, wake: Callable[[bool], None]) -> None:
        pooled = engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        with closing(connection):
            if connection.prepare_threshold is None:
                while not stop.wait(_POOLER_POLL_SECONDS):
                    wake(False)
                return
            while not stop.is_set():
                connection.execute(f"LISTEN {self._channel}")  # Repeated, to find out if the connection has died.
                wake(False)
                renew_at = time.monotonic() + _SILENCE_SECONDS
                while not stop.is_set() and time.monotonic() < renew_at:
                    for _ in connection.notifies(timeout=0.25, stop_after=1):
                        wake(True)


def _set(settings: Mapping[str, str], scope: str = "LOCAL") -> str:
    return "".join(f"SET {scope} {name} TO {value};" for name, value in settings.items())


def _is_direct(connection: Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    return driver.prepare_threshold is not None


def _run(connection: Connection, script: str, patience: float) -> None:
    driver: Any = connection.connection.driver_connection
    driver.wait.patience = min(patience, _SILENCE_SECONDS)
    driver.execute(script, prepare=False)
    driver.wait.patience = patience


class _Watchdog:
    """Stands in for a connection's `wait`, to give up on a server that has gone silent.

    Keepalives cannot notice a proxy that acknowledges packets and forwards nothing.
    """

    def __init__(self, connection: Any) -> None:
        self._wait, self._socket_owner = connection.wait, connection.pgconn
        self.patience: float = _SILENCE_SECONDS

    @property
    def may_have_died(self) -> bool:
        """A server that closes an idle connection leaves something to read."""
        with _Selector() as selector:
            selector.register(self._socket_owner.socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    def __call__(self, generator: Any, *arguments: Any, timeout: float | None = None, **keywords: Any) -> Any:
        if timeout is not None:
            return self._wait(generator, *arguments, timeout=timeout, **keywords)
        try:
            return self._wait(generator, *arguments, timeout=self.patience, **keywords)
        except psycopg.errors._WaitTimeout:
            self._socket_owner.finish()
            raise psycopg.OperationalError(f"the server did not answer within {self.patience:g} seconds") from None
