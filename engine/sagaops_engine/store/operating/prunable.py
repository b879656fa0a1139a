"""Counts what `store.retention.prune` would delete."""

from collections.abc import Collection

from sqlalchemy import case, func, select

from sagaops_engine.store import registry
from sagaops_engine.store.operating.instance_search import has_row
from sagaops_engine.store.operating.searching import unindexed
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros


def count_prunable(snapshot: Snapshot, retention: Micros, own: Collection[str] | None) -> int:
    """With `own`, `retention` holds only for the definitions of those names."""
    periods = {} if own is None else registry.stored_retentions(snapshot.connection) | dict.fromkeys(own, retention)
    cutoffs = {name: snapshot.now - period for name, period in periods.items()}
    default, finished_at = min(cutoffs.values(), default=snapshot.now - retention), instances.c.finished_at
    cutoff = case(cutoffs, value=instances.c.saga, else_=default) if cutoffs else default
    is_old = (finished_at <= max(cutoffs.values(), default=default)) & (finished_at <= cutoff)
    is_held = has_row(unindexed(ledger.c.attention).is_not(None) | unindexed(ledger.c.settled_at).is_(None))
    query = select(func.count()).select_from(instances).where(is_old, instances.c.pruned_at.is_(None), ~is_held)
    return int(snapshot.scalar(query))
