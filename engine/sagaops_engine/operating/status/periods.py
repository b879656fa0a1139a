"""The span of time that a report covers, in the whole minutes or hours by which totals are kept."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple, Self, TypeAlias

from sagaops_engine.errors import InputError
from sagaops_engine.operating.shared.session import checked_seconds
from sagaops_engine.store import history
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import MINUTE, Duration, Micros, from_datetime, to_micros

PointInTime: TypeAlias = datetime | Duration
"""A datetime with a time zone, or an age."""

_TREND_PARTS = 12


def to_time(given: PointInTime, name: str, now: Micros) -> Micros:
    if isinstance(given, datetime):
        if given.utcoffset() is None:
            raise InputError(f"{name} needs a time zone, and {given.isoformat()} has none.")
        return from_datetime(given)
    return now - to_micros(checked_seconds(given, f"{name} is a datetime or an age. An age"))


class Period(NamedTuple):
    since: Micros
    until: Micros
    resolution: Micros = MINUTE
    """An hour where it starts among the totals that are kept by the hour."""

    @classmethod
    def last(cls, snapshot: Snapshot, minutes: int) -> Self:
        """Its last minute is still going on."""
        until = (snapshot.now // MINUTE + 1) * MINUTE
        return cls(until - minutes * MINUTE, until)

    @classmethod
    def covering(cls, snapshot: Snapshot, since: PointInTime, until: PointInTime | None) -> Self:
        """The shortest one that holds as much of the given span as totals are kept for."""
        now = snapshot.now
        start, end = to_time(since, "since", now), now + 1 if until is None else to_time(until, "until", now)
        if start >= min(end, now + 1):
            raise InputError("since must be earlier than until, and not in the future.")
        if end <= history.first_hour(now):
            raise InputError(f"Totals are kept for {history.KEPT_DAYS} days, and that period is older.")
        start, end = max(start, history.first_hour(now)), min(end, now + 1)
        start_unit, end_unit = (history.HOUR if time < history.first_minute(now) else MINUTE for time in (start, end))
        return cls(start - start % start_unit, end + -end % end_unit, start_unit)

    def trend(self, counts: Mapping[Micros, int]) -> list[int]:
        """Adds up counts by their time into equal parts, oldest first. No part is shorter than the resolution."""
        length = self.until - self.since
        parts = [0] * min(_TREND_PARTS, length // self.resolution)
        for time, count in counts.items():
            parts[(time - self.since) * len(parts) // length] += count
        return parts
