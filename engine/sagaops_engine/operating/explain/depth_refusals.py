"""Finds the reactions that an instance's events led to and that `max_depth` refused."""

from sagaops_engine.decisions.rows import Attention, Row
from sagaops_engine.store.operating import policy_effects
from sagaops_engine.store.operating.snapshot import Snapshot

MAX_ROWS, MAX_LEVELS = 1000, 100
"""Limits on a walk from causes to their effects."""


def depth_refusals(snapshot: Snapshot, rows: list[Row], limit: int) -> list[Row]:
    """Unacknowledged reactions that these rows led to, directly or through other policies, and that lay too deep."""
    found: list[Row] = []
    level = [row.id for row in rows if row.id] if policy_effects.has_depth_refusals(snapshot) else []
    for _ in range(MAX_LEVELS):
        if not level or len(found) >= limit:
            break
        found += policy_effects.caused_by(snapshot, level[-MAX_ROWS:], limit, attention=Attention.DEPTH)
        level = [row.id for row in policy_effects.caused_by(snapshot, level[-MAX_ROWS:], MAX_ROWS) if row.id]
    return found[:limit]
