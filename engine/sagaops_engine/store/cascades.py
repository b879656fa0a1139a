"""Reads the rows that follow from one `dispatch`."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection

from sagaops_engine.decisions.rows import Row
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import ROW_COLUMNS, to_rows
from sagaops_engine.store.schema import ledger
from sagaops_engine.store.statement import Statement


def _statement(database: Database) -> Statement:
    columns = ", ".join(f"t.{name}" for name in ROW_COLUMNS)
    return Statement(
        database, f"SELECT {columns} FROM {database.table(ledger)} AS t WHERE t.cascade_id = :cascade", has_rows=True
    )


def send_for_rows(database: Database, connection: Connection, cascade_id: str) -> Callable[[], list[Row]]:
    """The function waits for them. They are oldest first, so the dispatched command's own row leads."""
    answers: list[Sequence[Any]] = []
    database.cached(_statement).send(connection, {"cascade": cascade_id}, answers.append)

    def wait() -> list[Row]:
        if not answers:
            database.dialect.flush(connection)
        return to_rows(answers[0])

    return wait
