"""What lies ahead of an instance, as far as its stored outline and the live workers tell."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.missing import Missing, missing_undo, missing_way_on
from sagaops_engine.decisions.rollback import planned_compensations
from sagaops_engine.decisions.rows import Kind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.instance_search import lost_undos
from sagaops_engine.store.operating.snapshot import Snapshot


def awaited_states(outline: Outline, state: str | None, event: str) -> str:
    """What an early event waits for, in words."""
    if state is None:
        return f"the start event {outline.start_event}"
    states = [each for step in outline.steps if step.event == event for each in step.states if each]
    return f"the state {listed(dict.fromkeys(states), 'or')}" if states else "a definition that handles it"


def owed_names(instance: Instance, outline: Outline) -> list[str]:
    """What a rollback that began now would run, in order."""
    return [row.name for row in planned_compensations(instance, outline, has_started=instance.state is not None)]


def stranded_because(snapshot: Snapshot, instance: Instance) -> Missing | None:
    """What the current code lacks to take the instance on from its state, or to roll it back."""
    outline = snapshot.outline(instance.saga)
    if instance.finished_at is not None or not outline.states:
        return None
    state = instance.state and snapshot.current_name(instance.saga, instance.state)
    return missing_way_on(outline, state) or lost_undo(snapshot, instance)


def lost_undo(snapshot: Snapshot, instance: Instance) -> Missing | None:
    """The first compensation or undo that it owes and the current code lacks."""
    if instance.state is None or not lost_undos(snapshot, instance.saga):
        return None
    outline = snapshot.outline(instance.saga)
    owed = [debt.undo.name for debt in reversed(instance.progress.owed) if debt.undo]
    if instance.is_rolling_back:
        rows = (placed.row for placed in reading.history(snapshot, instance.saga, instance.correlation_id))
        owed += [row.name for row in rows if row.kind == Kind.COMPENSATION and row.settled_at is None]
    return next(filter(None, (missing_undo(outline, outline.runnable_commands, name) for name in owed)), None)


def obstacle(snapshot: Snapshot, saga: str) -> str | None:
    """Why due work of a saga would not be taken now."""
    if saga in snapshot.pauses:
        return f"{saga} is paused, so nothing runs until it is unpaused."
    return lack_of_workers(snapshot, saga)


def lack_of_workers(snapshot: Snapshot, saga: str) -> str | None:
    if snapshot.takers(saga):
        return None
    if any(worker.is_live and worker.concurrency for worker in snapshot.workers):
        return f"No live worker runs {saga}, so its work waits until one does."
    return "No worker is running, so the work waits until one starts."
