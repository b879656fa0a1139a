"""Whether an event can run now, later or never, and whether it beat its state's deadline."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TypeAlias

from sagaops_engine.decisions.rows import Row
from sagaops_engine.values.times import Micros

Pauses: TypeAlias = Mapping[str, Sequence[tuple[Micros, Micros | None]]]
"""By saga: from, and until."""


class Fit(Enum):
    """How an event relates to its instance's present state."""

    NOW = auto()
    EARLY = auto()
    LATE = auto()
    STRAGGLER = auto()
    """Late, and a `when_late` step takes it."""
    IGNORED = auto()
    UNKNOWN = auto()
    """This code has no step for it."""


def beat_deadline(event: Row, timer: Row, pauses: Pauses) -> bool:
    """Whether an event was recorded by a timer's or a scheduled event's time, or while that was held."""
    recorded = event.recorded_at
    assert timer.detail.deadline is not None
    holds = (*timer.detail.held, *pauses.get(timer.saga, ()))
    return recorded <= timer.detail.deadline or any(
        since <= recorded and (until is None or recorded <= until) for since, until in holds
    )
