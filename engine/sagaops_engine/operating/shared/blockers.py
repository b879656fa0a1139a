"""What an instance or a row waits for, what holds it up and what it owes, going by its outline and the workers."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.missing import Missing, missing_undo, missing_way_on
from sagaops_engine.decisions.rollback import planned_compensations
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.decisions.services.rows import awaited_service
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.shared.row_text import counted_children, name_in_words
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import aliases, reading
from sagaops_engine.store.operating.instance_search import lost_undos
from sagaops_engine.store.operating.snapshot import Snapshot


def awaited_states(outline: Outline, state: str | None, event: str) -> str:
    """What an early event waits for, in words."""
    if state is None:
        return f"the start event {outline.start_event}"
    if outline.again and event == outline.start_event:
        return "the end of this run"
    if outline.again and state in (*RESERVED_STATES, *outline.end_states):
        return "the next run"
    if (rule := outline.correlations.get(event)) and rule.alias and (state, event) in outline.step_at:
        return f"this run to bind its {rule.alias}"
    states = [each for step in outline.steps if step.event == event for each in step.states if each]
    return f"the state {listed(dict.fromkeys(states), 'or')}" if states else "a definition that handles it"


def awaited_by(snapshot: Snapshot, row: Row, state: str | None) -> str | None:
    """What a parked row waits for, in words, unless that is just its turn."""
    outline = snapshot.outline(row.saga)
    if row.settled_at is not None:
        return None
    if (alias := row.detail.alias) and not row.correlation_id:
        value = aliases.shown_value(snapshot, row.saga, alias.name, alias.value, alias.is_secret)
        return f"an instance with the {alias.name} {value!r}"
    if service := awaited_service(row):
        return f"the service {service}"
    if row.detail.awaited:
        return f"{counted_children(row.detail.awaited)} to be undone"
    is_early = row.kind == Kind.EVENT and row.stalls_at is not None
    is_past_its_time = row.kind == Kind.SCHEDULED and (row.detail.deadline or 0) <= snapshot.now
    is_out_of_place = is_past_its_time and (outline.renamed.get(state or "", state), row.name) not in outline.step_at
    return awaited_states(outline, state, row.name) if is_early or is_out_of_place else None


def owed_names(instance: Instance, outline: Outline) -> list[str]:
    """What a rollback that began now would run, in order."""
    return [*map(name_in_words, planned_compensations(instance, outline, has_started=instance.state is not None))]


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
        rows = (stored.row for stored in reading.open_rows(snapshot, instance.saga, instance.correlation_id))
        owed += [row.name for row in rows if row.kind == Kind.COMPENSATION]
    return next(filter(None, (missing_undo(outline, outline.runnable_commands, name) for name in owed)), None)


def obstacle(snapshot: Snapshot, saga: str) -> str | None:
    """Why due work of a saga would not be taken now."""
    if saga in snapshot.pauses:
        return f"{saga} is paused, so nothing runs until it is unpaused."
    return lack_of_workers(snapshot, saga)


def lack_of_workers(snapshot: Snapshot, saga: str) -> str | None:
    if snapshot.workers_for(saga):
        return None
    if any(worker.is_live and worker.concurrency for worker in snapshot.workers):
        return f"No live worker runs {saga}, so its work waits until one does."
    return "No worker is running, so the work waits until one starts."
