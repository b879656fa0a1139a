"""The overview, in as much detail as the terminal has room for."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text
from textual.geometry import Size

from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_of
from sagaops.presenting.times import age, brief, relative
from sagaops.tui.pages.attention import needs_attention, service_lines
from sagaops.tui.pages.charts import Sparkline
from sagaops.tui.pages.layout import Filled, and_more, grid
from sagaops.tui.pages.operation import operation_line
from sagaops.tui.pages.report import rollback_cells
from sagaops.tui.pages.row import remark_on
from sagaops.tui.pages.saga_counts import saga_card, saga_lines, saga_name
from sagaops.tui.places import Place, rows_of, the_row
from sagaops.tui.styled_text import LINE, MUTED, badge, dotted, link, one_line, prose, words
from sagaops_engine.operating import (
    FailureGroup,
    LedgerRow,
    OperationRecord,
    Operator,
    Overview,
    Series,
    Thresholds,
    rollback_waves,
)
from sagaops_engine.values import program
from sagaops_engine.values.text import counted

_MINUTES, _RECENT, _LATEST = 60, 6, 30
_FRAME, _CARD_WIDTH = 4, 48
_NO_SAGAS = f"The ledger knows no saga yet. It learns of them when a worker starts: {program.name} worker"


class OverviewData(NamedTuple):
    overview: Overview
    series: Series
    operations: list[OperationRecord]
    rows: list[LedgerRow]


def read_overview_data(operator: Operator) -> OverviewData:
    operations, rows = operator.audit(_RECENT).items, operator.rows().page(_LATEST).items
    return OverviewData(operator.overview(), operator.series(_MINUTES), operations, rows)


def draw_overview(data: OverviewData, groups: Sequence[FailureGroup] | None, size: Size) -> RenderableType:
    overview, is_roomy, is_tall = data.overview, size.width >= 100 and size.height >= 30, size.height >= 48
    attention: RenderableType = _attention(overview, groups, max(4, size.height // 3 if is_roomy else 0), size.width)
    working = list(service_lines(overview, holding_work=False))
    attention = Group(attention, _panel("Services", working)) if working else attention
    if not is_roomy:
        sagas = [line for saga in overview.sagas for line in saga_lines(saga)] or [Text(_NO_SAGAS, MUTED)]
        last_hour = [*_activity(data), *_rollbacks(overview, 2, is_wide=False)]
        return Group(attention, _panel("Last hour", last_hour), _panel("Sagas", sagas))
    charts = _across([_chart(*each, 6 if is_tall else 4) for each in _series(data.series)])
    cards = _cards(overview, size.width // _CARD_WIDTH)
    operations = _operations(data, _RECENT if is_tall else 3)
    page = Group(
        attention, charts, *cards, _across([("Workers", [*_workers(overview)]), ("Recent operations", operations)])
    )
    return Filled(page, size.height, partial(_latest, data))


def _attention(overview: Overview, groups: Sequence[FailureGroup] | None, most_groups: int, width: int) -> Panel:
    if lines := needs_attention(overview, groups, most_groups, width - _FRAME):
        is_serious = overview.suspended or any(rollback_waves(overview, Thresholds()))
        return _panel("Needs attention", lines, "red" if is_serious else "yellow")
    muted = Text(f" {counted(len(overview.mutes), 'failure group')} muted." * bool(overview.mutes), MUTED)
    return _panel("All is well", [Text.assemble(("✓ Nothing needs attention.", "green"), muted)])


def _latest(data: OverviewData, height: int) -> RenderableType | None:
    rows = data.rows[: max(0, height - 2)]
    lines = (
        (
            Text(relative(row.recorded_at, data.overview.at), MUTED),
            words(row.saga, MUTED),
            words(shown_id(row.correlation_id)),
            link(words(row.title), the_row(row.id)),
            badge(status_of(row)),
            one_line(prose(*remark_on(row, data.overview.at), limit=300)),
        )
        for row in rows
    )
    return _panel("Latest in the ledger", [grid(lines, right=[0])]) if len(rows) > 2 else None


def _panel(title: str | Text, lines: Sequence[RenderableType], edge: str = LINE) -> Panel:
    heading = Text(title, f"bold {edge if edge != LINE else 'white'}") if isinstance(title, str) else title
    return Panel(Group(*lines), box.ROUNDED, title=heading, title_align="left", border_style=edge)


def _across(panels: Sequence[tuple[str | Text, list[RenderableType]]], last_share: int = 1) -> Table:
    """Lays out panels side by side, equally tall."""
    table, height = Table.grid(expand=True), max(len(lines) for _, lines in panels)
    for share in (*[1] * (len(panels) - 1), last_share):
        table.add_column(ratio=share)
    table.add_row(*(_panel(title, [*lines, *[Text()] * (height - len(lines))]) for title, lines in panels))
    return table


def _series(series: Series) -> Iterator[tuple[str, Sequence[int], str, Place]]:
    yield "steps", series.processed, "green", rows_of(None, "status:processed", f"age:<{_MINUTES}m")
    yield "failures", series.failures, "red", Place("failures")


def _chart(noun: str, values: Sequence[int], style: str, place: Place, height: int) -> tuple[str, list[RenderableType]]:
    total = link(Text.assemble((f"{sum(values):,}", f"bold {style}"), " in the last hour"), place)
    axis = Table.grid(expand=True)
    axis.add_column()
    axis.add_column(justify="right")
    axis.add_row(Text(f"{_MINUTES}m ago", MUTED), Text("now", MUTED))
    summary = one_line(dotted([total, f"at most {max(values):,} a minute"]))
    return noun.capitalize(), [summary, Sparkline(values, style, height), axis]


def _activity(data: OverviewData) -> list[RenderableType]:
    lines = [
        (link(Text.assemble((f"{sum(values):,}", f"bold {style}"), f" {noun}"), place), Sparkline(values, style))
        for noun, values, style, place in _series(data.series)
    ]
    table = Table.grid(padding=(0, 2, 0, 0), expand=True)
    for ratio in (None, 1) * len(lines):
        table.add_column(ratio=ratio)
    table.add_row(*(part for line in lines for part in line))
    return [table, _pace(data.overview)]


def _pace(overview: Overview) -> Text:
    live = overview.live_workers
    workers = Text(f"● {counted(live, 'worker')}", "green") if live else Text("! no worker is running", "yellow")
    due = f"{sum(saga.due.value for saga in overview.sagas):,}{'+' * any(saga.due.capped for saga in overview.sagas)}"
    lag = "nothing is due" if overview.lag is None else f"{due} due, lag {brief(overview.lag)}"
    running = link(workers, rows_of(None, "status:running"))
    parts = [running, link(Text(lag), rows_of(None, "is:due"))]
    if overview.running:
        longest = f"longest step {brief(overview.running[0].seconds)}"
        parts.append(link(Text(longest), rows_of(overview.running[0].saga, "status:running")))
    return one_line(Text("   ").join(parts))


def _workers(overview: Overview) -> Iterator[RenderableType]:
    yield _pace(overview)
    for worker in overview.workers[:_RECENT]:
        silence = None if worker.live else Text(f"! silent for {age(worker.seen_at, overview.at)}", "yellow")
        said = [words(worker.id), silence, f"up {age(worker.started_at, overview.at)}", f"{worker.concurrency} at once"]
        yield one_line(dotted(said))
    yield from and_more(len(overview.workers) - _RECENT, f"See: {program.name} status")
    if not overview.workers:
        yield one_line(Text(f"Start one with: {program.name} worker", MUTED))


def _operations(data: OverviewData, most: int) -> list[RenderableType]:
    lines: list[RenderableType] = [
        one_line(words(relative(each.at, data.overview.at).ljust(11), MUTED) + operation_line(each))
        for each in data.operations[:most]
    ]
    return lines or [Text("Nobody has acted yet.", MUTED)]


def _rollbacks(overview: Overview, most: int, *, is_wide: bool) -> list[RenderableType]:
    reasons = overview.rollbacks
    rows = [rollback_cells(each, _MINUTES, is_wide) for each in reasons[:most]]
    if len(reasons) > most:
        rest = Text(f"+ {counted(len(reasons) - most, 'more reason')}", MUTED)
        rows.append([*[Text()] * (len(rows[0]) - 1), link(rest, Place("report", scope="Last hour"))])
    return [grid([row]) for row in _aligned(rows)]


def _aligned(rows: list[list[Text]]) -> list[list[Text]]:
    """Pads the first cells alike. Each row is a line of its own, since panels side by side count their lines."""
    width = max((row[0].cell_len for row in rows), default=0)
    return [[first + " " * (width - first.cell_len), *others] for first, *others in rows]


def _cards(overview: Overview, abreast: int) -> Iterator[RenderableType]:
    """The rollbacks take the room that the last row of sagas leaves, or else a row of their own above them."""
    cards: list[tuple[str | Text, list[RenderableType]]]
    cards = [(saga_name(saga), list(saga_card(saga))) for saga in overview.sagas if saga.is_workflow]
    if not cards:
        yield _panel("Sagas", [Text(_NO_SAGAS, MUTED)])
    title, spare = "Rolled back in the last hour", -len(cards) % abreast
    rollbacks = _rollbacks(overview, _RECENT, is_wide=spare != 1)
    if rollbacks and not spare:
        yield _panel(title, rollbacks)
    for start in range(0, len(cards), abreast):
        row = cards[start : start + abreast]
        if len(row) == abreast:
            yield _across(row)
        else:
            yield _across([*row, (title, rollbacks or [Text("None.", MUTED)])], last_share=spare)
