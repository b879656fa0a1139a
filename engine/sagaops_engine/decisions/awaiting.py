"""What an instance waits for: the events that fit it now, where each leads, and whether its timer will win."""

from enum import IntEnum

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.legs import leg_for
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.decisions.timing import Fit, Pauses, beat_deadline, fit_of
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.values.times import Micros


class Direction(IntEnum):
    """Where an event takes an instance, the best first."""

    FORWARD = 1
    ENDS_IN_PLACE = 2
    """A process manager's end event that has no leg in this state."""
    STAYS = 3
    ASIDE = 4
    """Off the default chain, as to `declined`."""
    BACK = 5
    """Its step can only fail."""


def fitting_events(instance: Instance, outline: Outline) -> dict[str, Direction]:
    """The events that would run if they came now, those that lead furthest forward first."""
    ranked = []
    for event in outline.steps_for:
        row = Row(instance.saga, instance.correlation_id, event, Kind.EVENT, event)
        if event != REFUSED and fit_of(instance, outline, row) is Fit.NOW:
            step = leg_for(instance, outline, instance.state, event)
            ranked.append((_direction(instance, outline, step), _preference(outline, step) if step else (), event))
    return {event: direction for direction, _, event in sorted(ranked, key=lambda each: each[:2])}


def _direction(instance: Instance, outline: Outline, step: Step | None) -> Direction:
    if instance.state is None:
        return Direction.FORWARD
    if step is None:
        return Direction.ENDS_IN_PLACE
    if outline.kind is DefinitionKind.PROCESS_MANAGER:
        stays = step.target == instance.state and step.event not in outline.end_events
        return Direction.STAYS if stays else Direction.FORWARD
    verbs = step.verbs
    if (verbs.falls_through and step.target) or any(state in outline.chain for state in verbs.jumps):
        return Direction.FORWARD
    if verbs.jumps or verbs.may_jump_anywhere:
        return Direction.ASIDE
    return Direction.STAYS if verbs.falls_through else Direction.BACK


def _preference(outline: Outline, step: Step) -> tuple[int, ...]:
    """Orders steps of one direction. Legs have no default chain, so the one with more states ahead is the way on."""
    target = step.target if outline.kind is DefinitionKind.PROCESS_MANAGER else None
    follows_refusal = any(target == leg.target for leg in outline.steps_for.get(REFUSED, ()))
    states_ahead = len(outline.reachable[target]) if target else 0
    return step.in_any_state, follows_refusal, -states_ahead, step.verbs.fails, outline.steps.index(step)


def will_time_out(instance: Instance, outline: Outline, now: Micros, pauses: Pauses) -> bool:
    """Whether its deadline has passed, with nothing waiting that goes first and could take it out of its state."""
    timer = instance.timer
    if timer is None or (timer.detail.deadline or 0) > now or instance.request:
        return False
    if instance.run_first and instance.run_first[0].is_blocked:
        return False
    leaving = {event for event, way in fitting_events(instance, outline).items() if way is not Direction.STAYS}
    ahead = [*instance.run_first, *(row for row in instance.waiting if beat_deadline(row, timer, pauses))]
    return not any(row.name in leaving for row in ahead)
