"""Bounds the bytes of contexts and payloads that a worker holds, and that it writes in one transaction.

Each is copied several times on its way from or to the database. So a worker with large ones runs fewer at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.store.claims import Found
from sagaops_engine.store.services import WaitingRow

Sized = TypeVar("Sized", Found, WaitingRow)

BUDGET = 32 * 2**20
_BATCH = BUDGET // 4
_SMALL = 32 * 2**10
"""Instances up to this size are not counted, so that large ones never keep them out."""
_NO_LIMIT = 2**20


class MemoryBudget:
    def __init__(self) -> None:
        self._large: dict[tuple[str, str], int] = {}
        """The size of each large instance that the worker has a lease on."""
        self.claim_limit = _NO_LIMIT
        """After a claim that had to leave some, the next does not lock and measure many more than fitted."""

    def affordable(self, found: Sequence[Found]) -> Sequence[Found]:
        """As `fitting`, for a claim."""
        kept = self.fitting(found)
        self.claim_limit = _NO_LIMIT if len(kept) == len(found) else 2 * len(kept) + 8
        return kept

    def fitting(self, found: Sequence[Sized]) -> list[Sized]:
        """The rows whose instances fit. With nothing large held, the first always does."""
        room, kept = min(_BATCH, BUDGET - sum(self._large.copy().values())), []
        for row in found:
            if (size := row[-1]) <= _SMALL:
                kept.append(row)
            elif room > 0:
                room -= size
                kept.append(row)
        return kept

    @property
    def has_left_some(self) -> bool:
        return self.claim_limit != _NO_LIMIT

    def hold(self, job: Job) -> None:
        if (size := len(job.instance.context) + len(job.row.payload or "")) > _SMALL:
            self._large[job.row.saga, job.row.correlation_id] = size

    def release(self, jobs: Iterable[Job]) -> None:
        for job in jobs if self._large else ():
            self._large.pop((job.row.saga, job.row.correlation_id), None)


def in_batches(results: list[Result]) -> Iterator[list[Result]]:
    """Splits results where the contexts that they write come to a batch."""
    first = size = 0
    for position, result in enumerate(results, 1):
        if isinstance(outcome := result.outcome, Done) and outcome.context:
            size += len(outcome.context.text)
            if size > _BATCH:
                yield results[first:position]
                first, size = position, 0
    if first < len(results):
        yield results[first:]
