"""Fills a ledger quickly, and measures the work that its database does, with no clock."""

from contextlib import contextmanager

from sqlalchemy import text

from sagaops_engine.store.address import Address
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import instances, ledger

_STEPS_AT_ONCE = 20
_ROWS_READ = text("SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'sagaops%'")


class MeteredDatabase(Database):
    """`effort` counts twenties of SQLite's steps, or the rows and index entries that PostgreSQL reads."""

    def __init__(self, url, clock=None):
        super().__init__(Address.parse(url, None), clock=clock)
        self.effort = 0

    def effort_of(self, call):
        before = self.effort
        call()
        return self.effort - before

    def read(self, **options):
        return self._metered(super().read(**options))

    def write(self, **options):
        return self._metered(super().write(**options))

    @contextmanager
    def _metered(self, transaction):
        with transaction as connection:
            if self.address.path:
                connection.connection.driver_connection.set_progress_handler(self._step, _STEPS_AT_ONCE)
                yield connection
            else:
                connection.execute(text("SET LOCAL max_parallel_workers_per_gather = 0"))  # They count apart.
                before = connection.scalar(_ROWS_READ)
                yield connection
                self.effort += int(connection.scalar(_ROWS_READ) - before)

    def _step(self):
        self.effort += 1


def clone(app, key, numbers):
    """Copies an instance and its rows, under the ids `<key>-<number>`."""
    series = f"SELECT {numbers.start} AS n UNION ALL SELECT n + 1 FROM series WHERE n + 1 < {numbers.stop}"
    with app.database.write(for_user_code=True) as connection:
        for table in (instances, ledger):
            columns = ", ".join(name for name in table.c.keys() if name not in ("id", "correlation_id"))  # noqa: SIM118
            copying = (
                f"INSERT INTO {table.name} (correlation_id, {columns}) WITH RECURSIVE series AS ({series}) "
                f"SELECT correlation_id || '-' || n, {columns} FROM series CROSS JOIN {table.name} "
                "WHERE correlation_id = :key ORDER BY n, id"
            )
            connection.execute(text(copying), {"key": key})


def analyze(app):
    with app.database.write(for_user_code=True) as connection:
        connection.execute(text("ANALYZE"))
