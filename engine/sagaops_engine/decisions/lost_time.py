"""A parent's timeout moves by the time that its children have lost: to a service, or to lag before they could ask.

A child tells its parent nothing. It notes its own losses, and they are read only when the parent's timer is due.
"""

from collections.abc import Iterable
from typing import Final

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import SECOND, Micros

_MOST_WAITS: Final = 8
_SHORTEST_DELAY: Final = 10 * SECOND
"""While a wait lasts. Otherwise a parent with almost no time left would read all its children over and over."""


def note_wait(child: Instance, since: Micros, until: Micros) -> None:
    """Keeps the list short by joining the two oldest waits into one of their total length."""
    waits = (*child.progress.service_waits, (since, until))
    if len(waits) > _MOST_WAITS:
        end = waits[1][1]
        waits = ((end - _time_covered(waits[:2], 0), end), *waits[2:])
    child.progress.service_waits = waits


def make_up_for_children(parent: Instance, outline: Outline, timer: Row, env: Environment) -> bool:
    """Moves a timer that is due by the time that the children have lost. Says whether it did."""
    detail = timer.detail
    if detail.is_fixed or (parent.state, CHILDREN) not in outline.step_at:
        return False
    assert detail.deadline is not None
    start = detail.extended_at or timer.recorded_at
    waits, lost = env.unloaded.time_lost_by_children(parent, start, env.catalog.services)
    lost += _time_covered(((since, until or env.now) for since, until in waits), start)
    deadline = detail.deadline + lost - detail.made_up
    if deadline <= detail.deadline:
        return False
    if deadline > env.now and any(until is None for _, until in waits):
        deadline = max(deadline, env.now + _SHORTEST_DELAY)
    detail.made_up += deadline - detail.deadline
    detail.deadline = deadline
    parent.touch(timer)
    return True


def _time_covered(periods: Iterable[tuple[Micros, Micros]], start: Micros) -> Micros:
    """How much of the time since `start` lies in at least one of the periods."""
    total, reached = 0, start
    for since, until in sorted(periods):
        total += max(0, until - max(since, reached))
        reached = max(reached, until)
    return total
