"""What happened in a period: failure groups, rollbacks, operations and step times."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text
from textual.geometry import Size

from sagaops.presenting.labels import label
from sagaops.presenting.times import step_time
from sagaops.presenting.trends import trend_line
from sagaops.tui.pages.layout import grid
from sagaops.tui.pages.operation import operation_line
from sagaops.tui.places import Place, rolled_back_for
from sagaops.tui.styled_text import LINE, MUTED, TONES, badge, dotted, link, one_line, prose, short_title, tally, words
from sagaops_engine.operating import FailureHistory, Report, RollbackReason, StepTime
from sagaops_engine.values.text import counted

_MOST_OPERATIONS = 10


def draw_report(report: Report, minutes: int, size: Size) -> RenderableType:
    is_wide = size.width >= 100
    totals = [
        tally(report.completed, "finished", "completed"),
        tally(report.rolled_back, "rolled_back"),
        Text(counted(report.failed_attempts, "failed attempt"), "red" if report.failed_attempts else MUTED),
    ]
    latest = report.operations[:_MOST_OPERATIONS]
    operations = [(Text(f"{each.at:%m-%d %H:%M}", MUTED), one_line(operation_line(each))) for each in latest]
    has_more = report.has_more_operations or len(report.operations) > len(latest)
    page = Group(
        dotted(totals),
        _section("Failure groups", (_failure(each, is_wide) for each in report.failures), right=[1]),
        _section("Rollbacks", (rollback_cells(each, minutes, is_wide) for each in report.rollbacks)),
        _section("Operations", operations),
        *[Text("… and more. Press 7 for all.", MUTED)] * has_more,
        _section("Step times", map(_step, report.steps), right=[0, 1, 2]),
    )
    return Padding(page, (0, 1))


def _section(title: str, rows: Iterable[Sequence[Text]], right: Sequence[int] = ()) -> RenderableType:
    lines = list(rows)
    heading = Rule(Text(title, "bold"), style=LINE, align="left")
    return Group(Text(), heading, grid(lines, right=right) if lines else Text("None.", MUTED))


def _failure(group: FailureHistory, is_wide: bool) -> list[Text]:
    count = group.failing or group.recovered
    status = tally(count, group.status) if count else badge(group.status)
    return [
        link(status, Place("failures", saga=group.saga, key=group.id)) if group.failing else status,
        Text(counted(group.attempts, "attempt")),
        Text(trend_line(group.trend), TONES[label(group.status).tone]),
        *[words(group.saga, MUTED, 28)] * is_wide,
        one_line(Text.assemble(words(short_title(group), "bold", 40), "  ", words(group.error_type))),
    ]


def rollback_cells(reason: RollbackReason, minutes: int, is_wide: bool) -> list[Text]:
    return [
        link(Text(f"{label('rolled_back').sign} {reason.count:,}", "bold magenta"), rolled_back_for(reason, minutes)),
        *[Text(trend_line(reason.trend), "magenta")] * is_wide,
        one_line(dotted([prose(reason.reason), reason.saga])),
    ]


def _step(step: StepTime) -> list[Text]:
    return [
        Text.assemble(("p50 ", MUTED), step_time(step.p50).rjust(5)),
        Text.assemble(("p95 ", MUTED), step_time(step.p95).rjust(5)),
        Text(f"×{step.attempts:,}", MUTED),
        one_line(dotted([words(step.step, "bold"), None if step.saga == step.step else step.saga])),
    ]
