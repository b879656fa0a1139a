"""The failure groups of a period, also those that have since recovered."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from sagaops_engine.decisions.occurrences import FAILED_TRY, RECOVERY
from sagaops_engine.operating.shared.row_text import row_title
from sagaops_engine.operating.status.failures import failures
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import from_datetime


class FailureHistory(Struct, frozen=True, kw_only=True):
    """One failure group during a period. It has no message, since the totals keep none."""

    id: str
    saga: str
    name: str
    is_undo: bool
    error_type: str
    frame: str
    status: Literal["failing", "recovered", "closed"]
    """As of now. The rows of a closed group were all skipped or rolled back."""
    tries: int
    """The failed ones in the period."""
    recovered: int
    """Rows that have gone through, from the start of the period until now."""
    failing: int
    """Rows that are in the group now."""
    trend: list[int]
    """The failed tries in each of some equal parts of the period, oldest first."""

    @property
    def title(self) -> str:
        return row_title(self.name, self.is_undo)


def failure_history(snapshot: Snapshot, sagas: Sequence[str], period: Period) -> list[FailureHistory]:
    """Those that are still failing come first, and then those with the most tries."""
    tries: dict[str, Counter[int]] = {}
    causes = {}
    for each in totals_of(snapshot, FAILED_TRY, sagas, period.since, period.until, over_time=True):
        group_id, name, undo, error_type, frame = each.parts
        tries.setdefault(group_id, Counter())[each.at] += each.times
        causes[group_id] = (each.saga, name, bool(undo), error_type, frame)
    recovered = {
        each.parts[0]: each.times for each in totals_of(snapshot, RECOVERY, sagas, period.since, snapshot.now + 1)
    }
    failing = {}
    for group in failures(snapshot):
        # One that was suspended before the period has had no try in it, but was failing all through.
        if group.saga in sagas and (group.id in causes or from_datetime(group.first_seen) < period.until):
            causes[group.id] = (group.saga, group.name, group.is_undo, group.error_type, group.frame)
            failing[group.id] = group.count
    found = [
        FailureHistory(
            id=group,
            saga=saga,
            name=name,
            is_undo=is_undo,
            error_type=error_type,
            frame=frame,
            status="failing" if group in failing else "recovered" if group in recovered else "closed",
            tries=tries.get(group, Counter()).total(),
            recovered=recovered.get(group, 0),
            failing=failing.get(group, 0),
            trend=period.trend(tries.get(group, {})),
        )
        for group, (saga, name, is_undo, error_type, frame) in causes.items()
    ]
    return sorted(found, key=lambda each: (not each.failing, -each.tries, each.id))
