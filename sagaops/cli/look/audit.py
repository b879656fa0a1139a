"""The command `audit`."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from sagaops.cli import inputs
from sagaops.cli.exits import UsageError
from sagaops.cli.output import details
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import toned
from sagaops.cli.output.tables import OutputColumn
from sagaops.cli.selection import LimitOption, SagaOption, which
from sagaops.cli.session import Session
from sagaops.presenting.labels import label, shown_id
from sagaops.presenting.times import dated, relative

if TYPE_CHECKING:
    from sagaops_engine.operating import OperationRecord, Outcome, Page

_PAGE = 200


def audit_command(
    session: Session,
    operation: Annotated[
        int | None, Argument(metavar="[OPERATION]", help="Show each instance's outcome in this operation.")
    ] = None,
    saga: SagaOption = None,
    id: Annotated[str | None, which("--id", "On this instance.", "ID")] = None,
    since: Annotated[str | None, which("--since", "From this age or timestamp, such as 2h.", "TIME")] = None,
    until: Annotated[str | None, which("--until", "Before this age or timestamp.", "TIME")] = None,
    search: Annotated[str | None, which("--search", "With these words in who, what or why.", "WORDS")] = None,
    limit: LimitOption = None,
) -> None:
    """List who did what, when and why.

    Examples:
      sagaops audit
      sagaops audit --id ORDER-42
      sagaops audit --since 1d --search gateway
      sagaops audit 17 --format csv
    """
    results, operator = session.results, session.operator
    if operation is not None:
        if {saga, id, since, until, search} != {None}:
            raise UsageError("Options such as --saga and --id choose operations. Give them or an operation, not both.")
        return _show_operation(session, operator.operation(operation), limit)
    start, end = inputs.optional_point_in_time(since, "--since"), inputs.optional_point_in_time(until, "--until")
    read_page = partial(
        operator.audit, _PAGE, saga=saga, correlation_id=id, since=start, until=end, search=search or ""
    )
    found, view = _operations(read_page), operations_view(operator.now())
    results.many(view, found, limit=limit, total=lambda: "them", if_none="No operation matches.")
    return None


def operations_view(now: datetime) -> "ResultLayout[OperationRecord]":
    return ResultLayout(
        ("id", "at", "actor", "action", "target", "reason", "taken", "refused"),
        [
            OutputColumn("OP", lambda each: str(each.id)),
            OutputColumn("WHEN", lambda each: relative(each.at, now)),
            OutputColumn("WHO", lambda each: each.actor, shrinks_to=10),
            OutputColumn("ACTION", lambda each: each.action.replace("_", "-")),
            OutputColumn("ON", lambda each: each.target, shrinks_to=28),
            OutputColumn("TAKEN", lambda each: each.taken or None, spare=1),
            OutputColumn("REFUSED", lambda each: each.refused or None, spare=2),
            OutputColumn("REASON", lambda each: each.reason, shrinks_to=14),
        ],
    )


def _operations(read_page: "Callable[..., Page[OperationRecord]]") -> "Iterator[OperationRecord]":
    cursor = None
    while True:
        page = read_page(older_than=cursor)
        yield from page.items
        if not page.has_older:
            return
        cursor = page.items[-1].cursor


def _show_operation(session: Session, operation: "OperationRecord", limit: int | None) -> None:
    out, outcomes = session.stdout, operation.outcomes or {}
    if session.results.is_for_people:
        out.line((f"Operation {operation.id}: {operation.action.replace('_', '-')} {operation.target}", "strong"))
        known = {
            "Who": operation.actor,
            "When": dated(operation.at, session.operator.now()),
            "Reason": operation.reason,
            "Outcomes": ", ".join(f"{count:,} {label(name).words}" for name, count in outcomes.items() if count),
        }
        details.facts(out, known)
        if any(outcomes.values()):
            out.line()
    view: ResultLayout[Outcome] = ResultLayout(
        ("saga", "correlation_id", "row_id", "at", "outcome", "detail"),
        [
            OutputColumn("ID", lambda each: shown_id(each.correlation_id)),
            OutputColumn("SAGA", lambda each: each.saga, spare=1),
            OutputColumn("ROW", lambda each: str(each.row_id or ""), spare=2),
            OutputColumn("OUTCOME", lambda each: toned(each.outcome)),
            OutputColumn("DETAIL", lambda each: each.detail, shrinks_to=16),
        ],
    )
    total = f"{sum(outcomes.values()):,}"
    session.results.many(view, session.operator.outcomes(operation.id), limit=limit, total=lambda: total)
