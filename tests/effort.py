"""Fills a ledger quickly, and measures the work that its database does, with no clock."""

from contextlib import contextmanager

from sqlalchemy import text

from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.store.statement import Statement

_STEPS_AT_ONCE = 20
_ROWS_READ = text(
    "SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(oid)), 0) FROM pg_class WHERE relname LIKE 'sagaops%'"
)


class Meter:
    """Counts twenties of SQLite's steps, or the rows and index entries that PostgreSQL reads."""

    def __init__(self, database):
        self._effort, self._is_sqlite = 0, bool(database.address.path)
        self._transaction, database._transaction = database._transaction, self._metered

    def effort_of(self, call):
        before = self._effort
        call()
        return self._effort - before

    @contextmanager
    def _metered(self, *arguments, **options):
        with self._transaction(*arguments, **options) as connection:
            driver = connection.connection.driver_connection
            if self._is_sqlite:
                driver.set_progress_handler(self._step, _STEPS_AT_ONCE)
                yield connection
            else:
                # The counters are those of one transaction, and leave out parallel workers.
                driver.execute("BEGIN; SET LOCAL max_parallel_workers_per_gather = 0", prepare=False)
                before = connection.scalar(_ROWS_READ)
                yield connection
                self._effort += int(connection.scalar(_ROWS_READ) - before)

    def _step(self):
        self._effort += 1


def record_statements(monkeypatch, database):
    """A list that gets the SQL of each of the engine's own statements on that database, from now on."""
    recorded, name = [], "send" if database.dialect.has_row_locks else "__call__"
    execute = getattr(Statement, name)

    def recording(statement, connection, *rest):
        recorded.extend([statement.sql] if connection.engine is database.engine else [])
        return execute(statement, connection, *rest)

    monkeypatch.setattr(Statement, name, recording)
    return recorded


def clone(app, key, numbers):
    with app.database.write(for_user_code=True) as connection:
        clone_on(connection, key, numbers)


def clone_on(connection, key, numbers):
    """Copies an instance and its rows, under the ids `<key>-<number>`. The ledger may be of any format."""
    series = f"SELECT {numbers.start} AS n UNION ALL SELECT n + 1 FROM series WHERE n + 1 < {numbers.stop}"
    for table in (instances.name, ledger.name):
        names = connection.execute(text(f"SELECT * FROM {table} LIMIT 0")).keys()
        columns = ", ".join(name for name in names if name not in ("id", "correlation_id"))
        copying = (
            f"INSERT INTO {table} (correlation_id, {columns}) WITH RECURSIVE series AS ({series}) "
            f"SELECT correlation_id || '-' || n, {columns} FROM series CROSS JOIN {table} "
            "WHERE correlation_id = :key ORDER BY n, id"
        )
        connection.execute(text(copying), {"key": key})


def analyze(app):
    """PostgreSQL's statistics then stay as they are until the next call."""
    with app.database.write(for_user_code=True) as connection:
        for table in () if app.database.address.path else (instances, ledger):
            connection.execute(text(f"ALTER TABLE {table.name} SET (autovacuum_enabled = off)"))
        connection.execute(text("ANALYZE"))
