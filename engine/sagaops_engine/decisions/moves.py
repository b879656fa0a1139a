"""How a saga moves between states, and the timers that a state sets."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rollback import begin_rollback
from sagaops_engine.decisions.rows import (
    Detail,
    Kind,
    Row,
    Status,
    own_key,
)
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import ForwardOnlyError, TransitionError, suggestion
from sagaops_engine.values.times import Micros, to_micros

TIMEOUT = "timeout"


def bad_move(instance: Instance, definition: Outline, target: str) -> TransitionError | None:
    if target not in definition.states:
        return TransitionError(f"{definition.name} has no state {target!r}. {suggestion(target, definition.states)}")
    if target in instance.progress.visited:
        return ForwardOnlyError(f"{definition.name} has been in {target!r} already, and sagas never go back.")
    return None


def enter(instance: Instance, definition: Outline, state: str, cause: Row, now: Micros) -> None:
    instance.move(state, cause, now)
    instance.progress.visited += definition.old_names.get(state, ())  # Nor may old code go back there.
    if state in definition.end_states:
        instance.finish(now)
    elif timeout := definition.timeouts.get(state):
        deadline = now + to_micros(timeout.seconds)
        timer = Row(instance.saga, instance.correlation_id, own_key("timer", state), Kind.TIMER, TIMEOUT)
        timer.due_at, timer.cause_id, timer.detail = (
            deadline,
            cause.id,
            Detail(deadline=deadline, target=timeout.target),
        )
        instance.add(timer, now)


def fire_timer(instance: Instance, definition: Outline, timer: Row, env: Environment) -> None:
    target, now = timer.detail.target, env.now
    if target is not None and (error := bad_move(instance, definition, target)):
        timer.attempts += 1
        fail_at_once(instance, timer, error, env)
        return
    instance.close(timer, Status.PROCESSED, now)
    timer.error, timer.worker, instance.active_at = None, env.worker, now
    if target is None:
        begin_rollback(instance, definition, timer, TIMEOUT, now)
    else:
        enter(instance, definition, target, timer, now)
