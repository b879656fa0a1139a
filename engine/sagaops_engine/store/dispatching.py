"""Stores a dispatched command, already leased to its caller, with no answer to wait for."""

from collections.abc import Callable

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import Instance, InstanceProgress
from sagaops_engine.decisions.rows import Row
from sagaops_engine.store import deliveries
from sagaops_engine.store.batches import Insert, Lookup, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import INSTANCE_COLUMNS, OPEN_ROW_COLUMNS, to_instance, to_row
from sagaops_engine.store.schema import instances, ledger

_KEY = ("correlation_id", "saga")
_COLUMNS = (*_KEY, "kind", "worker", "lease_token", "running_key", "version", "progress", "context")


class _DispatchStatements:
    def __init__(self, database: Database) -> None:
        now = database.dialect.now
        its = "correlation_id = :id AND saga = :command AND settled_at IS NULL"
        has_row = f"EXISTS (SELECT 1 FROM {database.table(ledger)} WHERE {its})"
        self.insert = Insert(database, instances, _COLUMNS, len(_KEY), {"created_at": now, "active_at": now}, has_row)
        self.instance = Lookup(database, instances, _KEY, INSTANCE_COLUMNS)
        self.row = Lookup(database, ledger, (*_KEY, "key"), OPEN_ROW_COLUMNS)


def send_leased(
    database: Database, connection: Connection, row: Row, kind: str, worker: str, lease_token: int
) -> Callable[[], Instance | None]:
    """The function gives the instance as stored, with its row. It gives None if the key had been used.

    A second caller with the same key waits at the row's unique key until the first has committed, and stores nothing.
    """
    statements, key, now = database.cached(_DispatchStatements), (row.correlation_id, row.saga), database.given_time()
    deliveries.send_quietly(database, connection, row, now)
    values = (*key, kind, worker, lease_token, row.key, 1, to_json(InstanceProgress()), "{}")
    statements.insert.send(connection, [values], now, lambda _: None, id=row.correlation_id, command=row.saga)
    wait_for_instance = statements.instance.send(connection, [key])
    wait_for_row = statements.row.send(connection, [(*key, row.key)])

    def stored() -> Instance | None:
        instance = next(map(to_instance, wait_for_instance()), None)
        if instance is None or instance.lease_token != lease_token:
            return None
        instance.attach(to_row(wait_for_row()[0]))
        return instance

    return stored
