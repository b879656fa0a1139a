"""The tables. `decisions.rows` and `decisions.instances` say what the columns mean.

JSON is stored as text, which keeps every digit and the order of keys. Times are microseconds since the epoch.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text, UniqueConstraint

PREFIX = "sagaops_"
metadata = MetaData()

# Byte order is faster than a locale's, serves prefix searches, and is what SQLite uses.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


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
    Column("passed_over_by", Text),
    Column("cascade_id", Name),
    Column("source", Name),
    Column("target", Name),
    Column("worker", Text),
    Column("fingerprint", Text),
    Column("detail", Text),
    Column("error", Text),
    Column("payload", Text),
    Column("event_id", Name),
    Column("digest", Text),
    Column("shelf", Name),  # See `decisions.shelves`.
    Column("service", Name),
    UniqueConstraint("correlation_id", "saga", "key", name=PREFIX + "ledger_key"),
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
    Column("lease_token", BigInteger),
    Column("pruned_at", BigInteger),
    Column("version", Integer, nullable=False),
    Column("saga", Name, nullable=False),
    Column("correlation_id", Name, nullable=False),
    Column("kind", Name, nullable=False),
    Column("state", Name),
    Column("failure_status", Name),
    Column("worker", Name),
    Column("running_key", Name),
    Column("reason", Text),
    Column("progress", Text, nullable=False),
    Column("context", Text, nullable=False),
    Column("root_id", BigInteger),
    Column("indexed_state", Name),  # See `store.moving`.
    Column("indexed_active_at", BigInteger),
    UniqueConstraint("correlation_id", "saga", name=PREFIX + "instances_key"),
    sqlite_autoincrement=True,
)

aliases = _table(
    "aliases",
    Column("value", Name, primary_key=True),
    Column("saga", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("correlation_id", Name),  # Null until an instance binds it.
    Column("run", Integer),
    Column("is_secret", Integer),  # 1 if the value is the copy of a secret.
)

alias_deliveries = _table(
    "alias_deliveries",
    Column("digest", Name, primary_key=True),  # See `decisions.aliases.delivery_digest`.
    Column("instance_id", BigInteger, nullable=False),
    Column("run", Integer, nullable=False),
)

children = _table(
    "children",
    Column("parent_id", BigInteger, primary_key=True),
    Column("run", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("saga", Name, nullable=False),
    Column("correlation_id", Name, nullable=False),
)

workers = _table(
    "workers",
    Column("id", Name, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("lease", BigInteger, nullable=False),
    Column("concurrency", Integer, nullable=False),  # 0 for a caller of `dispatch`, which takes no other work
    Column("fingerprints", Text, nullable=False),  # JSON: the name and fingerprint of each definition that it runs
    Column("running", Text),  # JSON: the tries that were under way at its last heartbeat
)

definitions = _table(
    "definitions",
    Column("name", Name, primary_key=True),
    Column("fingerprint", Name, primary_key=True),
    Column("loaded_at", BigInteger, nullable=False),
    Column("retention", BigInteger, nullable=False),  # So that no other app, and no operator, prunes it sooner.
    Column("outline", Text, nullable=False),
    Column("created_at", BigInteger),
    Column("unused_since", BigInteger),  # Since when workers have run only other versions.
    Column("retired_at", BigInteger),  # From then on, no event is routed by it.
)

routing = _table(
    "routing",
    Column("id", Integer, primary_key=True, autoincrement=False),  # It has one row.
    Column("stamp", Text, nullable=False),
)

pauses = _table(
    "pauses",
    Column("id", Serial, primary_key=True),
    Column("saga", Name, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger),
)

services = _table(
    "services",
    Column("name", Name, primary_key=True),
    Column("state", Text, nullable=False),  # JSON: see `decisions.services.state`
)

service_calls = _table(
    "service_calls",
    Column("service", Name, primary_key=True),
    Column("row_id", BigInteger, primary_key=True),
    Column("lease_token", BigInteger, primary_key=True),
    Column("instance_id", BigInteger, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("report", Text),  # JSON, from the commit that ends the call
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
    Column("unfinished", Name),  # For `extend --by` on a set: a digest of the command, until a run of it has ended.
    Column("unmasked_reason", Text),  # As typed, if it was for a set and quoted a secret that `reason` has masked.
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
)

secret_words = _table("secret_words", Column("word", Name, primary_key=True))

mutes = _table(
    "mutes",
    Column("failure", Name, primary_key=True),
    Column("until", BigInteger, nullable=False),
)

group_operations = _table(
    "group_operations",
    Column("failure", Name, primary_key=True),
    Column("operation_id", BigInteger, primary_key=True),
)

erasures = _table(
    "erasures",
    Column("digest", Name, primary_key=True),  # See `decisions.erasure`.
    Column("erased_at", BigInteger),  # Null while it is only announced. See `store.erasures`.
)

IS_UNADDRESSED = "correlation_id = '' AND settled_at IS NULL AND stalls_at IS NULL"
_HAS_IDENTITY = (
    "event_id IS NOT NULL AND kind = 'event' AND correlation_id <> '' AND COALESCE(reason, '') <> 'conflict'"
)

IS_UNFINISHED_WORKFLOW = "finished_at IS NULL AND kind IN ('saga', 'process_manager')"
IS_UNDO = "kind = 'compensation' AND name LIKE '%::%'"
"""`Row.is_undo`, as SQL."""

QUEUE = "(name || COALESCE('\x1f' || substr(passed_over_by, 1, 400), ''))"
"""Which of its saga's queues a row is in. It is cut short so that it fits in an index entry."""
IS_NO_ENTRY = "kind <> 'entry'"
HAS_ENTRY_KEY = "(key > '\x1fentry\x1f' AND key < '\x1fentry ')"
"""Entry steps are left out of the index `cause`. Their cause is in their own instance, where their keys are a range."""

