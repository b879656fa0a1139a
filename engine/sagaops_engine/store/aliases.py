"""Aliases: other ids by which events can name an instance.

The commit that binds an alias and the worker that parks an event for it both lock the alias's record first, which
they create if need be. Whichever comes second sees what the first did, so no event is left waiting for a bound alias.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, delete

from sagaops_engine.decisions.aliases import (
    UNCLAIMED_AFTER,
    address_to,
    as_unrouted,
    awaited_alias,
    holder_for,
    key_prefix,
)
from sagaops_engine.decisions.environment import AliasHolder, AliasKey
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import UNADDRESSED, Row
from sagaops_engine.store.batches import Lookup, Query, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import KEY_HAS_PREFIX, replace_unaddressed
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, to_row
from sagaops_engine.store.schema import aliases, instances, ledger
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros

_KEY = ("saga", "name", "value")
_EXPIRY_BATCH = 200


class _AliasStatements:
    def __init__(self, database: Database) -> None:
        dialect, table = database.dialect, database.table
        columns = (*_KEY, "correlation_id", "run")
        # With no id it only locks the record, and leaves any holder as it is.
        self.upsert = Statement(
            database,
            f"INSERT INTO {table(aliases)} AS t ({', '.join(columns)}) "
            f"SELECT * FROM {batch_of(database, aliases, columns)} WHERE true ON CONFLICT (value, saga, name) "
            "DO UPDATE SET correlation_id = COALESCE(excluded.correlation_id, t.correlation_id), "
            "run = COALESCE(excluded.run, t.run)",
        )
        its = "i.correlation_id = t.correlation_id AND i.saga = t.saga"
        is_open = f"(SELECT count(*) FROM {table(instances)} AS i WHERE {its} AND i.finished_at IS NULL) AS is_open"
        is_bound = "t.value = r.value AND t.saga = r.saga AND t.name = r.name AND t.correlation_id || '' IS NOT NULL"
        picked = [*(f"t.{name} AS {name}" for name in columns), is_open]
        holders = dialect.for_each(batch_of(database, aliases, _KEY), f"{table(aliases)} AS t", picked, is_bound)
        self.holders = Query(database, holders, (*columns, "is_open"))

        whole_row = [f"t.{name} AS {name}" for name in OPEN_ROW_COLUMNS]
        batch = batch_of(database, ledger, ("correlation_id", "saga", "key"))
        # A row that another transaction has locked is one that a worker is looking at. It will find the alias bound.
        is_waiting = f"{KEY_HAS_PREFIX} AND COALESCE(t.settled_at, 0) = 0"
        waiting = dialect.for_each(batch, f"{table(ledger)} AS t", whole_row, is_waiting, dialect.skip_locked)
        self.waiting = Query(database, waiting, OPEN_ROW_COLUMNS)
        self.stored = Lookup(database, ledger, ("correlation_id", "saga", "key"), ("saga", "key"))
        self.unclaimed = Query(
            database,
            f"SELECT {', '.join(whole_row)} FROM {table(ledger)} AS t {dialect.through(ledger, 'open')} "
            "WHERE t.correlation_id = '' AND t.settled_at IS NULL AND t.due_at IS NULL AND t.recorded_at <= :until "
            f"LIMIT {_EXPIRY_BATCH} {dialect.skip_locked}",
            OPEN_ROW_COLUMNS,
        )


def lock(database: Database, connection: Connection, keys: Collection[AliasKey]) -> dict[AliasKey, AliasHolder]:
    """Locks the aliases in one order, whether or not they exist. Returns the holders of those that are bound."""
    if not keys:
        return {}
    database.cached(_AliasStatements).upsert(
        connection, {"rows": to_json([(*key, None, None) for key in sorted(set(keys))])}
    )
    return _holders(database, connection, keys)


def _holders(database: Database, connection: Connection, keys: Collection[AliasKey]) -> dict[AliasKey, AliasHolder]:
    found = database.cached(_AliasStatements).holders(connection, list(set(keys)))
    return {(saga, name, value): AliasHolder(by, run, bool(is_open)) for saga, name, value, by, run, is_open in found}


def address_if_bound(database: Database, connection: Connection, rows: Sequence[Row]) -> None:
    """For a publisher. It takes no lock, because a row that it leaves unaddressed is due, and a worker looks again."""
    if awaited := {row: key for row in rows if row.detail.alias and (key := awaited_alias(row))}:
        holders = _holders(database, connection, awaited.values())
        if not (bound := [row for row, key in awaited.items() if key in holders]):
            return
        # An event that was skipped while it waited keeps its unaddressed key, and a redelivery must clash with that.
        found = database.cached(_AliasStatements).stored(connection, [(UNADDRESSED, r.saga, r.key) for r in bound])
        taken = {(saga, key) for saga, key in found}
        for row in bound:
            if (row.saga, row.key) not in taken:
                address_to(row, holders[awaited[row]])


def bind(database: Database, connection: Connection, batch: Sequence[Instance], now: Micros) -> None:
    """Stores the aliases that the instances have bound, which are locked, and delivers the events that waited."""
    bound = {(each.saga, *alias): holder_for(each) for each in batch for alias in each.changes.aliases}
    statements = database.cached(_AliasStatements)
    statements.upsert(connection, {"rows": to_json([(*key, by.correlation_id, by.run) for key, by in bound.items()])})
    prefixes = [(UNADDRESSED, saga, key_prefix(name, value)) for saga, name, value in bound]
    rows = sorted(map(to_row, statements.waiting(connection, prefixes)), key=lambda row: row.id or 0)
    addressed = [address_to(row, bound[key]) for row in rows if (key := awaited_alias(row))]
    replace_unaddressed(database, connection, addressed, now)


def give_up_unclaimed(database: Database) -> None:
    """Makes unrouted the events that have waited too long for their alias. It writes only if there are any."""
    statements = database.cached(_AliasStatements)
    while True:
        with database.autocommit() as connection:
            now = database.now(connection)
            if not statements.unclaimed(connection, until=now - UNCLAIMED_AFTER):
                return
        with database.write() as connection:
            rows = map(to_row, statements.unclaimed(connection, until=now - UNCLAIMED_AFTER))
            replace_unaddressed(database, connection, [as_unrouted(row) for row in rows], now)


def delete_unbound(connection: Connection) -> None:
    """Such a record matters only while a transaction has it locked."""
    connection.execute(delete(aliases).where(aliases.c.correlation_id.is_(None)))
