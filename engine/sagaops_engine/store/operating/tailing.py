"""What a follower of the ledger asks."""

from collections.abc import Sequence

from sqlalchemy import func, select, text

from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger

_WRITERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = to_regclass(:table) AND mode = 'RowExclusiveLock' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


def newest_id(snapshot: Snapshot) -> int:
    return int(snapshot.scalar(select(func.max(ledger.c.id))) or 0)


def ids_after(snapshot: Snapshot, floor: int) -> Sequence[int]:
    return snapshot.column(select(ledger.c.id).where(ledger.c.id > floor).order_by(ledger.c.id))


def still_open(snapshot: Snapshot, ids: Sequence[int]) -> Sequence[int]:
    return snapshot.column(select(ledger.c.id).where(ledger.c.id.in_(ids), ledger.c.settled_at.is_(None)))


def writers(snapshot: Snapshot) -> set[str]:
    """The open transactions that may hold ids: an insert locks the table before it draws one.

    SQLite has one writer at a time, so its rows commit in the order of their ids.
    """
    return set() if snapshot.is_sqlite else set(snapshot.column(_WRITERS, table=snapshot.database.table(ledger)))
