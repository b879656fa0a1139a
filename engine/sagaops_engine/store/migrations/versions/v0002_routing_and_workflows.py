"""The second format. It imports nothing from `schema`, which describes only the latest."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0002"
down_revision = "0001"

Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade(op: Operations, schema: str | None) -> None:
    prefix = f'"{schema}".sagaops_' if schema else "sagaops_"

    def add(table: str, kind: Any, names: str) -> None:
        for name in names.split():
            op.add_column(f"sagaops_{table}", sa.Column(name, kind), schema=schema)

    def index(table: str, name: str, columns: str, where: str | None = None, unique: bool = False) -> None:
        partial: dict[str, Any] = {"postgresql_where": sa.text(where), "sqlite_where": sa.text(where)} if where else {}
        name, table = f"sagaops_{table}_{name}", f"sagaops_{table}"
        op.create_index(name, table, columns.split(), unique=unique, schema=schema, **partial)

    # Every statement with which 0.1.0 publishes, claims or commits names one of these two columns. So a process that
    # is still running stops with an error, before it can route by its own code alone or drop what it cannot read.
    op.drop_index("sagaops_ledger_root", schema=schema)
    op.execute(f"ALTER TABLE {prefix}ledger RENAME COLUMN root TO cascade_id")
    op.execute(f"ALTER TABLE {prefix}ledger RENAME COLUMN passed_by TO passed_over_by")
    index("ledger", "cascade", "cascade_id due_at", "cascade_id IS NOT NULL")

    add("workers", sa.Text, "running")
