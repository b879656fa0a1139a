"""How instances and ledger rows are listed."""

from collections.abc import Container
from datetime import datetime
from typing import TYPE_CHECKING

from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import StyledPart, toned
from sagaops.cli.output.tables import OutputColumn
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import condition_for_people, instance_remark, row_outlook, status_for_people
from sagaops.presenting.times import age, relative

if TYPE_CHECKING:
    from sagaops_engine.operating import LedgerRow, SagaInstance

INSTANCE_FIELDS = (
    *("saga", "correlation_id", "state", "suspended", "stalled", "condition", "retrying", "in_doubt", "rolling_back"),
    *("rolled_back", "finished", "stranded", "reason", "failing", "failure", "error"),
    *("created_at", "active_at", "entered_at", "deadline", "finished_at"),
    *("run", "parent_saga", "parent_id", "children", "open_children", "awaited_service", "note"),
)
ROW_FIELDS = (
    *("id", "saga", "correlation_id", "kind", "name", "is_undo", "status", "reason", "attention", "summary"),
    *("payload", "original_payload", "attempts", "error", "failure", "tries", "recorded_at", "due_at", "settled_at"),
    *("source", "target", "cause_id", "depth", "event", "for_row", "note", "worker", "idempotency_key"),
    *("event_id", "headers", "trace_id", "waits_for", "scheduled_for", "alias", "is_straggler", "relative"),
)


def instances_view(now: datetime, *, with_deadlines: bool = False) -> "ResultLayout[SagaInstance]":
    time: OutputColumn[SagaInstance] = (
        OutputColumn("DEADLINE", lambda each: relative(each.deadline, now))
        if with_deadlines
        else OutputColumn("IDLE", lambda each: age(each.active_at, now), spare=3)
    )
    return ResultLayout(
        INSTANCE_FIELDS,
        [
            OutputColumn("ID", lambda each: shown_id(each.correlation_id)),
            OutputColumn("SAGA", lambda each: each.saga, spare=1),
            OutputColumn("STATE", lambda each: each.state or ("-", "quiet")),
            OutputColumn("CONDITION", lambda each: toned(condition_for_people(each))),
            time,
            OutputColumn("DETAIL", lambda each: instance_remark(each, now, "quiet"), shrinks_to=14, spare=2),
        ],
    )


def rows_view(now: datetime | None, workflows: Container[str]) -> "ResultLayout[LedgerRow]":
    """Without `now`, for a stream that goes on, it shows times in place of ages."""
    when: OutputColumn[LedgerRow] = (
        OutputColumn("AGE", lambda each: age(each.recorded_at, now), spare=2)
        if now
        else OutputColumn("UTC", lambda each: f"{each.recorded_at:%H:%M:%S}", spare=2)
    )
    return ResultLayout(
        ROW_FIELDS,
        [
            OutputColumn("ROW", lambda each: str(each.id)),
            when,
            OutputColumn("SAGA", lambda each: each.saga or ("-", "quiet"), spare=3),
            OutputColumn("ID", lambda each: _owner(each, workflows)),
            OutputColumn("NAME", lambda each: each.title, shrinks_to=26),
            OutputColumn("STATUS", lambda each: toned(status_for_people(each))),
            OutputColumn("DETAIL", lambda each: row_detail(each, now), shrinks_to=12, spare=1, always=now is None),
        ],
    )


def _owner(row: "LedgerRow", workflows: Container[str]) -> StyledPart:
    """A reaction's id is generated, and its policy says more."""
    if row.saga in workflows and row.correlation_id:
        return shown_id(row.correlation_id)
    return f"({row.saga})" if row.event else "-", "quiet"


def row_detail(row: "LedgerRow", now: datetime | None = None) -> StyledPart | None:
    if said := row.summary or row.attention:
        return said
    if outlook := row_outlook(row, now):
        return outlook, "quiet"
    return (f"→ {row.target}", "quiet") if row.target and row.target != row.source else None
