"""A statement of the engine's hot path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from sagaops_engine.store.database import Database
from sagaops_engine.store.dialects import OnRows


class Answer(NamedTuple):
    rows: Sequence[Any]
    rowcount: int
    """This and `lastrowid` are known only where the dialect does not return inserted rows."""
    lastrowid: int


class Statement:
    """SQL with `:named` parameters, compiled once. Their values are text, whole numbers, booleans or None.

    On the ledger's own connections it goes straight to the driver, which halves the cost of a small transaction.
    A caller's connection may have any driver, so there it goes through SQLAlchemy.
    """

    def __init__(self, database: Database, sql: str, *, has_rows: bool = False) -> None:
        self._engine, self._dialect = database.engine, database.dialect
        self._clause, self._has_rows = text(sql), has_rows
        compiled = self._clause.compile(dialect=database.dialect.positional_style)
        self.sql, self._order = compiled.string, compiled.positiontup or ()

    def __call__(self, connection: Connection, parameters: dict[str, Any]) -> Answer:
        """Runs it now, after any statements that were sent before it."""
        cursor: Any
        if connection.engine is not self._engine:
            cursor = connection.execute(self._clause, parameters)
        elif pipeline := self._dialect.pipeline(connection):
            rows: list[Any] = []
            self.send(connection, parameters, rows.extend)
            pipeline.flush()
            return Answer(rows, 0, 0)
        else:
            driver: Any = connection.connection.driver_connection
            cursor = driver.execute(self.sql, [parameters[name] for name in self._order])
        if self._has_rows:
            return Answer(cursor.fetchall(), 0, 0)
        return Answer((), cursor.rowcount, 0 if self._dialect.returns_inserted_rows else cursor.lastrowid)

    def send(self, connection: Connection, parameters: dict[str, Any], on_rows: OnRows | None = None) -> None:
        """Runs it at no cost in round trips: it travels with the next statement that is waited for, or the commit.

        That one raises its errors, and `on_rows` has been called when that one returns.
        """
        if connection.engine is self._engine and (pipeline := self._dialect.pipeline(connection)):
            pipeline.add(self.sql, [parameters[name] for name in self._order], on_rows)
            return
        rows = self(connection, parameters).rows
        if on_rows:
            on_rows(rows)
