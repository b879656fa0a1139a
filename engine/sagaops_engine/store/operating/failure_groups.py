"""Counts the rows of each failure group."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, cast, func, select

from sagaops_engine.decisions.rows import Status
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger
from sagaops_engine.values.times import Micros


def _time_of_try(snapshot: Snapshot, position: int) -> Any:
    return cast(snapshot.dialect.json_text(ledger.c.detail, ("tries", position, "at")), BigInteger)


def groups(snapshot: Snapshot, group: str | None) -> Sequence[tuple[str, int, int, int, int, Micros, Micros, int]]:
    """For each group: its counts of all, failed, in-doubt and unwound rows, its first and last try, its newest row."""
    status, is_open = unindexed(ledger.c.status), unindexed(ledger.c.settled_at).is_(None)
    parts = [func.count().filter(t) for t in (is_open & (status == Status.FAILED), status == Status.IN_DOUBT, ~is_open)]
    times = (func.min(_time_of_try(snapshot, 0)), func.max(_time_of_try(snapshot, -1)))
    query = select(ledger.c.failure, func.count(), *parts, *times, func.max(ledger.c.id)).group_by(ledger.c.failure)
    return snapshot.all(query.where(ledger.c.failure == group if group else ledger.c.failure > ""))


def group_ids(snapshot: Snapshot) -> Sequence[str]:
    return snapshot.column(select(ledger.c.failure).where(ledger.c.failure > "").distinct().order_by(ledger.c.failure))


def members(snapshot: Snapshot, group: str) -> list[tuple[str, str]]:
    """The saga and correlation id of each instance that has a row in the group."""
    query = select(ledger.c.saga, ledger.c.correlation_id).where(ledger.c.failure >= group, ledger.c.failure <= group)
    return [*dict.fromkeys(map(tuple, snapshot.all(query.order_by(ledger.c.failure, ledger.c.id))))]


def saga_of(snapshot: Snapshot, group: str) -> str | None:
    """None if no row is in the group."""
    first = select(ledger.c.saga).where(ledger.c.failure >= group, ledger.c.failure <= group)
    saga: str | None = snapshot.scalar(first.order_by(ledger.c.failure, ledger.c.id).limit(1))
    return saga
