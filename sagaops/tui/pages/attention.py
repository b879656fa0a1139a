"""The overview's first panel: whatever an operator should look at, worst first."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.rule import Rule
from rich.text import Text

from sagaops.presenting.labels import label
from sagaops.presenting.times import age, relative
from sagaops.presenting.trends import trend_line
from sagaops.tui.pages.failure import worst_of
from sagaops.tui.pages.layout import WrappedRow
from sagaops.tui.places import Place, instances_of, rows_of, waiting_for
from sagaops.tui.styled_text import LINE, MUTED, TONES, link, one_line, prose, short_title, tally, words
from sagaops_engine.operating import FailureGroup, Overview, Thresholds, problems, rollback_waves
from sagaops_engine.values.text import counted

ALERT_CONDITIONS = ("suspended", "in_doubt", "stranded", "stalled", "retrying")
UNGROUPED = Place("failures", scope="unread")
"""Holds the cursor for the largest group while the groups are being read."""
_DELAYS = ("unattended", "lag", "running")
"""The kinds of problem that no other line of the panel shows."""
_MOST_PROBLEMS = 2
_NAMED = ("late", "conflict", "defect")


def needs_attention(
    overview: Overview, groups: Sequence[FailureGroup] | None, most: int, width: int
) -> list[RenderableType]:
    """`groups` is None while they are being read, which takes longer than the rest."""
    overview, unmuted = overview.without_muted(), [group for group in groups or () if not group.mute]
    ranked = sorted(unmuted, key=lambda group: not (group.failed or group.in_doubt))
    counts = list(_counts(overview))
    if len(ranked) > most:
        counts.append(link(Text(f"+ {counted(len(ranked) - most, 'more failure group')}", MUTED), Place("failures")))
    lines: list[RenderableType] = [
        *service_lines(overview, holding_work=True),
        *_groups(ranked[:most], overview, width),
        *_waves(overview),
        *_delays(overview),
    ]
    if groups is None and (overview.suspended or overview.retrying):
        lines.insert(0, link(Text("Grouping the failures…", MUTED), UNGROUPED))
    if lines and counts and width >= 100:
        lines.append(Rule(style=LINE, characters="╌"))
    return [*lines, WrappedRow(counts, gap=2)] if counts else lines


def service_lines(overview: Overview, *, holding_work: bool) -> Iterator[Text]:
    """One for each service that is down or paused, or else one for each of the others."""
    for service in overview.services:
        if service.is_holding_work == holding_work:
            _, sign, tone = label(service.condition)
            line = Text.assemble((f"{sign} ", TONES[tone]), prose(service.summary(overview.at), limit=400))
            yield one_line(link(line, waiting_for(service.name)))


def _groups(groups: Sequence[FailureGroup], overview: Overview, width: int) -> Iterator[Text]:
    """The error is what tells most, so the other columns give way to it."""
    rows = [_group_cells(group, overview, width) for group in groups]
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    for group, cells in zip(groups, rows, strict=True):
        for cell, cell_width in zip(cells, widths, strict=True):
            cell.pad_right(cell_width - cell.cell_len)
        line = Text("  ").join([*cells, prose(f"{group.error_type}: {group.message}", limit=300)])
        line.truncate(width, overflow="ellipsis", pad=True)
        yield one_line(link(line, Place("failures", saga=group.saga, key=group.id)))


def _group_cells(group: FailureGroup, overview: Overview, width: int) -> list[Text]:
    status = worst_of(group)
    cells = [tally(group.count, status, "failing" if getattr(group, status) < group.count else None)]
    if width >= 100:
        cells.append(Text(trend_line(group.trend), TONES[label(status).tone]))
    if width >= 130:
        cells.append(words(relative(group.last_seen, overview.at), MUTED))
    if width >= 100:
        cells.append(words(group.saga, MUTED, 28))
    return [*cells, words(short_title(group), "bold", 28 if width >= 100 else 20)]


def _waves(overview: Overview) -> Iterator[Text]:
    for problem in rollback_waves(overview, Thresholds()):
        yield link(
            Text.assemble(("✗ ", "bold red"), prose(problem.message)),
            Place("report", saga=problem.saga, scope="Last hour"),
        )


def _delays(overview: Overview) -> Iterator[RenderableType]:
    delays = [each for each in problems(overview, Thresholds()) if each.kind in _DELAYS]
    found = list({each.saga: each for each in reversed(delays)}.values())[::-1]
    for problem in found[:_MOST_PROBLEMS]:
        rows = rows_of(problem.saga, "status:running" if problem.kind == "running" else "is:due")
        yield one_line(link(Text.assemble(("✗ ", "bold red"), prose(problem.message)), rows))
    if len(found) > _MOST_PROBLEMS:
        yield link(Text(f"✗ {counted(len(found) - _MOST_PROBLEMS, 'more delay')}", "red"), rows_of(None, "is:due"))
    for saga in overview.sagas:
        if saga.paused_since:
            said = words(f"! {saga.name} has been paused for {age(saga.paused_since, overview.at)}", "yellow")
            yield one_line(link(said, rows_of(saga.name, "is:open")))


def _counts(overview: Overview) -> Iterator[Text]:
    for condition in ALERT_CONDITIONS:
        if count := getattr(overview, condition):
            of_policies = any(getattr(saga, condition) for saga in overview.sagas if not saga.is_workflow)
            yield link(tally(count, condition), condition_place(None, condition, of_rows=of_policies))
    if overview.unclaimed_stalled:
        yield link(tally(overview.unclaimed_stalled, "warning", "unclaimed"), rows_of(None, "is:unclaimed"))
    waiting = overview.attention
    for count, noun, scope in (
        (waiting.get("late"), "late", "Late"),
        (waiting.get("conflict"), "conflict" if waiting.get("conflict") == 1 else "conflicts", "Conflicts"),
        (waiting.get("defect"), "unwound", "Unwound"),
        (overview.unrouted.value and overview.unrouted, "unrouted", "Unrouted"),
        (sum(count for reason, count in waiting.items() if reason not in _NAMED), "to check", "To check"),
    ):
        if count:
            yield link(tally(count, "unwound" if noun == "unwound" else "warning", noun), Place("stalled", scope=scope))


def condition_place(saga: str | None, condition: str, *, of_rows: bool) -> Place:
    """A policy's rows are in no list of instances."""
    rows = {"suspended": "status:failed,in_doubt is:open", "in_doubt": "status:in_doubt", "retrying": "is:retrying"}
    return rows_of(saga, rows[condition]) if of_rows and condition in rows else instances_of(saga, f"is:{condition}")
