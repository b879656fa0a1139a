"""Counts the rows of each failure group."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import JSON, BigInteger, cast, func, select

from sagaops_engine.store.operating.searching import unindexed
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger
from sagaops_engine.values.times import Micros


def _time_of_try(snapshot: Snapshot, position: int) -> Any:
    if snapshot.is_sqlite:
        return func.json_extract(ledger.c.detail, f"$.tries[{'#' * (position < 0)}{position}].at")
    return cast(func.json_extract_path_text(cast(ledger.c.detail, JSON), "tries", str(position), "at"), BigInteger)


def groups(snapshot: Snapshot, group: str | None) -> Sequence[tuple[str, str, int, Micros, Micros, int]]:
    """For each group and status: the count, the first and the last try, and the newest row's id."""
    key = (ledger.c.failure, unindexed(ledger.c.status))
    times = (func.min(_time_of_try(snapshot, 0)), func.max(_time_of_try(snapshot, -1)))
    query = select(*key, func.count(), *times, func.max(ledger.c.id)).group_by(*key)
    return snapshot.all(query.where(ledger.c.failure == group if group else ledger.c.failure > ""))


def group_ids(snapshot: Snapshot) -> Sequence[str]:
    return snapshot.column(select(ledger.c.failure).where(ledger.c.failure > "").distinct().order_by(ledger.c.failure))
