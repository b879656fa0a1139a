"""The second format. It imports nothing from `schema`, which describes only the latest."""

import json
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

    # Every statement with which 0.1.0 publishes, claims or commits names one of these columns. So a process that
    # is still running stops with an error, before it can route by its own code alone or drop what it cannot read.
    op.drop_index("sagaops_ledger_root", schema=schema)
    op.execute(f"ALTER TABLE {prefix}ledger RENAME COLUMN root TO cascade_id")
    op.execute(f"ALTER TABLE {prefix}ledger RENAME COLUMN passed_by TO passed_over_by")
    op.execute(f"ALTER TABLE {prefix}instances RENAME COLUMN lease TO lease_token")
    op.drop_index("sagaops_instances_trouble", schema=schema)
    op.execute(f"ALTER TABLE {prefix}instances RENAME COLUMN trouble TO failure_status")
    op.drop_index("sagaops_instances_state", schema=schema)
    add("instances", Name, "indexed_state")
    add("instances", sa.BigInteger, "indexed_active_at")
    _fill_indexed_columns(op, prefix)
    index("instances", "state", "saga indexed_state id", "pruned_at IS NULL")
    index("instances", "failure_status", "failure_status id saga indexed_state", "failure_status IS NOT NULL")
    index("ledger", "cascade", "cascade_id due_at id", "cascade_id IS NOT NULL")
    op.drop_index("sagaops_ledger_due", schema=schema)
    op.execute(
        f"CREATE INDEX sagaops_ledger_queue ON {prefix}ledger "
        "(saga, (name || COALESCE('\x1f' || substr(passed_over_by, 1, 400), '')), due_at, id) WHERE due_at IS NOT NULL"
    )
    op.drop_index("sagaops_ledger_cause", schema=schema)
    index("ledger", "cause", "cause_id", "cause_id IS NOT NULL AND kind <> 'entry'")

    add("workers", sa.Text, "running")

    add("ledger", Name, "event_id")
    add("ledger", sa.Text, "digest")
    add("definitions", sa.BigInteger, "created_at unused_since retired_at")
    key = sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)
    op.create_table("sagaops_routing", key, sa.Column("stamp", sa.Text, nullable=False), schema=schema)
    _retire_earlier_versions(op, prefix)
    _recover_event_ids(op, prefix)
    index("ledger", "unaddressed", "saga id", "correlation_id = '' AND settled_at IS NULL AND stalls_at IS NULL")
    has_identity = (
        "event_id IS NOT NULL AND kind = 'event' AND correlation_id <> '' AND COALESCE(reason, '') <> 'conflict'"
    )
    index("ledger", "identity", "correlation_id saga name event_id", has_identity, unique=True)
    index("ledger", "undos", "id", "kind = 'compensation' AND name LIKE '%::%'")

    add("ledger", Name, "shelf")
    op.drop_index("sagaops_ledger_open", schema=schema)
    index("ledger", "open", "correlation_id saga shelf id", "settled_at IS NULL")

    add("ledger", Name, "service")
    index("ledger", "service", "service saga id", "service IS NOT NULL")
    state = sa.Column("state", sa.Text, nullable=False)
    op.create_table("sagaops_services", sa.Column("name", Name, primary_key=True), state, schema=schema)
    op.create_table(
        "sagaops_service_calls",
        sa.Column("service", Name, primary_key=True),
        *(sa.Column(name, sa.BigInteger, primary_key=True) for name in ("row_id", "lease_token")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("instance_id", "started_at")),
        sa.Column("report", sa.Text),
        schema=schema,
    )

    index("instances", "deadline", "deadline id", "deadline IS NOT NULL")
    index("instances", "idle", "indexed_active_at id", "finished_at IS NULL AND kind IN ('saga', 'process_manager')")

    add("instances", sa.BigInteger, "root_id")
    alias_key = [sa.Column(name, Name, primary_key=True) for name in ("value", "saga", "name")]
    holder = (sa.Column("correlation_id", Name), sa.Column("run", sa.Integer), sa.Column("is_secret", sa.Integer))
    op.create_table("sagaops_aliases", *alias_key, *holder, schema=schema)
    index("aliases", "holder", "correlation_id saga")
    op.create_table(
        "sagaops_alias_deliveries",
        sa.Column("digest", Name, primary_key=True),
        sa.Column("instance_id", sa.BigInteger, nullable=False),
        sa.Column("run", sa.Integer, nullable=False),
        schema=schema,
    )
    op.create_table(
        "sagaops_children",
        sa.Column("parent_id", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Integer, primary_key=True) for name in ("run", "position")),
        *(sa.Column(name, Name, nullable=False) for name in ("saga", "correlation_id")),
        schema=schema,
    )

    add("operations", Name, "unfinished")
    add("operations", sa.Text, "unmasked_reason")
    index("operations", "unfinished", "unfinished", "unfinished IS NOT NULL")

    op.create_table("sagaops_secret_words", sa.Column("word", Name, primary_key=True), schema=schema)
    group: list[Any] = [sa.Column("failure", Name, primary_key=True), sa.Column("until", sa.BigInteger, nullable=False)]
    op.create_table("sagaops_mutes", *group, schema=schema)
    link: list[Any] = [
        sa.Column("failure", Name, primary_key=True),
        sa.Column("operation_id", sa.BigInteger, primary_key=True),
    ]
    op.create_table("sagaops_group_operations", *link, schema=schema)
    erasure: list[Any] = [
        sa.Column("digest", Name, primary_key=True),
        sa.Column("erased_at", sa.BigInteger),
    ]
    op.create_table("sagaops_erasures", *erasure, schema=schema)

    if op.get_bind().dialect.name == "postgresql":
        _stop_deduplication(op, prefix)
        # A record's next version needs no index entries only if it fits on the same page.
        op.execute(f"ALTER TABLE {prefix}instances SET (fillfactor = 45)")


