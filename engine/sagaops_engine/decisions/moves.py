"""How a saga moves between states."""

from sagaops_engine.decisions.children import run_as_child
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance, InstanceProgress
from sagaops_engine.decisions.lost_time import make_up_for_children
from sagaops_engine.decisions.rollback import begin_rollback, finish
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.decisions.timers import TIMEOUT, note_state, plan_gathering, set_timer
from sagaops_engine.definitions.model import CHILDREN, ENTRY
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import ForwardOnlyError, TransitionError, suggestion
from sagaops_engine.values.times import Micros, to_micros


def bad_move(instance: Instance, outline: Outline, target: str) -> TransitionError | None:
    if target not in outline.states:
        return TransitionError(f"{outline.name} has no state {target!r}. {suggestion(target, outline.states)}")
    # A finished instance can only be opening a new run, which has been nowhere yet.
    if target in instance.progress.visited and target not in outline.revisit and instance.finished_at is None:
        return ForwardOnlyError(
            f"{outline.name} has been in {target!r} already, and sagas never go back. To loop, name it in revisit."
        )
    return None


def enter(instance: Instance, outline: Outline, state: str, cause: Row, now: Micros) -> None:
    """Moves to a state, and sets off what belongs to it: its timer, its entry step and its CHILDREN step."""
    instance.move(state, cause, now)
    progress = instance.progress
    for old_name in outline.old_names.get(state, ()):  # Nor may old code go back there.
        if old_name not in progress.visited:
            progress.visited.append(old_name)
    if state in outline.end_states:
        finish(instance, cause, now)
        return
    if timeout := outline.timeouts.get(state):
        set_timer(instance, outline, cause, now + to_micros(timeout.seconds), now)
    if step := outline.step_at.get((state, ENTRY)):
        entry = instance.own_row(Kind.ENTRY, step.name, "entry", state, progress.reentries)
        instance.add(entry.caused_by(cause), now)
    if instance.scheduled or (state, CHILDREN) in outline.step_at:
        plan_gathering(instance, outline, cause, now, now)
        note_state(instance, outline)


def open_new_run(instance: Instance) -> None:
    """Makes a finished instance as one that has not started. Its rows stay, and so refuse every redelivery."""
    earlier = instance.progress
    # An event that was pruned with no event_id would be taken for every later one with the same payload.
    remembered = [each for each in earlier.pruned_events if each.event_id is not None]
    if instance.pruned_at is None:  # Otherwise the pruning has taken it out of its state's count.
        instance.changes.moves += ((instance.state, None, ""),)
    # The shelves hold events that wait for this very run, and nothing else records that they exist.
    instance.progress = InstanceProgress(
        run=earlier.run + 1, pruned_events=remembered, shelves=earlier.shelves, run_as_child=run_as_child(instance)
    )
    # The start has been tried already, and an abandoned try of it belongs to the new run.
    instance.progress.abandoned = tuple(row.key for row in instance.run_first if row.key in earlier.abandoned)
    instance.state = instance.reason = instance.finished_at = instance.pruned_at = None
    instance.set_context("{}")


def fire_timer(instance: Instance, outline: Outline, timer: Row, env: Environment) -> None:
    if instance.progress.children and make_up_for_children(instance, outline, timer, env):
        return
    target, now = timer.detail.target, env.now
    if target is not None and (error := bad_move(instance, outline, target)):
        timer.attempts += 1
        fail_at_once(instance, timer, error, env)
        return
    instance.close(timer, Status.PROCESSED, now)
    timer.error, timer.worker, instance.active_at = None, env.worker, now
    if target is None:
        begin_rollback(instance, outline, timer, TIMEOUT, env)
    else:
        enter(instance, outline, target, timer, now)
