"""Reads the rows that follow from one `dispatch`."""

from collections.abc import Callable
from itertools import dropwhile

from sqlalchemy import Connection

from sagaops_engine.decisions.rows import Row
from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import ROW_COLUMNS, to_rows
from sagaops_engine.store.schema import ledger


def _query(database: Database) -> Query:
    rows = f"SELECT {', '.join(ROW_COLUMNS)} FROM {database.table(ledger)} WHERE cascade_id = :cascade"
    return Query(database, rows, ROW_COLUMNS)


def send_for_rows(database: Database, connection: Connection, cascade_id: str) -> Callable[[], list[Row]]:
    """The function waits for them. They are oldest first, from the dispatched command's own row on."""
    wait = database.cached(_query).send(connection, cascade=cascade_id)
    # Older rows follow from an earlier call with this key, which has been pruned.
    return lambda: [*dropwhile(lambda row: row.idempotency_key != cascade_id, to_rows(wait()))]
