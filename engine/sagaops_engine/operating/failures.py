"""Failed and retrying rows, grouped by cause: the saga, the row's name, the error's type and the frame."""

from collections import Counter
from datetime import datetime
from itertools import groupby

from msgspec import Struct

from sagaops_engine.decisions.rows import Status
from sagaops_engine.store.operating import failure_groups, reading
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import to_datetime


class FailureGroup(Struct, frozen=True, kw_only=True):
    id: str
    saga: str
    name: str
    error_type: str
    frame: str
    """The innermost frame of application code."""
    count: int
    failed: int
    retrying: int
    in_doubt: int
    first_seen: datetime
    last_seen: datetime
    message: str
    """This and the rest are from its newest row."""
    traceback: str
    sample_id: str
    sample_row_id: int


def failures(snapshot: Snapshot, group: str | None = None) -> list[FailureGroup]:
    """The largest first."""
    found = sorted(failure_groups.groups(snapshot, group), key=lambda part: part[0])
    samples = reading.bare_rows(snapshot, [part[-1] for part in found])
    groups = []
    for group_id, parts in groupby(found, key=lambda part: part[0]):
        _, statuses, counts, firsts, lasts, newest = zip(*parts, strict=True)
        by_status, row = Counter(dict(zip(statuses, counts, strict=True))), samples[max(newest)]
        groups.append(
            FailureGroup(
                id=group_id,
                saga=row.saga,
                name=row.name,
                error_type=row.detail.tries[-1].error_type,
                frame=row.detail.tries[-1].frame,
                count=by_status.total(),
                failed=by_status[Status.FAILED],
                retrying=by_status[Status.PENDING] + by_status[Status.RUNNING],
                in_doubt=by_status[Status.IN_DOUBT],
                first_seen=to_datetime(min(firsts)),
                last_seen=to_datetime(max(lasts)),
                message=row.detail.tries[-1].message,
                traceback=row.error or "",
                sample_id=row.correlation_id,
                sample_row_id=max(newest),
            )
        )
    return sorted(groups, key=lambda each: -each.count)
