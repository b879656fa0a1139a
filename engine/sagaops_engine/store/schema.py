"""The tables. `decisions.rows` and `decisions.instances` say what the columns mean.

JSON is stored as text, which keeps every digit and the order of keys. Times are microseconds since the epoch.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, UniqueConstraint, text

PREFIX = "sagaops_"
metadata = MetaData()

# Byte order is faster than a locale's, serves prefix searches, and is what SQLite uses.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(PREFIX + name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *parts, **options)


ledger = _table(
    "ledger",
    Column("id", Serial, primary_key=True),
    Column("recorded_at", BigInteger, nullable=False),
    Column("due_at", BigInteger),
    Column("stalls_at", BigInteger),
    Column("settled_at", BigInteger),
    Column("cause_id", BigInteger),
    Column("attempts", Integer, nullable=False),
    Column("depth", Integer, nullable=False),
    Column("sequence", Integer),
    Column("saga", Name, nullable=False),
    Column("correlation_id", Name, nullable=False),
    Column("key", Name, nullable=False),
    Column("kind", Name, nullable=False),
    Column("name", Name, nullable=False),
    Column("status", Name, nullable=False),
    Column("reason", Name),
    Column("attention", Name),
    Column("failure", Name),
    Column("passed_by", Text),
    Column("root", Name),
    Column("source", Name),
    Column("target", Name),
    Column("worker", Text),
    Column("fingerprint", Text),
    Column("detail", Text),
    Column("error", Text),
    Column("payload", Text),
    UniqueConstraint("correlation_id", "saga", "key", name=PREFIX + "ledger_key"),
    _partial("ledger_due", "saga", "due_at", "id", where="due_at IS NOT NULL"),
    _partial("ledger_open", "correlation_id", "saga", where="settled_at IS NULL"),
    _partial("ledger_failure", "failure", "id", where="failure IS NOT NULL"),
    _partial("ledger_stalled", "id", where="stalls_at IS NOT NULL"),
    _partial("ledger_attention", "attention", "id", where="attention IS NOT NULL"),
    _partial("ledger_reason", "status", "id", where="reason IS NOT NULL"),
    _partial("ledger_commands", "id", where="kind = 'command'"),
    _partial("ledger_cause", "cause_id", where="cause_id IS NOT NULL"),
    _partial("ledger_root", "root", "due_at", where="root IS NOT NULL"),
    sqlite_autoincrement=True,
)

instances = _table(
    "instances",
    Column("id", Serial, primary_key=True),
    Column("created_at", BigInteger, nullable=False),
    Column("active_at", BigInteger, nullable=False),
    Column("entered_at", BigInteger),
    Column("finished_at", BigInteger),
    Column("stalls_at", BigInteger),
    Column("deadline", BigInteger),
    Column("lease", BigInteger),
    Column("pruned_at", BigInteger),
    Column("version", Integer, nullable=False),
    Column("saga", Name, nullable=False),
    Column("correlation_id", Name, nullable=False),
    Column("kind", Name, nullable=False),
    Column("state", Name),
    Column("trouble", Name),
    Column("worker", Name),
    Column("running_key", Name),
    Column("reason", Text),
    Column("progress", Text, nullable=False),
    Column("context", Text, nullable=False),
    UniqueConstraint("correlation_id", "saga", name=PREFIX + "instances_key"),
    # Partial, so that no planner can prefer it to the key for finding one instance. Queries must repeat the condition.
    _partial("instances_state", "saga", "state", "id", where="pruned_at IS NULL"),
    _partial("instances_trouble", "trouble", "id", "saga", "state", where="trouble IS NOT NULL"),
    _partial("instances_stalled", "id", "stalls_at", where="stalls_at IS NOT NULL"),
    _partial("instances_finished", "finished_at", "id", where="finished_at IS NOT NULL AND pruned_at IS NULL"),
    sqlite_autoincrement=True,
)

workers = _table(
    "workers",
    Column("id", Name, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("lease", BigInteger, nullable=False),
    Column("concurrency", Integer, nullable=False),  # 0 for a caller of `dispatch`, which takes no other work
    Column("fingerprints", Text, nullable=False),  # JSON: the name and fingerprint of each definition that it runs
)

definitions = _table(
    "definitions",
    Column("name", Name, primary_key=True),
    Column("fingerprint", Name, primary_key=True),
    Column("loaded_at", BigInteger, nullable=False),
    Column("outline", Text, nullable=False),
)

pauses = _table(
    "pauses",
    Column("id", Serial, primary_key=True),
    Column("saga", Name, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger),
    _partial("pauses_open", "saga", where="until IS NULL", unique=True),
)

tallies = _table(
    "tallies",
    Column("kind", Name, primary_key=True),
    Column("saga", Name, primary_key=True),
    Column("label", Name, primary_key=True),
    Column("shard", Integer, primary_key=True),
    Column("total", BigInteger, nullable=False),
)

operations = _table(
    "operations",
    Column("id", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Name, nullable=False),
    Column("reason", Text),
    Column("target", Text, nullable=False),
    sqlite_autoincrement=True,
)

operation_items = _table(
    "operation_items",
    Column("id", Serial, primary_key=True),
    Column("operation_id", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("saga", Name, nullable=False),
    Column("correlation_id", Name, nullable=False),
    Column("row_id", BigInteger),
    Column("refusal", Text),
    Index(PREFIX + "operation_items_operation", "operation_id", "id"),
    Index(PREFIX + "operation_items_instance", "saga", "correlation_id"),
)
