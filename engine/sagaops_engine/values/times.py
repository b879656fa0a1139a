"""Times and durations. Inside the engine both are whole microseconds, times counted from the Unix epoch."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

Micros: TypeAlias = int
Duration: TypeAlias = float | timedelta
Clock: TypeAlias = Callable[[], float]
"""Returns seconds since the Unix epoch, as `time.time` does."""

SECOND: Micros = 1_000_000
MINUTE: Micros = 60 * SECOND
LONGEST_SECONDS = 1000 * 365 * 86400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_seconds(duration: Duration) -> float:
    """Raises ValueError for anything but a length of time from zero to 1,000 years."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= LONGEST_SECONDS:
        raise ValueError(f"must be seconds or a timedelta, from zero to 1,000 years, not {duration!r}")
    return float(seconds)


def to_time_limit(limit: Duration | None) -> float:
    """In seconds, with None as infinity. Raises ValueError for anything else that is no length of time, or is zero."""
    if limit is None:
        return math.inf
    if not (seconds := to_seconds(limit)):
        raise ValueError("must be more than zero, or None for no limit")
    return seconds


def to_micros(seconds: float) -> Micros:
    return round(seconds * SECOND)


def to_datetime(time: Micros) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def from_datetime(moment: datetime) -> Micros:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def parse_timestamp(text: str) -> datetime:
    """An ISO 8601 date, or date and time. It is in UTC unless it has an offset. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
