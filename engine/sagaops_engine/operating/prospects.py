"""What lies ahead of an instance, as far as its stored outline and the live workers tell."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.model import COMPENSATING
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.wording import listed
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.instance_search import lost_compensations, strands
from sagaops_engine.store.operating.snapshot import Snapshot


def accepted_events(outline: Outline, state: str | None) -> list[str]:
    """The events that can run in a state, those that belong to it alone first."""
    if state is None:
        return [outline.start_event] if outline.start_event else []
    state = outline.renamed.get(state, state)
    steps = sorted((step for step in outline.steps if state in step.states), key=lambda step: step.in_any_state)
    with_legs = {step.event for step in outline.steps}
    ends = [event for event in outline.end_events if event not in with_legs]
    return [*dict.fromkeys([*(step.event for step in steps if step.event != REFUSED), *ends])]


def awaited_states(outline: Outline, state: str | None, event: str) -> str:
    """What an early event waits for, in words."""
    if state is None:
        return f"the start event {outline.start_event}"
    states = [each for step in outline.steps if step.event == event for each in step.states if each]
    return f"the state {listed(dict.fromkeys(states), 'or')}" if states else "a definition that handles it"


def owed_names(instance: Instance, outline: Outline) -> list[str]:
    """What a rollback that began now would run, in order."""
    names = [debt.undo.name for debt in reversed(instance.progress.owed) if debt.undo]
    last = [outline.after_rollback] if outline.after_rollback and instance.state is not None else []
    return [*(outline.renamed.get(name, name) for name in names), *last]


def stranded_because(snapshot: Snapshot, instance: Instance) -> str | None:
    outline = snapshot.outline(instance.saga)
    if instance.finished_at is not None or instance.state is None or not outline.states:
        return None
    if strands(outline, instance.state):
        state = snapshot.current_name(instance.saga, instance.state)
        return f"a way out of {state}, which is now an end state" if state in outline.states else f"the state {state}"
    if not (lost := lost_compensations(snapshot, instance.saga)):
        return None
    owed = [debt.undo.name for debt in instance.progress.owed if debt.undo]
    if instance.state == COMPENSATING:
        rows = (placed.row for placed in reading.history(snapshot, instance.saga, instance.correlation_id))
        owed += [row.name for row in rows if row.kind == Kind.COMPENSATION and row.settled_at is None]
    return next((f"the compensation {name}" for name in owed if name in lost), None)


def obstacle(snapshot: Snapshot, saga: str) -> str | None:
    """Why due work of a saga would not be taken now."""
    if saga in snapshot.pauses:
        return f"{saga} is paused, so nothing runs until it is unpaused."
    if snapshot.takers(saga):
        return None
    if any(worker.is_live and worker.concurrency for worker in snapshot.workers):
        return f"No live worker runs {saga}, so its work waits until one does."
    return "No worker is running, so the work waits until one starts."
