"""What a follower of the ledger asks."""

from collections.abc import Sequence

from sqlalchemy import func, select

from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger


def newest_id(snapshot: Snapshot) -> int:
    return int(snapshot.scalar(select(func.max(ledger.c.id))) or 0)


def ids_after(snapshot: Snapshot, floor: int) -> Sequence[int]:
    return snapshot.column(select(ledger.c.id).where(ledger.c.id > floor).order_by(ledger.c.id))


def still_open(snapshot: Snapshot, ids: Sequence[int]) -> Sequence[int]:
    return snapshot.column(select(ledger.c.id).where(ledger.c.id.in_(ids), ledger.c.settled_at.is_(None)))


def writers(snapshot: Snapshot) -> set[str]:
    """The open transactions that may hold ids which are not visible yet."""
    return snapshot.database.dialect.open_writers(snapshot.connection)
