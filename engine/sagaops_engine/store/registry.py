"""The workers that are alive, and the definitions that apps have stored.

A lease lasts as long as its worker's row, so one heartbeat renews them all and one delete revokes them all.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, update

from sagaops_engine.decisions.rows import Status
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.batches import to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import definitions, instances, ledger, workers
from sagaops_engine.values.times import Micros


@dataclass(frozen=True)
class Registration:
    id: str
    lease: Micros
    concurrency: int
    fingerprints: Mapping[str, str]


def _upsert(connection: Connection, table: Table) -> Any:
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert  # type: ignore[assignment]
    return insert(table)


def register(connection: Connection, worker: Registration, now: Micros) -> None:
    """Adds the worker, or renews its leases."""
    statement = _upsert(connection, workers).values(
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


def release(connection: Connection, lease: int, ids: Sequence[int]) -> None:
    """Gives back instances whose rows were never started."""
    held = update(instances).where(instances.c.id.in_(ids), instances.c.lease == lease)
    connection.execute(held.values(worker=None, lease=None, running_key=None, version=instances.c.version + 1))


def count_doubts(database: Database) -> int:
    in_doubt = select(func.count()).where(ledger.c.failure.is_not(None), ledger.c.status == Status.IN_DOUBT)
    with database.glance() as connection:
        return connection.execute(in_doubt).scalar_one()


def store_outlines(database: Database, outlines: Iterable[Outline], *, as_current: bool) -> None:
    """Operators see each name's most recently loaded outline. One that is known moves up only `as_current`."""
    rows: list[dict[str, Any]] = [
        {"name": outline.name, "fingerprint": outline.fingerprint, "outline": outline.to_json()}
        for outline in sorted(outlines, key=lambda outline: outline.name)
    ]
    if not rows:
        return
    with database.write() as connection:
        key = ["name", "fingerprint"]
        latest = connection.execute(select(definitions.c.loaded_at).order_by(definitions.c.loaded_at.desc())).scalar()
        loaded_at = max(database.now(connection), (latest or 0) + 1)
        statement = _upsert(connection, definitions).values([row | {"loaded_at": loaded_at} for row in rows])
        if as_current:
            connection.execute(statement.on_conflict_do_update(index_elements=key, set_={"loaded_at": loaded_at}))
        else:
            connection.execute(statement.on_conflict_do_nothing(index_elements=key))
