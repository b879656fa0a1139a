"""What a commit counts for reports: step times, failed tries, recoveries and rollbacks.

The totals outlive the instances that they count, and `erase` does not reach them. So an occurrence holds only what the
application's code spells out, such as names and literals, and never an id, a message or any other value.
"""

import math
from typing import Final, NamedTuple, TypeAlias

from sagaops_engine.decisions.rows import Row
from sagaops_engine.values.text import digest

STEP_TIME: Final = "step_time"
"""With the step's name and the bucket of its duration."""
FAILED_TRY: Final = "failed_try"
"""With the failure group, and then its row's name, "undo" or nothing, the error's type and the frame."""
RECOVERY: Final = "recovery"
"""With the failure group that a row was last in before it went through."""
ROLLBACK: Final = "rollback"
"""With the fields of a `RollbackCause`."""
COMPLETION: Final = "completion"
"""An instance has finished without a rollback."""
KINDS: Final = (STEP_TIME, FAILED_TRY, RECOVERY, ROLLBACK, COMPLETION)

Occurrence: TypeAlias = tuple[str, ...]
"""One of the kinds, and then its parts."""

SHORTEST_STEP: Final = 0.001
"""In seconds. All quicker tries share the first bucket, so a commit of many adds to one total for each step."""
_BUCKETS_PER_DOUBLING = 4


class RollbackCause(NamedTuple):
    trigger: str
    """One of timeout, fail, error, refusal, child, parent and operator."""
    state: str
    """The state that the instance was in. Empty before its start."""
    name: str
    """Of the row that led to the rollback."""
    detail: str
    """An error's type, or as much of the reason given to `fail` as is a literal in the code."""


def step_time(step: str, seconds: float) -> Occurrence:
    if seconds < SHORTEST_STEP:
        return STEP_TIME, step, "0"
    return STEP_TIME, step, str(1 + int(math.log2(seconds / SHORTEST_STEP) * _BUCKETS_PER_DOUBLING))


def seconds_in(bucket: int) -> float:
    """The middle of a bucket, which is within a tenth of every duration in it. Zero for the first."""
    return SHORTEST_STEP * 2 ** ((bucket - 0.5) / _BUCKETS_PER_DOUBLING) if bucket else 0.0


def failure_group(row: Row) -> str:
    """The group of a row's last try."""
    last = row.detail.tries[-1]
    # An undo is kept apart from a forward call of the same command, since skipping means something else for it.
    return digest(row.saga, row.name, last.error_type, last.frame, *([row.kind] if row.is_undo else []), length=8)


def failed_try(row: Row) -> Occurrence:
    last = row.detail.tries[-1]
    return FAILED_TRY, failure_group(row), row.name, "undo" if row.is_undo else "", last.error_type, last.frame
