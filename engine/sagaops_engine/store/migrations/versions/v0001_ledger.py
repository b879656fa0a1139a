"""The first format. It imports nothing from `schema`, which describes only the latest."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0001"
down_revision = None

Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def upgrade(op: Operations, schema: str | None) -> None:
    def table(name: str, key: str, *parts: Any, **options: Any) -> None:
        op.create_table(f"sagaops_{name}", *parts, sa.PrimaryKeyConstraint(*key.split()), schema=schema, **options)

    def index(table: str, name: str, columns: str, where: str | None = None, unique: bool = False) -> None:
        partial: dict[str, Any] = {"postgresql_where": sa.text(where), "sqlite_where": sa.text(where)} if where else {}
        name, table = f"sagaops_{table}_{name}", f"sagaops_{table}"
        op.create_index(name, table, columns.split(), unique=unique, schema=schema, **partial)

    table(
        "ledger",
        "id",
        *_required(Serial, "id"),
        *_required(sa.BigInteger, "recorded_at"),
        *_optional(sa.BigInteger, "due_at stalls_at settled_at cause_id"),
        *_required(sa.Integer, "attempts depth"),
        *_optional(sa.Integer, "sequence"),
        *_required(Name, "saga correlation_id key kind name status"),
        *_optional(Name, "reason attention failure root source target"),
        *_optional(sa.Text, "passed_by worker fingerprint detail error payload"),
        sa.UniqueConstraint("correlation_id", "saga", "key", name="sagaops_ledger_key"),
        sqlite_autoincrement=True,
    )
    index("ledger", "due", "saga due_at id", "due_at IS NOT NULL")
    index("ledger", "open", "correlation_id saga", "settled_at IS NULL")
    index("ledger", "failure", "failure id", "failure IS NOT NULL")
    index("ledger", "stalled", "id", "stalls_at IS NOT NULL")
    index("ledger", "attention", "attention id", "attention IS NOT NULL")
    index("ledger", "reason", "status id", "reason IS NOT NULL")
    index("ledger", "commands", "id", "kind = 'command'")
    index("ledger", "cause", "cause_id", "cause_id IS NOT NULL")
    index("ledger", "root", "root due_at", "root IS NOT NULL")

    table(
        "instances",
        "id",
        *_required(Serial, "id"),
        *_required(sa.BigInteger, "created_at active_at"),
        *_optional(sa.BigInteger, "entered_at finished_at stalls_at deadline lease pruned_at"),
        *_required(sa.Integer, "version"),
        *_required(Name, "saga correlation_id kind"),
        *_optional(Name, "state trouble worker running_key"),
        *_optional(sa.Text, "reason"),
        *_required(sa.Text, "progress context"),
        sa.UniqueConstraint("correlation_id", "saga", name="sagaops_instances_key"),
        sqlite_autoincrement=True,
    )
    index("instances", "state", "saga state id", "pruned_at IS NULL")
    index("instances", "trouble", "trouble id saga state", "trouble IS NOT NULL")
    index("instances", "stalled", "id stalls_at", "stalls_at IS NOT NULL")
    index("instances", "finished", "finished_at id", "finished_at IS NOT NULL AND pruned_at IS NULL")
    index("instances", "processes", "saga id", "finished_at IS NULL AND kind = 'process_manager'")

    table(
        "workers",
        "id",
        *_required(Name, "id"),
        *_required(sa.BigInteger, "started_at seen_at lease"),
        *_required(sa.Integer, "concurrency"),
        *_required(sa.Text, "fingerprints"),
    )
    table(
        "definitions",
        "name fingerprint",
        *_required(Name, "name fingerprint"),
        *_required(sa.BigInteger, "loaded_at retention"),
        *_required(sa.Text, "outline"),
    )
    table(
        "pauses",
        "id",
        *_required(Serial, "id"),
        *_required(Name, "saga"),
        *_required(sa.BigInteger, "since"),
        *_optional(sa.BigInteger, "until"),
    )
    index("pauses", "open", "saga", "until IS NULL", unique=True)
    table(
        "tallies",
        "kind saga label shard",
        *_required(Name, "kind saga label"),
        *_required(sa.Integer, "shard"),
        *_required(sa.BigInteger, "total"),
    )

    table(
        "operations",
        "id",
        *_required(Serial, "id"),
        *_required(sa.BigInteger, "at"),
        *_required(sa.Text, "actor target"),
        *_required(Name, "action"),
        *_optional(sa.Text, "reason"),
        sqlite_autoincrement=True,
    )
    table(
        "operation_items",
        "id",
        *_required(Serial, "id"),
        *_required(sa.BigInteger, "operation_id at"),
        *_required(Name, "saga correlation_id"),
        *_optional(sa.BigInteger, "row_id"),
        *_optional(sa.Text, "refusal"),
    )
    index("operation_items", "operation", "operation_id id")
    index("operation_items", "instance", "saga correlation_id")

    if op.get_bind().dialect.name == "postgresql":
        # By default a vacuum waits for a fifth of the table to be dead, and claims would wade through those entries.
        vacuum = "autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000"
        prefix = f'"{schema}".' if schema else ""
        for name in ("ledger", "instances"):
            op.execute(f"ALTER TABLE {prefix}sagaops_{name} SET ({vacuum}, fillfactor = 85)")
