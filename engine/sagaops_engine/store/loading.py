"""Locks instances and reads them with their open rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from sqlalchemy import Connection

from sagaops_engine.decisions.debts import restore
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.shelves import clear_shelves
from sagaops_engine.store.batches import Lookup, Query, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import INSTANCE_COLUMNS, OPEN_ROW_COLUMNS, to_instance, to_rows
from sagaops_engine.store.schema import PRIMARY, instances, ledger
from sagaops_engine.store.unloaded import LedgerUnloaded

InstanceKey: TypeAlias = tuple[str, str]
"""Saga and correlation id."""

_KEY = ("saga", "correlation_id")
_CROWDED = 100


class _LoadStatements:
    def __init__(self, database: Database) -> None:
        lock, skip = database.dialect.for_update, database.dialect.skip_locked
        self.ids = Lookup(database, instances, _KEY, ("id", *_KEY))
        self.unlocked = Lookup(database, instances, ["id"], INSTANCE_COLUMNS)
        self.locked = Lookup(database, instances, ["id"], INSTANCE_COLUMNS, tail=lock)
        self.free = Lookup(database, instances, ["id"], INSTANCE_COLUMNS, tail=skip)
        # One walk along the index, since a commit's ids mostly lie close together.
        is_wanted = database.dialect.among("id", database.dialect.listed_ids)
        source = f"{database.table(instances)} {database.dialect.through(instances, PRIMARY)}"
        leases = f"SELECT id, lease_token, version FROM {source} WHERE {is_wanted} ORDER BY id {lock}"
        self.leases = Query(database, leases, ("id", "lease_token", "version"))
        self.open_rows = Lookup(database, ledger, _KEY, OPEN_ROW_COLUMNS, also="t.settled_at IS NULL", index="open")
        off_shelf = "t.settled_at IS NULL AND t.shelf IS NULL"
        self.rows_off_shelf = Lookup(database, ledger, _KEY, OPEN_ROW_COLUMNS, also=off_shelf, index="open")
        newest = (
            f"SELECT due_at FROM {database.table(ledger)} {database.dialect.through(ledger, 'open')} "
            "WHERE correlation_id = r.correlation_id AND saga = r.saga AND settled_at IS NULL AND shelf IS NULL "
            f"ORDER BY correlation_id DESC, saga DESC, shelf DESC, id DESC LIMIT {_CROWDED}"
        )
        is_crowded = f"(SELECT count(due_at) FROM ({newest}) AS newest) = {_CROWDED}"
        crowded = f"SELECT * FROM {batch_of(database, ledger, _KEY)} WHERE {is_crowded}"
        self.crowded = Query(database, crowded, _KEY, by_index_order=True)


def find_crowded(database: Database, connection: Connection, keys: Sequence[InstanceKey]) -> list[InstanceKey]:
    """Those for which a great many rows have come, and are still due."""
    return [(saga, each) for saga, each in database.cached(_LoadStatements).crowded(connection, keys)]


def _in_lock_order(ids: Iterable[int]) -> list[tuple[int]]:
    return [(each,) for each in sorted(ids)]


def find_ids(database: Database, connection: Connection, keys: Sequence[InstanceKey]) -> dict[InstanceKey, int]:
    found = database.cached(_LoadStatements).ids(connection, keys)
    return {(saga, correlation_id): instance_id for instance_id, saga, correlation_id in found}


def send_for_leases(
    database: Database, connection: Connection, ids: Sequence[int]
) -> Callable[[], dict[int, tuple[int | None, int]]]:
    """Locks the instances, in order of id. The function waits for the lease token and version of each, by id."""
    wait = database.cached(_LoadStatements).leases.send(connection, ids)
    return lambda: {instance_id: (token, version) for instance_id, token, version in wait()}


def read_open_rows(
    database: Database, connection: Connection, keys: Sequence[InstanceKey], *, shelved_too: bool = False
) -> list[Row]:
    """The instances' open rows, in the order recorded."""
    statements = database.cached(_LoadStatements)
    query = statements.open_rows if shelved_too else statements.rows_off_shelf
    return to_rows(query(connection, keys))


def load(
    database: Database,
    connection: Connection,
    ids: Iterable[int],
    new: Sequence[Instance] = (),
    *,
    lock: bool = True,
    wait: bool = True,
    whole: bool = True,
) -> list[Instance]:
    """The stored instances and the `new` ones, with their open rows. Without `wait`, a locked one is left out.

    A worker does not need them `whole`: it reads shelved events and old debts when it comes to them.
    """
    statements = database.cached(_LoadStatements)
    query = (statements.locked if wait else statements.free) if lock else statements.unlocked
    batch = _in_lock_order(ids)
    loaded = [*(map(to_instance, query(connection, batch)) if batch else ()), *new]
    by_key = {(instance.saga, instance.correlation_id): instance for instance in loaded}
    if by_key:
        for row in read_open_rows(database, connection, list(by_key), shelved_too=whole):
            by_key[row.saga, row.correlation_id].attach(row)
    for instance in loaded if whole else ():
        if instance.progress.shelves:
            clear_shelves(instance)
        restore_debts(database, connection, instance)
    return loaded


def restore_debts(database: Database, connection: Connection, instance: Instance) -> None:
    """Completes its list of debts, if that was stored short."""
    if instance.progress.omitted_debts:
        restore(instance.progress, LedgerUnloaded(database, connection).committed_debts(instance))
