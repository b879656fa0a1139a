"""Reads the instances whose timers are due, and the pauses that held those timers."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind
from sagaops_engine.store import loading
from sagaops_engine.store.operating import due_rows
from sagaops_engine.store.operating.planning import along, unindexed
from sagaops_engine.store.operating.reading import instances_with_keys
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger, pauses
from sagaops_engine.values.times import Micros

_BATCH = 500


def with_due_timers(snapshot: Snapshot, saga: str) -> Iterator[Instance]:
    """With their open rows."""
    is_due = (due_rows.is_due(snapshot, [saga]), unindexed(ledger.c.kind) == Kind.TIMER)
    ids = snapshot.column(select(ledger.c.correlation_id).where(*is_due))
    for start in range(0, len(ids), _BATCH):
        found = instances_with_keys(snapshot, [(saga, each) for each in ids[start : start + _BATCH]])
        yield from loading.load(snapshot.database, snapshot.connection, (), list(found.values()))


def with_deadlines_after(snapshot: Snapshot, saga: str, time: Micros) -> Sequence[int]:
    """The instances' ids, in the order in which they are locked."""
    query = along(select(instances.c.id), instances, "deadline")
    return sorted(snapshot.column(query.where(instances.c.deadline > time, unindexed(instances.c.saga) == saga)))


def pauses_of(snapshot: Snapshot, saga: str) -> Sequence[tuple[Micros, Micros | None]]:
    """From, and until."""
    return snapshot.all(select(pauses.c.since, pauses.c.until).where(pauses.c.saga == saga))
