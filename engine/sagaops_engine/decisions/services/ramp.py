"""How quickly a service's work returns after an outage.

Calls double each second, which soon finds out whether it has really recovered. But a service with no declared
`concurrency` shows its limit only by collapsing, and a backlog is large enough to reach any limit. So the doubling
stops at a load that the service has borne before, and goes beyond that only as far as the backlog needs.
"""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.values.times import MINUTE, SECOND, Micros

PERIOD: Final = SECOND
LEVELS: Final = 10
_HIGHEST_LEVEL: Final = 20
_LOWEST_CEILING, _LOWEST_CEILING_AFTER_COLLAPSE = 8, 4
_SHORTEST_CATCH_UP: Final = 10 * MINUTE
_COUNT_PERIOD: Final = 10 * SECOND


class Ramp(Struct):
    """The gradual return after an outage. Each level allows twice the calls of the one before."""

    level: int
    since: Micros
    admitted: int = 0
    has_success: bool = False
    most_calls: int = 0
    """At once, on any level so far."""
    ceiling: int = _LOWEST_CEILING
    """The calls at once that workers may make. This and the rest are for a service with no `concurrency`."""
    catch_up_within: Micros = _SHORTEST_CATCH_UP
    backlog: int = 0
    """How many rows waited at `counted_at`."""
    counted_at: Micros | None = None

    @property
    def concurrency(self) -> int:
        return 1 << self.level

    @property
    def calls_left(self) -> int:
        return (10 << self.level) - self.admitted

    def needs_count(self, now: Micros) -> bool:
        return self.counted_at is None or now >= self.counted_at + _COUNT_PERIOD

    def note_backlog(self, backlog: int, now: Micros, wait_until: Micros) -> None:
        """Raises the ceiling if that, and not a RetryAfter, is why the backlog would not be gone in time."""
        if self.counted_at is not None and wait_until <= self.counted_at and self.most_calls >= self.ceiling:
            is_too_slow = (self.backlog - backlog) * self.catch_up_within < backlog * (now - self.counted_at)
            self.ceiling += self.ceiling // 4 if is_too_slow else 0
        self.backlog, self.counted_at = backlog, now

    def at(self, now: Micros, highest_level: int | None) -> "Ramp | None":
        """As it is once its level has had its time. None when the return is complete."""
        if now < self.since + PERIOD or not (self.has_success or self.calls_left <= 0):
            return self
        may_rise = self.has_success and self.level < (_HIGHEST_LEVEL if highest_level is None else highest_level)
        level = self.level + may_rise
        if level >= LEVELS and self.backlog <= self.ceiling:
            return None
        return replace(self, level=level, since=now, admitted=0, has_success=False)


def new_ramp(now: Micros, outage: Micros, most_answered: int, *, has_collapsed: bool) -> Ramp:
    """It allows half of `most_answered`, as the whole may be what brought the service down.

    Catching up in twice the outage's length takes one and a half times the rate at which the work came.
    """
    ceiling = max(most_answered // 2, _LOWEST_CEILING_AFTER_COLLAPSE if has_collapsed else _LOWEST_CEILING)
    return Ramp(0, now, ceiling=ceiling, catch_up_within=max(2 * outage, _SHORTEST_CATCH_UP))
