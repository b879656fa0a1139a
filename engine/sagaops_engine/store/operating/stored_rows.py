"""Reads rows as they are stored, for an action that may save them again. Nothing here is masked."""

from operator import attrgetter

from sqlalchemy import select

from sagaops_engine.decisions.restarts import holds_its_name
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.records import ROW_COLUMNS, to_row
from sagaops_engine.store.schema import ledger


def _by_instance(database: Database) -> Lookup:
    return Lookup(database, ledger, ("saga", "correlation_id"), ROW_COLUMNS, also=f"t.status <> '{Status.PRUNED}'")


def of_instance(snapshot: Snapshot, saga: str, correlation_id: str) -> list[Row]:
    """Oldest first."""
    found = snapshot.database.cached(_by_instance)(snapshot.connection, [(saga, correlation_id)])
    return sorted(map(to_row, found), key=attrgetter("id"))


def id_of_event(snapshot: Snapshot, event: Row) -> int | None:
    """Of an event that has just been stored."""
    key = (ledger.c[name] == getattr(event, name) for name in ("correlation_id", "saga", "key"))
    row_id: int | None = snapshot.scalar(select(ledger.c.id).where(*key, ledger.c.settled_at.is_(None)))
    if row_id is None:  # Its key belongs to an earlier run, so it was stored under the newest of its own.
        rows = of_instance(snapshot, event.saga, event.correlation_id)
        return max((row.id or 0 for row in rows if row.name == event.name and holds_its_name(row)), default=None)
    return row_id
