"""Reads the rows that follow from one `dispatch`."""

from sqlalchemy import Connection, select

from sagaops_engine.decisions.rows import Row
from sagaops_engine.store.records import ROW_COLUMNS, to_row
from sagaops_engine.store.schema import ledger

_rows = select(*(ledger.c[name] for name in ROW_COLUMNS))


def rows_of(connection: Connection, cascade_id: str) -> list[Row]:
    """Oldest first, so the dispatched command's own row leads."""
    return sorted(
        map(to_row, connection.execute(_rows.where(ledger.c.cascade_id == cascade_id))), key=lambda row: row.id or 0
    )
