"""Counts what `store.retention.prune` would delete."""

from collections.abc import Collection

from sqlalchemy import select

from sagaops_engine.store.cutoffs import Cutoffs
from sagaops_engine.store.operating.instance_search import has_row
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros


def count_prunable(snapshot: Snapshot, retention: Micros, own: Collection[str] | None) -> int:
    cutoffs = Cutoffs(snapshot.connection, snapshot.now, retention, own)
    is_held = has_row(unindexed(ledger.c.attention).is_not(None) | unindexed(ledger.c.settled_at).is_(None))
    return snapshot.count(select(instances.c.id).where(cutoffs.are_old, ~is_held))


def is_below_retention(snapshot: Snapshot, age: Micros) -> bool:
    """Whether some app has stored a longer retention."""
    return snapshot.now - age > Cutoffs(snapshot.connection, snapshot.now, age, own=()).earliest
