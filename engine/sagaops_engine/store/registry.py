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
from sagaops_engine.values import documents
from sagaops_engine.values.times import Micros


@dataclass(frozen=True)
class Registration:
    id: str
    lease: Micros
    concurrency: int
    fingerprints: Mapping[str, str]


def register(database: Database, connection: Connection, worker: Registration, now: Micros) -> None:
    """Adds the worker, or renews its leases."""
    statement = database.dialect.upsert(workers).values(
        id=worker.id,
        started_at=now,
        seen_at=now,
        lease=worker.lease,
        concurrency=worker.concurrency,
        fingerprints=to_json(dict(worker.fingerprints)),
    )
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_={"seen_at": now}))


def deregister(connection: Connection, worker: str) -> None:
    connection.execute(delete(workers).where(workers.c.id == worker))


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
