"""Failed and retrying rows, grouped by cause: the saga, the row's name, the error's type and the frame."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from sagaops_engine.decisions.occurrences import FAILED_TRY
from sagaops_engine.operating.shared.notes import Mute, Note, current_mutes, notes_on_groups
from sagaops_engine.operating.shared.row_text import row_title
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.store.operating import failure_groups, reading
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import Micros, to_datetime


class FailureCause(Struct, frozen=True, kw_only=True):
    """What the rows of one failure group have in common."""

    id: str
    saga: str
    name: str
    is_undo: bool
    error_type: str
    frame: str
    """The innermost frame of application code."""

    @property
    def title(self) -> str:
        return row_title(self.name, self.is_undo)


class FailureGroup(FailureCause, frozen=True, kw_only=True):
    count: int
    failed: int
    retrying: int
    in_doubt: int
    unwound: int
    """Defects that a process manager has unwound. They cannot be resumed, and stay until `ack`."""
    first_seen: datetime
    last_seen: datetime
    trend: list[int]
    """Its failed tries in each five minutes of the last hour, oldest first."""
    message: str
    """This and the rest are from its newest row."""
    traceback: str
    sample_id: str
    sample_row_id: int
    mute: Mute | None
    notes: list[Note]
    """Oldest first."""


def failed_tries(snapshot: Snapshot, sagas: Sequence[str], period: Period) -> dict[FailureCause, Counter[Micros]]:
    """How many each group has had, by the minute or hour."""
    tries: dict[FailureCause, Counter[Micros]] = {}
    for each in totals_of(snapshot, FAILED_TRY, sagas, period.since, period.until, over_time=True):
        group, name, undo, error_type, frame = each.parts
        cause = FailureCause(
            id=group, saga=each.saga, name=name, is_undo=bool(undo), error_type=error_type, frame=frame
        )
        tries.setdefault(cause, Counter())[each.at] += each.times
    return tries


def has_had_tries(snapshot: Snapshot, group: str) -> bool:
    kept = totals_of(snapshot, FAILED_TRY, list(snapshot.outlines), 0, snapshot.now + 1)
    return any(each.parts[0] == group for each in kept)


def failures(snapshot: Snapshot, group: str | None = None) -> list[FailureGroup]:
    """The largest first."""
    if not (found := failure_groups.groups(snapshot, group)):
        return []
    samples = reading.shown_rows(snapshot, [part[-1] for part in found])
    last_hour, sagas = Period.last(snapshot, 60), list({row.saga for row in samples.values()})
    tries = {cause.id: times for cause, times in failed_tries(snapshot, sagas, last_hour).items()}
    mutes, notes = current_mutes(snapshot), notes_on_groups(snapshot, [part[0] for part in found])
    groups = []
    for group_id, count, failed, in_doubt, unwound, first, last, newest in found:
        row = samples[newest]
        groups.append(
            FailureGroup(
                id=group_id,
                saga=row.saga,
                name=row.name,
                is_undo=row.is_undo,
                error_type=row.detail.tries[-1].error_type,
                frame=row.detail.tries[-1].frame,
                count=count,
                failed=failed,
                retrying=count - failed - in_doubt - unwound,
                in_doubt=in_doubt,
                unwound=unwound,
                first_seen=to_datetime(first),
                last_seen=to_datetime(last),
                trend=last_hour.trend(tries.get(group_id, {})),
                message=row.detail.tries[-1].message,
                traceback=row.error or "",
                sample_id=row.correlation_id,
                sample_row_id=newest,
                mute=mutes.get(group_id),
                notes=[each for each in notes if each.group == group_id],
            )
        )
    return sorted(groups, key=lambda each: (-each.count, each.id))
