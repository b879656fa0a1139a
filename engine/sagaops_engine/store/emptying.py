"""Empties a ledger, for a framework that flushes its whole database."""

from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import metadata


def delete_everything(database: Database) -> None:
    """The tables and their format stay."""
    with database.write(for_user_code=True) as connection:  # The engine's own time limits are too short for this.
        for table in reversed(metadata.sorted_tables):
            connection.exec_driver_sql(f"DELETE FROM {database.table(table)}")
