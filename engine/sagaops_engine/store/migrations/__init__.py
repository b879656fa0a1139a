"""Builds and upgrades the tables. Alembic is imported only to upgrade.

A revision is a module in `versions/` with a four-digit `revision` and a function `upgrade(op, schema)`.
"""

from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlalchemy.schema import CreateSchema

from sagaops_engine.errors import SchemaError
from sagaops_engine.store.dialects import Dialect

HEAD = "0002"
VERSION_TABLE = "sagaops_version"


def revision(connection: Connection, dialect: Dialect) -> str | None:
    """The ledger's format, or None if there are no tables. Raises SchemaError if it is newer than this code."""
    if not dialect.find_ledger(connection, VERSION_TABLE):
        return None
    found: str | None = connection.execute(text(f"SELECT version_num FROM {dialect.table(VERSION_TABLE)}")).scalar()
    if found is not None and found > HEAD:
        raise SchemaError(
            f"A newer sagaops has upgraded the ledger at {dialect.address} to format {found}, and this one reads "
            f"up to {HEAD}. Upgrade sagaops, and start this process again."
        )
    return found


def upgrade(connection: Connection, dialect: Dialect) -> bool:
    """Runs the revisions that the ledger lacks, if any. The caller's transaction must keep other upgrades out."""
    current = revision(connection, dialect)
    if current == HEAD:
        return False
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    if dialect.schema and not inspect(connection).has_schema(dialect.schema):
        connection.execute(CreateSchema(dialect.schema))
    scripts = ScriptDirectory(str(Path(__file__).parent))
    options = {"version_table": VERSION_TABLE, "version_table_schema": dialect.schema}
    context = MigrationContext.configure(connection, opts=options)
    for script in reversed(list(scripts.iterate_revisions(HEAD, current))):
        script.module.upgrade(Operations(context), dialect.schema)
    context.stamp(scripts, HEAD)
    return True
