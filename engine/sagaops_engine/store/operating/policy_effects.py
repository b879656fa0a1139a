"""Follows a chain of policies' reactions downwards from the rows that began it."""

from collections.abc import Sequence

from sqlalchemy import select

from sagaops_engine.decisions.rows import Attention, Row
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.reading import bare_rows
from sagaops_engine.store.operating.row_search import caused_by
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger

MAX_ROWS, MAX_LEVELS = 1000, 100
"""Limits on a walk from causes to their effects."""


def depth_refusals(snapshot: Snapshot, rows: list[Row], limit: int) -> list[Row]:
    """Unacknowledged reactions that these rows led to, directly or through other policies, and that lay too deep."""
    if snapshot.scalar(select(ledger.c.id).where(ledger.c.attention == Attention.DEPTH).limit(1)) is None:
        return []
    of_policies = select(ledger.c.id).where(unindexed(ledger.c.saga).in_(snapshot.named(DefinitionKind.POLICY)))
    found: list[int] = []
    level: Sequence[int | None] = [row.id for row in rows]
    for _ in range(MAX_LEVELS):
        effects = of_policies.where(caused_by(level[-MAX_ROWS:]))
        found += snapshot.column(effects.where(unindexed(ledger.c.attention) == Attention.DEPTH).limit(limit))
        if len(found) >= limit or not (level := snapshot.column(effects.limit(MAX_ROWS))):
            break
    return list(bare_rows(snapshot, found[:limit]).values())
