"""The workers that are alive, and the definitions that apps have stored.

A lease lasts as long as its worker's row, so one heartbeat renews them all and one delete revokes them all.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, case, delete, func, select, update

from sagaops_engine.decisions.rows import Status
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.batches import to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import definitions, instances, ledger, workers
from sagaops_engine.values.times import Micros, to_micros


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


def store_outlines(database: Database, outlines: Collection[Outline], retention: float, *, as_current: bool) -> None:
    if outlines:
        with database.write() as connection:
            write_outlines(database, connection, outlines, retention, as_current=as_current)


def write_outlines(
    database: Database, connection: Connection, outlines: Collection[Outline], retention: float, *, as_current: bool
) -> None:
    """Operators see each name's most recently loaded outline. One that is known moves up only `as_current`."""
    after_latest = select(func.coalesce(func.max(definitions.c.loaded_at), 0) + 1).scalar_subquery()
    now = database.now(connection)
    rows = [
        {"name": outline.name, "fingerprint": outline.fingerprint, "outline": outline.to_json()}
        for outline in sorted(outlines, key=lambda outline: outline.name)
    ]
    loaded = {"loaded_at": case((after_latest > now, after_latest), else_=now), "retention": to_micros(retention)}
    statement, key = _upsert(connection, definitions).values(loaded), ["name", "fingerprint"]
    if as_current:
        statement = statement.on_conflict_do_update(
            index_elements=key, set_={name: statement.excluded[name] for name in loaded}
        )
    else:
        statement = statement.on_conflict_do_nothing(index_elements=key)
    connection.execute(statement, rows)


def has_outlines(database: Database, fingerprints: Mapping[str, str]) -> bool:
    with database.glance() as connection:
        stored = {tuple(row) for row in connection.execute(select(definitions.c.name, definitions.c.fingerprint))}
    return stored >= fingerprints.items()


def stored_retentions(connection: Connection) -> dict[str, Micros]:
    """By name, as the app that loaded it last had it."""
    in_order = select(definitions.c.name, definitions.c.retention).order_by(definitions.c.loaded_at)
    return dict(connection.execute(in_order).all())
