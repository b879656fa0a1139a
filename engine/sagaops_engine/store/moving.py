"""Spares the indexes while an instance is *moving*: while a worker takes it from one step straight to the next.

The indexes hold copies of `state` and `active_at`, which are null meanwhile. So a step changes no indexed column, and
its instance needs no new index entry. Only leases make an instance move, so a search can afford to read all that do.
"""

from collections.abc import Sequence
from typing import Final

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.store.batches import Columns

NO_STATE: Final = ""
"""The `indexed_state` of an instance that has not started."""


def is_moving(instance: Instance) -> bool:
    """For one that is about to be saved. A claim does not set a stored one moving, as it may have only one step."""
    has_set_out = instance.id is None or instance.changes.processed > 0
    return has_set_out and instance.worker is not None and not instance.failure_status and instance.finished_at is None


def indexed_columns(batch: Sequence[Instance]) -> Columns:
    return {
        "indexed_state": [None if each.is_moving else each.state or NO_STATE for each in batch],
        "indexed_active_at": [None if each.is_moving else each.active_at for each in batch],
    }
