"""The temporary ledgers of a harness: a SQLite file, or a schema on a PostgreSQL server."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import URL

from sagaops_engine.errors import ConfigurationError
from sagaops_engine.store.address import Address
from sagaops_engine.store.database import Database

_TABLES = """
    SELECT c.oid::regclass::text, string_agg(quote_ident(a.attname), ', ')
    FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid
    WHERE c.relnamespace = %s::regnamespace AND c.relkind = 'r'
      AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
    GROUP BY c.oid
"""
_SEQUENCES = """
    SELECT format('SELECT setval(%%L, %%s, %%L)', format('%%I.%%I', schemaname, sequencename),
                  coalesce(last_value, start_value), last_value IS NOT NULL)
    FROM pg_sequences WHERE schemaname = %s
"""


class TemporaryFile:
    """A SQLite ledger in a temporary folder."""

    schema = None

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="sagaops-")
        self._file = Path(self._folder.name) / "ledger.db"
        self.url = f"sqlite:///{self._file}"
        self.address: Path | URL = self._file

    def close(self) -> None:
        self._folder.cleanup()

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        """Gives a function that takes every table back to this moment."""
        with closing(sqlite3.connect(self._file)) as ledger, closing(sqlite3.connect(":memory:")) as copy:
            ledger.backup(copy)
            yield lambda: copy.backup(ledger)


class TemporarySchema:
    """A ledger in a new schema. That comes first in the search path of `url`, so a test's own tables go there too."""

    def __init__(self, database: str | URL) -> None:
        given = Address.parse(database)
        if given.path or given.engine:
            raise ConfigurationError("A harness's database is a PostgreSQL URL. Leave it out to test on SQLite.")
        self.schema = f"sagaops_test_{uuid4().hex[:12]}"
        self._database = Database(given)
        with self._connect() as connection:
            (search_path,) = connection.execute("SHOW search_path").fetchone()
            connection.execute(f"CREATE SCHEMA {self.schema}")
        escaped = search_path.replace("\\", "\\\\").replace(" ", "\\ ")
        options = [*given.url.normalized_query.get("options", ()), f"-csearch_path={self.schema},{escaped}".rstrip(",")]
        self.address = given.url.update_query_dict({"options": " ".join(options)})
        # libpq does not read a plus sign as a space.
        self.url = self.address.set(drivername="postgresql").render_as_string(hide_password=False).replace("+", "%20")

    def close(self) -> None:
        with self._connect() as connection:
            connection.execute(f"DROP SCHEMA {self.schema} CASCADE")

    @contextmanager
    def saved(self) -> Iterator[Callable[[], None]]:
        """Gives a function that takes the schema's tables and sequences back to this moment."""
        with self._connect() as connection:
            deletes, inserts = [], []
            for number, (table, columns) in enumerate(connection.execute(_TABLES, [self.schema]).fetchall()):
                connection.execute(f"CREATE TEMPORARY TABLE saved_{number} AS SELECT {columns} FROM ONLY {table}")
                deletes.append(f"DELETE FROM ONLY {table}")
                inserts.append(f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE TABLE saved_{number}")
            resets = [statement for (statement,) in connection.execute(_SEQUENCES, [self.schema])]
            script = ";".join([_as_one_statement(deletes), _as_one_statement(inserts), *resets])
            yield lambda: connection.execute(script, prepare=False)

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        """A psycopg connection in autocommit mode."""
        with self._database.translating_errors(check_format=False), closing(self._database):
            pooled = self._database.engine.raw_connection()
            with closing(pooled):
                driver: Any = pooled.driver_connection
                driver.execute("SET lock_timeout TO 5000")  # The engine's own is too short for DROP SCHEMA.
                yield driver


def _as_one_statement(statements: list[str]) -> str:
    """Foreign keys are checked at the end of a statement, so the tables need no order."""
    return f"WITH {', '.join(f'part_{number} AS ({sql})' for number, sql in enumerate(statements))} SELECT"
