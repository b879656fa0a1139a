"""The failure groups of a period, also those that have since recovered."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from sagaops_engine.decisions.occurrences import RECOVERY
from sagaops_engine.operating.status.failures import FailureCause, failed_tries, failures
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import from_datetime


class FailureHistory(FailureCause, frozen=True, kw_only=True):
    """One failure group during a period. It has no message, since the totals keep none."""

    status: Literal["failing", "recovered", "closed"]
    """As of now. The rows of a closed group were all skipped or rolled back."""
    attempts: int
    """The failed ones in the period."""
    recovered: int
    """Rows that have gone through, from the start of the period until now."""
    failing: int
    """Rows that are in the group now."""
    trend: list[int]
    """The failed tries in each of some equal parts of the period, oldest first."""


def failure_history(snapshot: Snapshot, sagas: Sequence[str], period: Period) -> list[FailureHistory]:
    """Those that are still failing come first, and then those with the most tries."""
    by_cause = failed_tries(snapshot, sagas, period)
    causes, tries = {cause.id: cause for cause in by_cause}, {cause.id: times for cause, times in by_cause.items()}
    recovered = {
        each.parts[0]: each.times for each in totals_of(snapshot, RECOVERY, sagas, period.since, snapshot.now + 1)
    }
    failing = {}
    for group in failures(snapshot):
        # One that was suspended before the period has had no try in it, but was failing all through.
        if group.saga in sagas and (group.id in causes or from_datetime(group.first_seen) < period.until):
            causes[group.id] = group
            failing[group.id] = group.count
    found = [
        FailureHistory(
            **{name: getattr(cause, name) for name in FailureCause.__struct_fields__},
            status="failing" if group in failing else "recovered" if group in recovered else "closed",
            attempts=tries.get(group, Counter()).total(),
            recovered=recovered.get(group, 0),
            failing=failing.get(group, 0),
            trend=period.trend(tries.get(group, {})),
        )
        for group, cause in causes.items()
    ]
    return sorted(found, key=lambda each: (not each.failing, -each.attempts, each.id))
