"""Aliases: other ids by which events can name an instance.

The commit that binds an alias and the worker that parks an event for it both lock the alias's record first, which
they create if need be. Whichever comes second sees what the first did, so no event is left waiting for a bound alias.

An alias can change hands. `alias_deliveries` remembers where each event went, so that a redelivery goes there too.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, delete

from sagaops_engine.decisions.aliases import (
    UNCLAIMED_AFTER,
    address_to,
    as_unrouted,
    awaited_alias,
    delivery_digest,
    holder_for,
    key_prefix,
)
from sagaops_engine.decisions.environment import AliasHolder, AliasKey
from sagaops_engine.decisions.erasure import ERASED
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import UNADDRESSED, Kind, Row
from sagaops_engine.store.batches import Lookup, Query, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import KEY_HAS_PREFIX, replace_unaddressed
from sagaops_engine.store.queues import with_queues
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, to_row, to_rows
from sagaops_engine.store.schema import QUEUE, alias_deliveries, aliases, instances, ledger, service_calls, services
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros

_KEY = ("saga", "name", "value")
_EXPIRY_BATCH = 200


class _AliasStatements:
    def __init__(self, database: Database) -> None:
        dialect, table = database.dialect, database.table
        columns = (*_KEY, "correlation_id", "run", "is_secret")
        # With no id it only locks the record, and leaves any holder as it is.
        self.upsert = Statement(
            database,
            f"INSERT INTO {table(aliases)} AS t ({', '.join(columns)}) "
            f"SELECT * FROM {batch_of(database, aliases, columns)} WHERE true ON CONFLICT (value, saga, name) "
            "DO UPDATE SET correlation_id = COALESCE(excluded.correlation_id, t.correlation_id), "
            "run = COALESCE(excluded.run, t.run), is_secret = COALESCE(NULLIF(excluded.is_secret, 0), t.is_secret)",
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
        is_unclaimed = "t.correlation_id = '' AND t.settled_at IS NULL AND t.due_at IS NULL AND t.recorded_at <= :until"
        unclaimed = f"FROM {table(ledger)} AS t {dialect.through(ledger, 'open')} WHERE {is_unclaimed}"
        self.sagas_with_unclaimed = Query(database, f"SELECT DISTINCT t.saga AS saga {unclaimed}", ["saga"])
        self.unclaimed = Query(
            database,
            f"SELECT {', '.join(whole_row)} {unclaimed} AND t.saga = :saga LIMIT {_EXPIRY_BATCH} {dialect.skip_locked}",
            OPEN_ROW_COLUMNS,
        )
        # Since when a saga has had work that is due, failing, in a service's queue, or calling a service.
        first_due = (
            f"SELECT CASE WHEN kind IN ('{Kind.TIMER}', '{Kind.SCHEDULED}') THEN due_at ELSE recorded_at END AS since "
            f"FROM {table(ledger)} {dialect.through(ledger, 'queue')} "
            f"WHERE saga = r.saga AND {QUEUE} = r.queue AND due_at <= :now ORDER BY due_at LIMIT 1000"
        )
        this_saga = "SELECT CAST(:saga AS text) AS saga, CAST(NULL AS text) AS signature"
        self.held_up_since = Query(
            database,
            f"{with_queues(database, this_saga)} "
            f"SELECT (SELECT min(since) FROM ({first_due}) AS due) AS since FROM queues AS r "
            f"UNION ALL SELECT min(created_at) FROM {table(instances)} {dialect.through(instances, 'failure_status')} "
            "WHERE failure_status IS NOT NULL AND saga || '' = :saga "
            f"UNION ALL SELECT (SELECT t.recorded_at FROM {table(ledger)} AS t {dialect.through(ledger, 'service')} "
            "WHERE t.service = s.name AND t.saga >= :saga AND t.saga <= :saga ORDER BY t.saga, t.id LIMIT 1) "
            f"FROM {table(services)} AS s "
            f"UNION ALL SELECT (SELECT t.recorded_at FROM {table(ledger)} AS t "
            f"WHERE t.id = c.row_id AND t.saga || '' = :saga) FROM {table(service_calls)} AS c",
            ["since"],
        )

        its_id = (
            f"SELECT i.id FROM {table(instances)} AS i WHERE i.correlation_id = r.correlation_id AND i.saga = r.saga"
        )
        delivered = batch_of(database, aliases, ("digest", "saga", "correlation_id", "run"))
        self.add_deliveries = Statement(
            database,
            f"INSERT INTO {table(alias_deliveries)} (digest, instance_id, run) "
            f"SELECT r.digest, ({its_id}), r.run FROM {delivered} WHERE EXISTS ({its_id}) ON CONFLICT DO NOTHING",
        )
        recipient = f"(SELECT i.correlation_id FROM {table(instances)} AS i WHERE i.id = t.instance_id) AS recipient"
        batch = batch_of(database, alias_deliveries, ["digest"])
        self.add_erased_deliveries = Statement(
            database,
            f"INSERT INTO {table(alias_deliveries)} (digest, instance_id, run) "
            f"SELECT r.digest, 0, 0 FROM {batch} WHERE true ON CONFLICT DO NOTHING",
        )
        picked = ["t.digest AS digest", recipient, "t.run AS run"]
        deliveries = dialect.for_each(batch, f"{table(alias_deliveries)} AS t", picked, "t.digest = r.digest")
        self.deliveries = Query(database, deliveries, ("digest", "recipient", "run"))


def lock(database: Database, connection: Connection, keys: Collection[AliasKey]) -> dict[AliasKey, AliasHolder]:
    """Locks the aliases in one order, whether or not they exist. Returns the holders of those that are bound."""
    if not keys:
        return {}
    database.cached(_AliasStatements).upsert(
        connection, {"rows": to_json([(*key, None, None, None) for key in sorted(set(keys))])}
    )
    return _holders(database, connection, keys)


def _holders(database: Database, connection: Connection, keys: Collection[AliasKey]) -> dict[AliasKey, AliasHolder]:
    found = database.cached(_AliasStatements).holders(connection, list(set(keys)))
    return {
        (saga, name, value): AliasHolder(by, run, bool(is_open), bool(is_secret))
        for saga, name, value, by, run, is_secret, is_open in found
    }


def address_if_bound(database: Database, connection: Connection, rows: Sequence[Row]) -> None:
    """For a publisher. It takes no lock, because a row that it leaves unaddressed is due, and a worker looks again."""
    awaited = {row: key for row in rows if row.detail.alias and (key := awaited_alias(row))}
    if not awaited:
        return
    statements, digests = database.cached(_AliasStatements), {row: delivery_digest(row) for row in awaited}
    wait_for_deliveries = statements.deliveries.send(connection, [(each,) for each in digests.values() if each])
    # An event that was skipped while it waited keeps its unaddressed key, and a redelivery must clash with that.
    wait_for_keys = statements.stored.send(connection, [(UNADDRESSED, row.saga, row.key) for row in awaited])
    holders = _holders(database, connection, awaited.values())
    # Only `erase` deletes a saga's instance, and from then on the ledger refuses rows for the placeholder too.
    first_recipients = {each: AliasHolder(by or ERASED, run, is_open=False) for each, by, run in wait_for_deliveries()}
    taken = {(saga, key) for saga, key in wait_for_keys()}
    for row, key in awaited.items():
        if (row.saga, row.key) not in taken and (holder := first_recipients.get(digests[row]) or holders.get(key)):
            address_to(row, holder._replace(is_secret=key in holders and holders[key].is_secret))


def remember_recipients(database: Database, connection: Connection, rows: Sequence[Row]) -> None:
    """For rows that are about to be stored. Those that were not addressed by an alias are passed over."""
    deliveries = [
        (digest, row.saga, row.correlation_id, row.detail.alias.run)
        for row in rows
        if row.detail.alias and row.correlation_id and (digest := delivery_digest(row))
    ]
    if deliveries:
        database.cached(_AliasStatements).add_deliveries.send(connection, {"rows": to_json(sorted(deliveries))})


def remember_as_erased(database: Database, connection: Connection, rows: Sequence[Row]) -> None:
    """For erased events that no instance had. Their alias may have a new holder, which must not get a redelivery."""
    if digests := sorted({(digest,) for row in rows if (digest := delivery_digest(row))}):
        database.cached(_AliasStatements).add_erased_deliveries.send(connection, {"rows": to_json(digests)})


def bind(database: Database, connection: Connection, batch: Sequence[Instance], now: Micros) -> None:
    """Stores the aliases that the instances have bound, which are locked, and delivers the events that waited."""
    bound = {
        (each.saga, *alias): holder_for(each, is_secret=alias in each.changes.secret_aliases)
        for each in batch
        for alias in each.changes.aliases
    }
    statements = database.cached(_AliasStatements)
    records = [(*key, by.correlation_id, by.run, int(by.is_secret)) for key, by in bound.items()]
    statements.upsert(connection, {"rows": to_json(records)})
    prefixes = [(UNADDRESSED, saga, key_prefix(name, value)) for saga, name, value in bound]
    rows = to_rows(statements.waiting(connection, prefixes))
    addressed = [address_to(row, bound[key]) for row in rows if (key := awaited_alias(row))]
    remember_recipients(database, connection, addressed)
    replace_unaddressed(database, connection, addressed, now)


def give_up_unclaimed(database: Database) -> None:
    """Makes unrouted the events that have waited too long for their alias. It writes only if there are any.

    Work that was held up before an event's week ended may yet bind the alias, so the event waits for that work.
    """
    statements, cutoffs = database.cached(_AliasStatements), {}
    with database.autocommit() as connection:
        now = database.now(connection)
        for (saga,) in statements.sagas_with_unclaimed(connection, until=now - UNCLAIMED_AFTER):
            held_up = [since for (since,) in statements.held_up_since(connection, saga=saga, now=now) if since]
            until = min([now, *held_up]) - UNCLAIMED_AFTER
            if statements.unclaimed(connection, saga=saga, until=until):
                cutoffs[saga] = until
    for saga, until in cutoffs.items():
        count = _EXPIRY_BATCH
        while count == _EXPIRY_BATCH:
            with database.write() as connection:
                rows = map(to_row, statements.unclaimed(connection, saga=saga, until=until))
                unrouted = [as_unrouted(row) for row in rows]
                replace_unaddressed(database, connection, unrouted, now)
            count = len(unrouted)


def delete_unbound(connection: Connection) -> None:
    """Such a record matters only while a transaction has it locked."""
    connection.execute(delete(aliases).where(aliases.c.correlation_id.is_(None)))
