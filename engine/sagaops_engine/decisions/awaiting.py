"""What an instance waits for: the events that fit it now, where each leads, and whether its timer will win."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds import fit_of, rules_for
from sagaops_engine.decisions.kinds.base import Direction
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.decisions.timing import Fit, Pauses, beat_deadline
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import Micros


def fitting_events(instance: Instance, outline: Outline) -> dict[str, Direction]:
    """The events that would run if they came now, those that lead furthest forward first."""
    ranked = []
    for event in outline.steps_for:
        row = Row(instance.saga, instance.correlation_id, event, Kind.EVENT, event)
        if event != REFUSED and fit_of(instance, outline, row) is Fit.NOW:
            is_start = instance.state is None or instance.finished_at is not None  # Of the first run, or a new one.
            rank = (Direction.FORWARD, ()) if is_start else rules_for(outline).rank(instance, outline, event)
            ranked.append((rank, event))
    return {event: rank[0] for rank, event in sorted(ranked, key=lambda each: each[0])}


def will_time_out(instance: Instance, outline: Outline, now: Micros, pauses: Pauses) -> bool:
    """Whether its deadline has passed, with nothing waiting that goes first and could take it out of its state."""
    timer = instance.timer
    if timer is None or (timer.detail.deadline or 0) > now or instance.request:
        return False
    if instance.head and instance.head.is_blocked:
        return False
    leaving = {event for event, way in fitting_events(instance, outline).items() if way is not Direction.STAYS}
    ahead = [*instance.run_first, *(row for row in instance.waiting if beat_deadline(row, timer, pauses))]
    return not any(row.name in leaving for row in ahead)