# Table, name, columns and condition. A query can use a partial index only if it implies the condition.
# They are plain data because a partial `Index` imports both dialects, which would slow every command's start.
INDEXES = (
    (ledger, "queue", ("saga", QUEUE, "due_at", "id"), "due_at IS NOT NULL"),
    (ledger, "open", "correlation_id saga shelf id", "settled_at IS NULL"),
    (ledger, "service", "service saga id", "service IS NOT NULL"),
    (ledger, "failure", "failure id", "failure IS NOT NULL"),
    (ledger, "stalled", "id", "stalls_at IS NOT NULL"),
    (ledger, "attention", "attention id", "attention IS NOT NULL"),
    (ledger, "reason", "status id", "reason IS NOT NULL"),
    (ledger, "commands", "id", "kind = 'command'"),
    (ledger, "undos", "id", IS_UNDO),
    (ledger, "cause", "cause_id", f"cause_id IS NOT NULL AND {IS_NO_ENTRY}"),
    (ledger, "cascade", "cascade_id due_at id", "cascade_id IS NOT NULL"),
    (ledger, "unaddressed", "saga id", IS_UNADDRESSED),
    # No query reads it. It refuses a redelivery whose key is new, because its step has begun or ceased to repeat.
    (ledger, "identity", "correlation_id saga name event_id", _HAS_IDENTITY),
    # Partial so that no planner can prefer it to the key for finding one instance.
    (instances, "state", "saga indexed_state id", "pruned_at IS NULL"),
    (instances, "failure_status", "failure_status id saga indexed_state", "failure_status IS NOT NULL"),
    (instances, "stalled", "id stalls_at", "stalls_at IS NOT NULL"),
    (instances, "deadline", "deadline id", "deadline IS NOT NULL"),
    (instances, "finished", "finished_at id", "finished_at IS NOT NULL AND pruned_at IS NULL"),
    (instances, "idle", "indexed_active_at id", IS_UNFINISHED_WORKFLOW),
    # A saga's state says whether it has finished. A process manager's does not.
    (instances, "processes", "saga id", "finished_at IS NULL AND kind = 'process_manager'"),
    (aliases, "holder", "correlation_id saga", None),
    (pauses, "open", "saga", "until IS NULL"),
    (operations, "unfinished", "unfinished", "unfinished IS NOT NULL"),
    (operation_items, "operation", "operation_id id", None),
    (operation_items, "instance", "saga correlation_id", None),
)
UNIQUE_INDEXES = ((pauses, "open"), (ledger, "identity"))
PRIMARY = "primary"
"""Stands for the primary key among the names of a table's indexes."""


def index_columns(table: Table, name: str) -> Sequence[str]:
    columns = next(each[2] for each in INDEXES if each[:2] == (table, name))
    return columns.split() if isinstance(columns, str) else columns
