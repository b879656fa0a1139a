"""A parent's children in numbers, and the one that holds it up."""

from msgspec import Struct

from sagaops_engine.decisions.children import positions_of
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Call
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.operating.shared.targets import InstanceName
from sagaops_engine.store.operating import children
from sagaops_engine.store.operating.snapshot import Snapshot

_UNFINISHED = ("suspended", "retrying", "stalled", "rolling_back", "unstarted", "active")
_CONDITIONS = (*_UNFINISHED, "finished", "rolled_back", "id_taken", "pruned", "erased")
"""The worst first."""


class Relative(InstanceName, frozen=True):
    """A parent or a child."""


class ChildCounts(Struct, frozen=True):
    counts: dict[str, int] = {}
    """By condition, the worst first."""
    holding_up: Relative | None = None
    """Of the children that the parent waits for, the first in the worst condition."""
    holding_up_condition: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {condition.replace('_', ' ')}" for condition, count in self.counts.items())


def parent_of(instance: Instance) -> Relative | None:
    """Before a worker has looked at a child, only its start knows."""
    starts = (row.detail.parent for row in instance.waiting[:1] if instance.state is None)
    parent = instance.progress.parent or next(starts, None)
    return Relative(parent.saga, parent.correlation_id) if parent else None


def count_children(snapshot: Snapshot, parent: Instance) -> ChildCounts:
    """The parent has its open rows."""
    if not parent.progress.children:
        return ChildCounts()
    everyone = range(parent.progress.children)
    groups = awaited = children.count_by_condition(snapshot, parent, everyone)
    state = parent.state and snapshot.current_name(parent.saga, parent.state)
    gathers = (state, CHILDREN) in snapshot.outline(parent.saga).step_at and not parent.run_first
    blocking: tuple[str, ...] = _UNFINISHED if gathers else ()
    if (undoing := parent.head) and undoing.detail.awaited:
        blocking = (*_UNFINISHED, "finished")
        if (positions := positions_of(Call(undoing.name, undoing.payload))) != everyone:
            awaited = children.count_by_condition(snapshot, parent, positions)
    sizes, firsts = {name: count for name, count, _ in groups}, {name: first for name, _, first in awaited}
    worst = next((name for name in blocking if name in firsts), None)
    child = Relative(*children.child_at(snapshot, parent, firsts[worst])) if worst else None
    return ChildCounts({name: sizes[name] for name in _CONDITIONS if name in sizes}, child, worst)
