"""A timeline for people."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sagaops.presenting.times import brief

if TYPE_CHECKING:
    from sagaops_engine.operating import Moment


def folded(moments: Iterable["Moment"]) -> Iterator["Moment"]:
    """Makes one moment of a row's attempts that failed alike, one after another. It has the time of the last."""
    for (is_attempt, _, _), alike in groupby(moments, lambda each: (each.kind == "attempt", each.row_id, each.text)):
        first, *later = alike
        if is_attempt and later:
            took = brief((later[-1].at - first.at).total_seconds())
            yield replace(later[-1], text=f"×{len(later) + 1} in {took}: {first.text}")
        else:
            yield from (first, *later)
