"""Reads the totals of occurrences in a span of time."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from sagaops_engine.store import history, tallies
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import tallies as totals
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import MINUTE, Micros

_MINUTE_DIGITS = len(tallies.minute_label(0))


class Total(NamedTuple):
    saga: str
    parts: list[str]
    times: int
    at: Micros
    """The start of its minute or hour. Of the first one, where they are added up."""


def totals_of(
    snapshot: Snapshot, kind: str, sagas: Sequence[str], since: Micros, until: Micros, *, over_time: bool = False
) -> list[Total]:
    """Those of the minutes and hours that begin in the span. They are added up, unless `over_time`."""
    minute, parts = func.substr(totals.c.label, 1, _MINUTE_DIGITS), func.substr(totals.c.label, _MINUTE_DIGITS + 2)
    within = (
        select(totals.c.saga, parts.label("parts"), minute.label("minute"), totals.c.total)
        .where(totals.c.kind.in_((kind, history.hourly(kind))), totals.c.saga.in_(sagas))
        .where(totals.c.label >= tallies.minute_label(since), totals.c.label < tallies.minute_label(until + MINUTE - 1))
        .subquery()
    )
    query = select(within.c.saga, within.c.parts, func.sum(within.c.total), func.min(within.c.minute))
    found = snapshot.all(query.group_by(within.c.saga, within.c.parts, *([within.c.minute] if over_time else [])))
    return [Total(saga, text.split(SEPARATOR), int(times), int(at) * MINUTE) for saga, text, times, at in found]
