"""The command `report`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from sagaops.cli import inputs
from sagaops.cli.look.audit import operations_view
from sagaops.cli.output import details
from sagaops.cli.output.records import record_of
from sagaops.cli.output.streams import Stream, toned
from sagaops.cli.output.tables import Item, OutputColumn, write_table
from sagaops.cli.selection import SagaOption, which
from sagaops.cli.session import Session
from sagaops.presenting.times import step_time
from sagaops.presenting.trends import trend_line
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import FailureHistory, RollbackReason, StepTime


_FAILURES: "list[OutputColumn[FailureHistory]]" = [
    OutputColumn("GROUP", lambda each: (each.id, "strong")),
    OutputColumn("NOW", lambda each: toned(each.status)),
    OutputColumn("ATTEMPTS", lambda each: each.attempts),
    OutputColumn("TREND", lambda each: trend_line(each.trend), spare=1),
    OutputColumn("FAILING", lambda each: each.failing, spare=3),
    OutputColumn("RECOVERED", lambda each: each.recovered, spare=4),
    OutputColumn("SAGA", lambda each: each.saga, spare=2),
    OutputColumn("STEP", lambda each: each.title, shrinks_to=16),
    OutputColumn("ERROR", lambda each: each.error_type.rpartition(".")[2], shrinks_to=16),
]
ROLLBACKS: "list[OutputColumn[RollbackReason]]" = [
    OutputColumn("COUNT", lambda each: each.count),
    OutputColumn("TREND", lambda each: trend_line(each.trend), spare=1),
    OutputColumn("SAGA", lambda each: each.saga, shrinks_to=16),
    OutputColumn("REASON", lambda each: each.reason, shrinks_to=30),
]
_STEPS: "list[OutputColumn[StepTime]]" = [
    OutputColumn("   P50", lambda each: step_time(each.p50).rjust(6)),
    OutputColumn("   P95", lambda each: step_time(each.p95).rjust(6)),
    OutputColumn("ATTEMPTS", lambda each: each.attempts),
    OutputColumn("SAGA", lambda each: each.saga, shrinks_to=16),
    OutputColumn("STEP", lambda each: each.step, shrinks_to=24),
]


def report_command(
    session: Session,
    since: Annotated[str, which("--since", "From this age or timestamp. A day ago unless given.", "TIME")] = "1d",
    until: Annotated[str | None, which("--until", "Up to this age or timestamp.", "TIME")] = None,
    saga: SagaOption = None,
) -> None:
    """Sum up a period: failures, rollbacks, operations and step times.

    Examples:
      sagaops report --since 2h
      sagaops report --since 2026-03-01T02:00Z --until 2026-03-01T04:00Z --json
    """
    session.format_among(["table", "json", "jsonl"])
    start, end = inputs.point_in_time(since, "--since"), inputs.optional_point_in_time(until, "--until")
    report, out = session.operator.report(start, end, saga), session.stdout
    if session.results.one(record_of(report) | record_of(report, ("rolled_back", "failed_attempts"))):
        return
    out.line((f"From {report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC", "strong"))
    failed = counted(report.failed_attempts, "failed attempt")
    out.line(f"{report.completed:,} completed, {report.rolled_back:,} rolled back, {failed}")
    _section(out, "Failure groups", _FAILURES, report.failures)
    _section(out, "Rollbacks", ROLLBACKS, report.rollbacks)
    _section(out, "Operations", operations_view(session.operator.now()).columns, report.operations)
    if report.has_more_operations:
        period = ("--since", report.since.isoformat(), "--until", report.until.isoformat())
        session.suggest("There are more. For all of them", "audit", *period)
    _section(out, "Step times", _STEPS, report.steps)


def _section(out: Stream, title: str, columns: Sequence[OutputColumn[Item]], items: Sequence[Item]) -> None:
    details.heading(out, title)
    write_table(out, columns, items)
    if not items:
        out.line(("None.", "quiet"))
