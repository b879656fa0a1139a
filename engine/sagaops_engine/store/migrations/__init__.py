"""Builds and upgrades the tables. Alembic is imported only to upgrade.

A revision is a module in `versions/` with a four-digit `revision` and a function `upgrade(op, schema)`.
"""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table
from sqlalchemy.schema import CreateSchema

from sagaops_engine.errors import SchemaError
from sagaops_engine.store.address import Address

HEAD = "0002"
VERSION_TABLE = "sagaops_version"


def revision(connection: Connection, address: Address) -> str | None:
    """None if there are no tables. Raises SchemaError if they are newer than this code."""
    if not _has_version_table(connection, address.schema):
        return None
    versions = table(VERSION_TABLE, column("version_num"), schema=address.schema)
    found: str | None = connection.execute(select(versions.c.version_num)).scalar()
    if found is not None and found > HEAD:
        raise SchemaError(
            f"The ledger at {address} has format {found}, and this sagaops reads up to {HEAD}. Upgrade sagaops."
        )
    return found


def _has_version_table(connection: Connection, schema: str | None) -> bool:
    # Plain SQL, as reflection would take longer than the rest of an operator's command.
    if connection.dialect.name == "sqlite":
        query = f"SELECT 1 FROM sqlite_master WHERE name = '{VERSION_TABLE}'"
    else:
        # Not to_regclass, whose cache can miss a table that was made while this transaction waited for its lock.
        place = f"nspname = '{schema}'" if schema else "nspname = ANY(current_schemas(false))"
        tables = "pg_catalog.pg_class JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace"
        query = f"SELECT 1 FROM {tables} WHERE relname = '{VERSION_TABLE}' AND {place}"
    return connection.exec_driver_sql(query).scalar() is not None


def upgrade(connection: Connection, address: Address) -> bool:
    """The caller's transaction must keep other upgrades out."""
    current = revision(connection, address)
    if current == HEAD:
        return False
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    if address.schema and not inspect(connection).has_schema(address.schema):
        connection.execute(CreateSchema(address.schema))
    scripts = ScriptDirectory(str(Path(__file__).parent))
    options = {"version_table": VERSION_TABLE, "version_table_schema": address.schema}
    context = MigrationContext.configure(connection, opts=options)
    for script in reversed(list(scripts.iterate_revisions(HEAD, current))):
        script.module.upgrade(Operations(context), address.schema)
    context.stamp(scripts, HEAD)
    return True
