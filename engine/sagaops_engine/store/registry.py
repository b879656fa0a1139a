"""The workers that are alive.

A lease lasts as long as its worker's row, so one heartbeat renews them all and one delete revokes them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, select, update

from sagaops_engine.decisions.rows import Status
from sagaops_engine.store.batches import to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import instances, ledger, workers
from sagaops_engine.store.statement import Statement
from sagaops_engine.values import documents
from sagaops_engine.values.times import Micros


@dataclass(frozen=True)
class Registration:
    id: str
    lease: Micros
    concurrency: int
    fingerprints: Mapping[str, str]


class _RegistryStatements:
    def __init__(self, database: Database) -> None:
        table = database.table(workers)
        self.register = Statement(
            database,
            f"INSERT INTO {table} (id, started_at, seen_at, lease, concurrency, fingerprints) "
            f"VALUES (:id, {database.dialect.now}, {database.dialect.now}, :lease, :concurrency, :fingerprints) "
            "ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at",
        )
        self.leave = Statement(database, f"DELETE FROM {table} WHERE id = :id")


def register(database: Database, connection: Connection, worker: Registration, now: Micros | None) -> None:
    """Adds the worker, or renews its leases."""
    values = {"id": worker.id, "lease": worker.lease, "concurrency": worker.concurrency, "now": now}
    database.cached(_RegistryStatements).register.send(connection, values | {"fingerprints": _stored(worker)})


def _stored(worker: Registration) -> str:
    return to_json(dict(worker.fingerprints))


def deregister(database: Database, connection: Connection, worker: str) -> None:
    database.cached(_RegistryStatements).leave.send(connection, {"id": worker})


def count_alike(connection: Connection, worker: Registration) -> int:
    """How many other workers run the same definitions, and so compete for the same work."""
    is_alike = (workers.c.fingerprints == _stored(worker), workers.c.concurrency > 0, workers.c.id != worker.id)
    return connection.execute(select(func.count()).where(*is_alike)).scalar_one()


def last_seen(connection: Connection) -> Sequence[tuple[str, Micros, Micros]]:
    """Each worker's id, last heartbeat and lease."""
    return connection.execute(select(workers.c.id, workers.c.seen_at, workers.c.lease)).all()


def revoke(connection: Connection, worker: str, seen_at: Micros) -> bool:
    """Frees a worker's instances, unless it has been seen again."""
    silent = select(workers.c.id).where(workers.c.id == worker, workers.c.seen_at == seen_at)
    unlocked = silent.with_for_update(skip_locked=True).scalar_subquery()
    return bool(connection.execute(delete(workers).where(workers.c.id == unlocked)).rowcount)


def release(connection: Connection, lease_token: int, ids: Sequence[int]) -> None:
    """Gives back instances whose rows were never started."""
    held = update(instances).where(instances.c.id.in_(ids), instances.c.lease_token == lease_token)
    connection.execute(held.values(worker=None, lease_token=None, running_key=None, version=instances.c.version + 1))


def count_doubts(database: Database) -> int:
    in_doubt = select(func.count()).where(ledger.c.failure.is_not(None), ledger.c.status == Status.IN_DOUBT)
    with database.autocommit() as connection:
        return connection.execute(in_doubt).scalar_one()


def versions_in_use(connection: Connection) -> set[tuple[str, str]]:
    """The name and fingerprint of each definition that a worker runs."""
    stored = connection.execute(select(workers.c.fingerprints)).scalars()
    return {version for fingerprints in stored for version in documents.decode(fingerprints).items()}
