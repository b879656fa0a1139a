"""A child that lag has kept from asking the outside for something gets its answer late, and has lost that time."""

from sagaops_engine.decisions.awaiting import fitting_events
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds.base import Direction
from sagaops_engine.decisions.lost_time import note_lost_time
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.definitions.model import CHILDREN, ENTRY
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import Micros


def note_late_request(child: Instance, outline: Outline) -> None:
    """For a child that comes to rest after lag.

    Only its arrival in a state counts. Otherwise a stream of events that each lag a little would hold a timer for ever.
    """
    has_run_entry_step = any(row.kind == Kind.ENTRY for row in child.changes.rows.values())
    has_just_come = has_run_entry_step or (child.entered_at or 0) > child.progress.reached_at
    if not has_just_come or child.finished_at is not None or child.run_first:
        return
    own = {ENTRY, CHILDREN, *(row.name for row in child.scheduled)}
    if any(way is not Direction.BACK for event, way in fitting_events(child, outline).items() if event not in own):
        note_lost_time(child, *_lag_period(child))


def note_early_answer(child: Instance, row: Row) -> None:
    """For a row whose turn has come. An event by alias may have been there all along, unseen until that was bound."""
    periods = child.progress.lost_time
    if periods and row.kind == Kind.EVENT and periods[-1] == _lag_period(child):
        since, until = periods[-1]
        child.progress.lost_time = (*periods[:-1], (since, min(until, row.recorded_at)))


def _lag_period(child: Instance) -> tuple[Micros, Micros]:
    return child.progress.reached_at, child.progress.reached_at + child.progress.lag
