"""Keeps the workers' lag from deciding whether a parent's children have finished by its deadline.

Each child, and each saga that gathers, keeps a second time beside the clock's: the one that it would have reached if it
had never waited for a worker. Its lag is the difference, and the rows that it makes carry that. A parent's timer waits
while a descendant has a row that belongs before it.
"""

from typing import Final

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.values.times import SECOND, Micros

_MOMENT: Final = SECOND // 10
"""A shorter wait is no lag. Even idle workers take a while, and a child that loops would otherwise never be late."""
_SHORTEST_DELAY: Final = SECOND
_DELAY_DIVISOR: Final = 10


def note_turn(instance: Instance, row: Row, now: Micros) -> None:
    """For a row that has just been chosen. It may be chosen again."""
    _reach(instance, _turn_without_lag(instance, row, now), now)


def note_attempt(instance: Instance, took: Micros, now: Micros) -> None:
    """For a result that is being committed. Only its code's own time counts, and not the waits before and after."""
    _reach(instance, instance.progress.reached_at + took, now)


def forget_lag(instance: Instance, now: Micros) -> None:
    if instance.progress.reached_at:
        _reach(instance, now, now)


def _reach(instance: Instance, time: Micros, now: Micros) -> None:
    progress, lag = instance.progress, max(0, now - time)
    if not 0 < lag - progress.lag < _MOMENT:
        progress.lag = lag
    progress.reached_at = now - progress.lag


def is_behind(child: Instance, row: Row, deadline: Micros, now: Micros) -> bool:
    """Whether the row would have had its turn by the deadline. One that waits for an operator or a state would not."""
    if row.due_at is None and row.service is None:
        return False
    turn_at = _turn_without_lag(child, row, now)
    # Of two rows whose times come together, neither has lagged. An event at the very deadline is in time.
    return turn_at <= deadline and (turn_at < now or row.kind == Kind.EVENT)


def sent_at(row: Row) -> Micros:
    """When an event or a notice would have come, had its sender not lagged."""
    return row.recorded_at - row.detail.lag


def _turn_without_lag(instance: Instance, row: Row, now: Micros) -> Micros:
    progress = instance.progress
    if row.keeps_turn or row.kind in (Kind.ENTRY, Kind.COMPENSATION, Kind.CATCH_UP):
        # It follows from the instance's own work, and so is as late as that. A backoff still counts.
        ready_at = (row.due_at or now) - progress.lag
    elif row.detail.deadline is None:
        ready_at = sent_at(row)
        if (timer := instance.timer) and timer.detail.lag:  # Without the lag, it would have moved on by then.
            ready_at = min(ready_at, (timer.detail.deadline or now) - timer.detail.lag)
    elif row.kind == Kind.CHILDREN:
        ready_at = max(progress.last_report_at, row.detail.deadline - progress.lag)
    else:
        ready_at = row.detail.deadline - row.detail.lag
    return max(ready_at, progress.reached_at)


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
