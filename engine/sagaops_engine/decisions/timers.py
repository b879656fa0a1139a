"""The rows that wait for a time: a state's timer, scheduled events, and the CHILDREN step.

The last waits for the time at which the last child finished, so that events and the timer keep their order with it.
"""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Scheduled
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import Micros

TIMEOUT = "timeout"


def set_timer(instance: Instance, outline: Outline, cause: Row, deadline: Micros, now: Micros) -> Row:
    """For the state that the instance is in, which declares a timeout. It replaces any earlier one."""
    assert instance.state
    instance.drop_timer()
    # The version only makes the key new. A timer calls nothing, so its key need not be the same every time.
    timer = instance.own_row(Kind.TIMER, TIMEOUT, "timer", instance.state, instance.version)
    timer.detail.target = outline.timeouts[instance.state].target
    return _add(instance, timer, cause, deadline, now)


def wait_to_make_up(instance: Instance, now: Micros) -> Micros:
    """How long a row has waited for a service so far, if the deadline will move by that when the wait ends."""
    since = instance.run_first[0].detail.waiting_since if instance.run_first else None
    return 0 if since is None or instance.timer is None or instance.timer.detail.is_fixed else max(0, now - since)


def move_deadline(instance: Instance, deadline: Micros, now: Micros) -> None:
    """For an operator. The timer keeps its row and its target. `deadline` must allow for `wait_to_make_up`."""
    timer = instance.timer
    assert timer
    if wait_to_make_up(instance, now):  # From here on, only the rest of the wait is added.
        instance.run_first[0].detail.waiting_since = now
        instance.touch(instance.run_first[0])
    # One that is held stays parked, and one whose time had come stays due, since rows may be parked behind it.
    due_at, is_overdue = timer.due_at, (timer.detail.deadline or 0) <= now
    _set_time(timer, deadline, now)
    if is_overdue and instance.progress.children:
        timer.detail.extended_at, timer.detail.made_up = now, 0
    if due_at is None or is_overdue or timer.passed_over_by:
        timer.due_at = due_at and min(due_at, now)
    instance.touch(timer)


def schedule_event(instance: Instance, cause: Row, name: str, event: Scheduled | None, now: Micros) -> None:
    """Replaces what was scheduled under that name. With no `event`, it only removes that."""
    for earlier in instance.scheduled:
        if earlier.kind == Kind.SCHEDULED and earlier.name == name:
            instance.remove(earlier)
    if event:
        event_id = digest(cause.idempotency_key, name)
        row = instance.own_row(Kind.SCHEDULED, name, "scheduled", event_id, payload=event.payload)
        row.event_id = event_id
        _add(instance, row, cause, event.at, now)


def note_state(instance: Instance, outline: Outline) -> None:
    """Marks the scheduled events that could run here. Once such a state is left, they no longer wait for it."""
    for row in instance.scheduled:
        if not row.detail.reached and (instance.state, row.trigger) in outline.step_at:
            row.detail.reached = True
            instance.touch(row)


def plan_gathering(instance: Instance, outline: Outline, cause: Row, at: Micros, now: Micros) -> None:
    """Gives the instance a row for its CHILDREN step if that can run, and takes it away if not."""
    for earlier in instance.scheduled:
        if earlier.kind == Kind.CHILDREN:
            instance.remove(earlier)
    progress, step = instance.progress, outline.step_at.get((instance.state, CHILDREN))
    if step and not progress.open_children:
        key = ("children", instance.state, progress.reentries, progress.children)
        _add(instance, instance.own_row(Kind.CHILDREN, step.name, *key), cause, now, now).detail.deadline = at


def _add(instance: Instance, row: Row, cause: Row, at: Micros, now: Micros) -> Row:
    row.caused_by(cause)
    # Time has passed by then, so the row begins a chain of reactions of its own, for which no `dispatch` waits.
    row.depth, row.cascade_id, row.detail.lag = 0, None, instance.progress.lag
    _set_time(row, at, now)
    instance.add(row, now)
    return row


def _set_time(row: Row, at: Micros, now: Micros) -> None:
    row.due_at = row.detail.deadline = max(at, now)
