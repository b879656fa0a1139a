"""Keeps the workers' lag from deciding whether a parent's children have finished by its deadline.

Each child keeps a second time beside the clock's: when its latest row would have had its turn if it had never waited
for a worker. Its notices carry that time. A parent's timer waits while a descendant has a row that belongs before it.
"""

from typing import Final

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.values.times import SECOND, Micros

_SHORTEST_DELAY: Final = SECOND
_DELAY_DIVISOR: Final = 10


def note_turn(child: Instance, row: Row, now: Micros) -> None:
    """For a row that has just been chosen. It may be chosen again."""
    turn_at = min(_turn_without_lag(child, row, now), now)
    child.progress.turn_at, child.progress.lag = turn_at, now - turn_at


def is_behind(child: Instance, row: Row, deadline: Micros, now: Micros) -> bool:
    """Whether the row would have had its turn by the deadline. One that waits for an operator or a state would not."""
    if row.due_at is None and row.service is None:
        return False
    turn_at = _turn_without_lag(child, row, now)
    # Of two rows whose times come together, neither has lagged. An event at the very deadline is in time.
    return turn_at <= deadline and (turn_at < now or row.kind == Kind.EVENT)


def sent_at(row: Row) -> Micros:
    """When an event or a notice would have come, had its sender not lagged."""
    return row.detail.as_of or row.recorded_at


def _turn_without_lag(child: Instance, row: Row, now: Micros) -> Micros:
    progress = child.progress
    if row.keeps_turn or row.kind in (Kind.ENTRY, Kind.COMPENSATION, Kind.CATCH_UP):
        # It follows from the child's own work, and so is as late as that. Running time and backoff still count.
        ready_at = (row.due_at or now) - progress.lag
    elif row.kind == Kind.CHILDREN:
        ready_at = max(progress.last_report_at, (row.detail.deadline or now) - progress.lag)
    else:
        ready_at = row.detail.deadline or sent_at(row)
    return max(ready_at, progress.turn_at)


def is_put_off(timed: Row) -> bool:
    """Whether a timer or a scheduled event has come due, and has been put off for its instance's children."""
    since = timed.detail.put_off_since
    return since is not None and since >= (timed.detail.deadline or 0)


def put_off(timed: Row, now: Micros) -> Micros:
    """When to look at the children again. A child that catches up without finishing tells its parent nothing.

    The first look is at once, since their rows are often in the same claim. Then the gaps grow, or a long pause would
    have every parent read all its children over and over.
    """
    if not is_put_off(timed):
        timed.detail.put_off_since = now
        return now
    return now + max(_SHORTEST_DELAY, (now - (timed.detail.put_off_since or 0)) // _DELAY_DIVISOR)
