"""What happened in a period, from the running totals and the audit trail."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from sagaops_engine.decisions.occurrences import COMPLETION
from sagaops_engine.operating.actions.audit import OperationRecord, operations
from sagaops_engine.operating.shared.paging import Window
from sagaops_engine.operating.status.failure_history import FailureHistory, failure_history
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.operating.status.rollback_reasons import RollbackReason, rollback_reasons
from sagaops_engine.operating.status.step_times import StepTime, step_times
from sagaops_engine.store.operating.audit_trail import AuditFilter
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import to_datetime

MOST_OPERATIONS = 200


class Report(Struct, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    """The period that was asked for, widened to whole minutes, or to whole hours where it is more than a day ago."""
    completed: int
    """Instances that finished without a rollback."""
    failures: list[FailureHistory]
    rollbacks: list[RollbackReason]
    steps: list[StepTime]
    operations: list[OperationRecord]
    """The newest first."""
    has_more_operations: bool

    @property
    def rolled_back(self) -> int:
        return sum(each.count for each in self.rollbacks)

    @property
    def failed_attempts(self) -> int:
        return sum(each.attempts for each in self.failures)


def report(snapshot: Snapshot, saga: str | None, period: Period) -> Report:
    sagas: Sequence[str] = [saga] if saga else list(snapshot.outlines)
    acts = operations(snapshot, AuditFilter(saga, since=period.since, until=period.until), Window(MOST_OPERATIONS))
    return Report(
        since=to_datetime(period.since),
        until=to_datetime(period.until),
        completed=sum(each.times for each in totals_of(snapshot, COMPLETION, sagas, period.since, period.until)),
        failures=failure_history(snapshot, sagas, period),
        rollbacks=rollback_reasons(snapshot, sagas, period),
        steps=step_times(snapshot, sagas, period),
        operations=acts.items,
        has_more_operations=acts.has_older,
    )
