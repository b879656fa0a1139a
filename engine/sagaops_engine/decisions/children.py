"""Parents and children. They are ordinary instances, and tell each other things only by adding notices to the ledger.

So each child costs its parent one row at its end and one at a rollback, and neither ever locks the other.
"""

from typing import Final

from msgspec.structs import replace

from sagaops_engine.decisions.instances import Debt, Instance, InstanceProgress, RunAsChild
from sagaops_engine.decisions.outcomes import NewChild
from sagaops_engine.decisions.rows import Call, Detail, Kind, Parent, Row, own_key
from sagaops_engine.definitions.model import CANCELLED, CHILDREN, COMPENSATED
from sagaops_engine.values import documents

MAX_CHILDREN: Final = 10_000


class Notice:
    """The names of notices. A child sends one of the first three, and answers UNDO with one of the last two."""

    FINISHED: Final = "child_finished"
    ROLLED_BACK: Final = "child_rolled_back"
    TAKEN: Final = "child_id_taken"
    UNDO: Final = "parent_rolling_back"
    UNDONE: Final = "child_undone"
    OUT_OF_REACH: Final = "child_out_of_reach"


REPORTS: Final = (Notice.FINISHED, Notice.ROLLED_BACK, Notice.TAKEN)


def start_children(instance: Instance, step: Row, children: list[NewChild]) -> None:
    """Gives each child its place, and owes their undoing."""
    progress, first = instance.progress, instance.progress.children
    for position, child in enumerate(children, first):
        child.start.detail.parent = place_under(instance, position, required=child.required)
        child.start.detail.lag = progress.lag
    instance.changes.child_starts += tuple(child.start for child in children)
    progress.children += len(children)
    progress.open_children += len(children)
    # A step that starts children turn after turn owes one undoing for all of them, as it owes one compensation.
    if progress.owed and (last := progress.owed[-1]).key.endswith(own_key(step.name)) and is_for_children(last.undo):
        first = positions_of(progress.owed.pop().undo).start
    positions = documents.to_text({"first": first, "count": progress.children - first})
    progress.owed.append(Debt(f"children {first}{own_key(step.name)}", Call(CHILDREN, positions)))


def place_under(parent: Instance, position: int, *, required: bool = True) -> Parent:
    own_id, above = parent.id or 0, parent.progress.parent
    root_id = above.root_id if above else own_id
    return Parent(parent.saga, parent.correlation_id, own_id, parent.progress.run, position, root_id, required)


def starts_a_child(row: Row) -> bool:
    return row.kind == Kind.EVENT and row.detail.parent is not None


def is_for_children(undo: Call | None) -> bool:
    return undo is not None and undo.name == CHILDREN


def positions_of(undo: Call | None) -> range:
    """Of the children that a debt or its row undoes."""
    assert undo and undo.arguments
    positions = documents.decode(undo.arguments)
    return range(positions["first"], positions["first"] + positions["count"])


def adopt(instance: Instance, start_event: str | None) -> None:
    """An instance that has not started is a child if the first start that came for it is from a parent."""
    for row in instance.run_first + instance.waiting:
        if row.name == start_event:
            if parent := row.detail.parent:
                instance.progress.parent, instance.root_id = parent, parent.root_id
            return


def report_end(instance: Instance, last: Row) -> None:
    """Tells the parent of a child that has just finished."""
    if parent := instance.progress.parent:
        name = Notice.ROLLED_BACK if instance.state in (COMPENSATED, CANCELLED) else Notice.FINISHED
        # If it had finished before and has now been undone, this is a duplicate, so the parent counts it once.
        tell_parent(instance, parent, name, last)
        if instance.progress.undo_requested:
            tell_parent(instance, parent, Notice.UNDONE, last)


def tell_parent(instance: Instance, parent: Parent, name: str, cause: Row) -> None:
    notice = notice_to_parent(parent, name, instance.saga, instance.correlation_id)
    notice.detail.note = instance.reason if name == Notice.ROLLED_BACK else None
    notice.detail.lag = instance.progress.lag
    instance.changes.messages += (notice.caused_by(cause),)


def notice_to_parent(parent: Parent, name: str, saga: str, correlation_id: str) -> Row:
    key = own_key("report" if name in REPORTS else "undone", str(parent.run), str(parent.position))
    detail = Detail(parent=parent, child=(saga, correlation_id))
    return Row(parent.saga, parent.correlation_id, key, Kind.NOTICE, name, detail=detail)


def undo_request(instance: Instance, position: int, saga: str, correlation_id: str) -> Row:
    """The notice that asks one of an instance's children to roll back."""
    parent = place_under(instance, position)
    key = own_key("parent", *map(str, _place(parent)))
    detail = Detail(parent=parent, lag=instance.progress.lag)
    request = Row(saga, correlation_id, key, Kind.NOTICE, Notice.UNDO, detail=detail)
    return request.caused_by(instance.run_first[0])


def run_as_child(instance: Instance) -> RunAsChild | None:
    """What a finished instance must keep for its parent when it begins a new run."""
    progress = instance.progress
    if progress.parent is None:
        return progress.run_as_child
    return RunAsChild(
        *_place(progress.parent), instance.state, instance.context, progress.context_types, progress.visited
    )


def as_child_at(instance: Instance, place: Parent) -> Instance | None:
    """The instance as the run that was started at that place has left it. None if it never was that child."""
    if is_same_place(instance.progress.parent, place):
        return instance
    if (run := instance.progress.run_as_child) is None or (run.parent_id, run.run, run.position) != _place(place):
        return None
    progress = InstanceProgress(visited=run.visited, context_types=run.context_types)
    return replace(instance, state=run.state, context=run.context, progress=progress)


def started_by(instance: Instance) -> tuple[int, int] | None:
    """The id and the run of the parent that started this run of the instance, or an earlier one."""
    if parent := instance.progress.parent:
        return parent.id, parent.run
    earlier = instance.progress.run_as_child
    return (earlier.parent_id, earlier.run) if earlier else None


def is_same_place(first: Parent | None, second: Parent) -> bool:
    """Whether both stand for the same child of the same parent."""
    return first is not None and _place(first) == _place(second)


def _place(parent: Parent) -> tuple[int, int, int]:
    return parent.id, parent.run, parent.position
