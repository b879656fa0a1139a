"""A child that lag has kept from asking the outside for something gets its answer late, and has lost that time.

`lag` takes an outside event's time as given, so it cannot see this loss. Here, the lag with which a child reaches a
state where it must wait is its `request_lag`. The part of that which passes before an event comes is lost for good.
"""

from sagaops_engine.decisions.awaiting import fitting_events
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds.base import Direction
from sagaops_engine.decisions.lag import sent_at
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.definitions.model import CHILDREN, ENTRY
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import Micros


def note_request(child: Instance, outline: Outline) -> None:
    """Only its arrival in a state counts, or a stream of events that each lag a little would hold a timer for ever."""
    progress = child.progress
    has_run_entry_step = any(row.kind == Kind.ENTRY for row in child.changes.rows.values())
    if child.run_first or not (has_run_entry_step or (child.entered_at or 0) > progress.reached_at):
        return
    own = {ENTRY, CHILDREN, *(row.name for row in child.scheduled)}
    awaited = fitting_events(child, outline) if child.finished_at is None else {}
    if any(way is not Direction.BACK for event, way in awaited.items() if event not in own):
        progress.request_lag, progress.asked_at = progress.lag, progress.reached_at + progress.lag
    else:
        progress.request_lag = 0


def note_answer(child: Instance, event: Row) -> None:
    """For an event whose turn has come, before that is noted in `lag`."""
    progress = child.progress
    passed = min(progress.request_lag, max(0, sent_at(event) - progress.reached_at))
    progress.request_lag -= passed
    progress.answer_lag += passed


def lost_to_lag(child: Instance, since: Micros) -> Micros:
    progress = child.progress
    pending = progress.request_lag if child.finished_at is None else 0
    return min(progress.answer_lag + pending, max(0, progress.asked_at - since))