def _fill_indexed_columns(op: Operations, prefix: str) -> None:
    state = "COALESCE(state, '')"
    if op.get_bind().dialect.name == "postgresql":  # Writing the table anew is quicker, and leaves no dead versions.
        op.execute(
            f'ALTER TABLE {prefix}instances ALTER indexed_state TYPE text COLLATE "C" USING {state}, '
            "ALTER indexed_active_at TYPE bigint USING active_at"
        )
    else:
        op.execute(f"UPDATE {prefix}instances SET indexed_state = {state}, indexed_active_at = active_at")


def _stop_deduplication(op: Operations, prefix: str) -> None:
    """In these indexes, equal entries are mostly versions of one row, which soon die. Merging them is wasted work."""
    busiest = "ledger_pkey ledger_key ledger_queue ledger_open ledger_cause ledger_identity"
    for name in f"{busiest} instances_pkey instances_key instances_state instances_idle instances_finished".split():
        op.execute(f"ALTER INDEX IF EXISTS {prefix}{name} SET (deduplicate_items = off)")


def _retire_earlier_versions(op: Operations, prefix: str) -> None:
    newest = f"SELECT max(other.loaded_at) FROM {prefix}definitions AS other WHERE other.name = this.name"
    retired_at = f"CASE WHEN loaded_at < ({newest}) THEN loaded_at END"
    op.execute(f"UPDATE {prefix}definitions AS this SET created_at = loaded_at, retired_at = {retired_at}")


def _recover_event_ids(op: Operations, prefix: str) -> None:
    """Format 0001 kept an event_id only in the key of a repeating step's event, and as the id of a reaction."""
    connection = op.get_bind()
    in_key = "kind = 'event' AND correlation_id <> '' AND substr(key, 1, length(name) + 1) = name || :separator"
    statement = f"UPDATE {prefix}ledger SET event_id = substr(key, length(name) + 2) WHERE {in_key}"
    connection.execute(sa.text(statement), {"separator": "\x1f"})
    outlines = map(json.loads, connection.execute(sa.text(f"SELECT outline FROM {prefix}definitions")).scalars())
    if policies := sorted({outline["name"] for outline in outlines if outline["kind"] == "policy"}):
        from_outside = "saga IN :policies AND cause_id IS NULL AND COALESCE(reason, '') <> 'conflict'"
        update = sa.text(f"UPDATE {prefix}ledger SET event_id = correlation_id WHERE {from_outside}")
        connection.execute(update.bindparams(sa.bindparam("policies", policies, expanding=True)))
