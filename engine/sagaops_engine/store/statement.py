"""A statement of the engine's hot path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from sagaops_engine.store.database import Database


class Answer(NamedTuple):
    rows: Sequence[Any]
    rowcount: int
    lastrowid: int


class Statement:
    """SQL with `:named` parameters, compiled once.

    On the ledger's own connections it goes straight to the driver, which halves the cost of a small transaction.
    A caller's connection may have any driver, so there it goes through SQLAlchemy.
    """

    def __init__(self, database: Database, sql: str, *, has_rows: bool = False) -> None:
        self._engine, self._clause, self._has_rows = database.engine, text(sql), has_rows
        self._has_lastrowid = not database.dialect.returns_inserted_rows
        compiled = self._clause.compile(database.engine)
        self.sql, self._order = compiled.string, compiled.positiontup

    def __call__(self, connection: Connection, parameters: dict[str, Any]) -> Answer:
        cursor: Any
        if connection.engine is self._engine:
            driver: Any = connection.connection.driver_connection
            cursor = driver.execute(self.sql, [parameters[name] for name in self._order] if self._order else parameters)
        else:
            cursor = connection.execute(self._clause, parameters)
        if self._has_rows:
            return Answer(cursor.fetchall(), 0, 0)
        return Answer((), cursor.rowcount, cursor.lastrowid if self._has_lastrowid else 0)
