"""One connection to PostgreSQL, and the settings under which each kind of transaction runs."""

import time
from collections.abc import Mapping
from typing import Any

from sagaops_engine.store.dialects import LOCK_TIMEOUT
from sagaops_engine.store.dialects.postgres_pipeline import PostgresPipeline
from sagaops_engine.store.dialects.watchdog import Watch

_TRUSTED_SECONDS = 1.0
"""A connection that has been idle for longer may have been dropped on the way, with no sign of it."""
_IDLE_TIMEOUT = "idle_in_transaction_session_timeout"
_FROZEN_MILLISECONDS = "10000"
_LARGEST_SETTING = 2**31 - 1

BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED;"

IDENTITY = (
    "concat(extract(epoch FROM pg_postmaster_start_time()), ' ', "
    "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))"
)
"""SQL that tells databases apart. A restored copy has the same name, contents and even system identifier, but its
server did not start in the same microsecond."""

# Every statement of the engine is a lookup by index. Without these, a plan that was made while a table was small or
# its statistics stale would scan it.
ENGINE_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "lock_timeout": f"{LOCK_TIMEOUT * 1000:.0f}",
    _IDLE_TIMEOUT: _FROZEN_MILLISECONDS,
}
SHORT_LOCK_TIMEOUT = {"lock_timeout": "200"}
READER_SETTINGS = ENGINE_SETTINGS | {
    "enable_seqscan": "on",
    "enable_bitmapscan": "on",
    "plan_cache_mode": "force_custom_plan",
    _IDLE_TIMEOUT: "DEFAULT",
}
_SESSION_SETTINGS = {
    "default_transaction_isolation": "'read committed'",
    # A client that freezes while it is being sent a large answer does not count as idle, and would keep its locks.
    "tcp_user_timeout": _FROZEN_MILLISECONDS,
}


def to_sql(settings: Mapping[str, str], scope: str = "LOCAL") -> str:
    return "".join(f"SET {scope} {name} TO {value};" for name, value in settings.items())


def to_statement(settings: Mapping[str, str]) -> str:
    """As `to_sql` for one transaction, but a single statement, which a pipeline needs."""
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())


NO_TIME_LIMITS = (
    to_sql({"statement_timeout": "0"})
    # PostgreSQL has this one from version 17.
    + "SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';"
)
UPGRADE_SETTINGS = to_sql(READER_SETTINGS | {"lock_timeout": "0", _IDLE_TIMEOUT: "'1min'"}) + NO_TIME_LIMITS

_FIRST_QUERY = (
    f"SELECT pg_backend_pid(), {IDENTITY}, current_setting('transaction_read_only'), "
    "current_setting('default_transaction_isolation'), "
    + ", ".join(f"current_setting('{name}')" for name in ENGINE_SETTINGS)
)


class ServerSession:
    """Prepares a new connection, and holds what was learnt about it."""

    def __init__(self, driver: Any, silence_limit: float, *, may_prepare: bool) -> None:
        self.driver = driver
        self.watch = Watch(driver, silence_limit)
        self._silence_limit, self._begun_at = silence_limit, time.monotonic()
        driver.commit()  # What the application's listeners have set would not survive a rollback.
        driver.autocommit = True  # BEGIN is sent with the transaction's settings, in one round trip.
        pid, identity, read_only, isolation, *values = driver.execute(_FIRST_QUERY, prepare=False).fetchone()
        self.identity: str = identity
        # These come from the server, the database, the role, the URL or the application's Engine.
        self._user_isolation = driver.isolation_level.name.replace("_", " ") if driver.isolation_level else isolation
        self._user_settings = {name: f"'{value}'" for name, value in zip(ENGINE_SETTINGS, values, strict=True)}
        # A pooler reports a process id of its own. An application that turns prepared statements off may have one too.
        self.is_direct: bool = pid == driver.info.backend_pid and driver.prepare_threshold is not None
        """Whether the session outlives a transaction, as settings, prepared statements and LISTEN need."""
        self.is_read_only = self.is_direct and read_only == "on"
        # The pipeline prepares its own statements. If psycopg had any, each rollback would make it deallocate all.
        driver.prepare_threshold = None
        if self.is_direct:
            driver.execute(to_sql(ENGINE_SETTINGS | SHORT_LOCK_TIMEOUT | _SESSION_SETTINGS, "SESSION"))
        self.pipeline = PostgresPipeline(driver, self.watch, prepares=self.is_direct and may_prepare)
        self._see_each_statement()

    def _see_each_statement(self) -> None:
        """Both psycopg and SQLAlchemy make a cursor for each statement. It must not overtake those in the pipeline."""
        make_cursor, pipeline, watch = self.driver.cursor_factory, self.pipeline, self.watch

        def before_statement(*arguments: Any, **keywords: Any) -> Any:
            pipeline.flush()
            watch.count_statement()
            return make_cursor(*arguments, **keywords)

        self.driver.cursor_factory = before_statement

    def begin(self, settings: str, silence_limit: float) -> None:
        """Begins a transaction. The BEGIN waits for the first statement, unless the connection may be dead."""
        self.watch.limit, now = silence_limit, time.monotonic()
        self.pipeline.add(BEGIN)
        self.pipeline.add(settings)
        # A lone BEGIN finds that out without harm, and the caller gets a new connection.
        if now - self._begun_at > _TRUSTED_SECONDS or self.may_have_died:
            self.pipeline.flush()
        self._begun_at = now

    def begin_statement(self, silence_limit: float) -> None:
        """Prepares for statements that commit by themselves."""
        self.watch.limit, self._begun_at = silence_limit, time.monotonic()

    @property
    def may_have_died(self) -> bool:
        """A server that closes an idle connection leaves something to read."""
        return self.pipeline.has_input

    def run(self, script: str, silence_limit: float | None) -> None:
        """Runs a quick script. `silence_limit` is for the statements that follow it."""
        self.watch.limit = min(silence_limit or self._silence_limit, self._silence_limit)
        self.driver.execute(script, prepare=False)
        self.watch.limit = silence_limit

    def begin_as_user(self, idle_limit: float | None) -> str:
        """SQL that begins a transaction with the isolation and the timeouts that the connection came with."""
        settings = self._user_settings
        if idle_limit is not None and settings[_IDLE_TIMEOUT] == "'0'":  # A frozen worker must not keep locks for ever.
            settings = settings | {_IDLE_TIMEOUT: f"{min(idle_limit * 1000, _LARGEST_SETTING):.0f}"}
        return f"BEGIN ISOLATION LEVEL {self._user_isolation};{to_sql(settings)}"
