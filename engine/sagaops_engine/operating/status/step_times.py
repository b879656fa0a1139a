"""How long steps, compensations and commands take, from a histogram of each."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from sagaops_engine.decisions.occurrences import STEP_TIME, seconds_in
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot


class StepTime(Struct, frozen=True, kw_only=True):
    """Percentiles are in seconds, to within a tenth, over all tries, failed ones too. Under 1 ms counts as 0."""

    saga: str
    step: str
    """The name of a method or a command."""
    attempts: int
    p50: float
    p95: float


def step_times(snapshot: Snapshot, sagas: Sequence[str], period: Period) -> list[StepTime]:
    """The slowest first."""
    histograms: dict[tuple[str, str], Counter[int]] = {}
    for each in totals_of(snapshot, STEP_TIME, sagas, period.since, period.until):
        step, bucket = each.parts
        histograms.setdefault((each.saga, step), Counter())[int(bucket)] += each.times
    found = [
        StepTime(saga=saga, step=step, attempts=tries.total(), p50=_percentile(tries, 50), p95=_percentile(tries, 95))
        for (saga, step), tries in histograms.items()
    ]
    return sorted(found, key=lambda each: (-each.p95, -each.p50, each.saga, each.step))


def _percentile(histogram: Counter[int], percent: int) -> float:
    buckets, wanted = sorted(histogram), percent * histogram.total()
    reached = accumulate(histogram[bucket] for bucket in buckets)
    bucket = next(bucket for bucket, count in zip(buckets, reached, strict=True) if 100 * count >= wanted)
    return float(f"{seconds_in(bucket):.3g}")
