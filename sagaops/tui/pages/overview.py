"""The overview, in as much detail as the terminal has room for."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text
from textual.geometry import Size

from sagaops.presenting.labels import counted
from sagaops.presenting.times import age, brief, relative
from sagaops.tui.ink import LINE, MUTED, dotted, link, one_line, tally, words
from sagaops.tui.pages.attention import TROUBLES, needs_attention, trouble_place
from sagaops.tui.pages.charts import Bar, Sparkline
from sagaops.tui.pages.layout import Flow, and_more, grid
from sagaops.tui.places import Place, in_state, instances_of, rows_of
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.operating.audit import OperationRecord
from sagaops_engine.operating.failures import FailureGroup
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.overview import Overview, SagaStatus
from sagaops_engine.operating.charts import Series

_MINUTES, _RECENT = 60, 8
_FRAME = 4
_NO_SAGAS = "The ledger knows no saga yet. It learns of them when a worker starts: sagaops worker"


class Outlook(NamedTuple):
    overview: Overview
    failures: list[FailureGroup]
    series: Series
    operations: list[OperationRecord]


def read_outlook(operator: Operator) -> Outlook:
    return Outlook(operator.overview(), operator.failures(), operator.series(_MINUTES), operator.audit(_RECENT).items)


def draw_overview(outlook: Outlook, size: Size) -> RenderableType:
    overview, is_roomy, is_tall = outlook.overview, size.width >= 100 and size.height >= 30, size.height >= 45
    attention = needs_attention(overview, outlook.failures, 8 if is_tall else 4 if is_roomy else 3, size.width - _FRAME)
    if attention:
        first = _panel("Needs attention", attention, "red" if overview.suspended else "yellow")
    else:
        first = _panel("Needs attention", [Text("✓ Nothing does.", "green")])
    if not is_roomy:
        sagas = [line for saga in overview.sagas for line in _saga_lines(saga)] or [Text(_NO_SAGAS, MUTED)]
        return Group(first, _panel("Last hour", _activity(outlook)), _panel("Sagas", sagas))
    charts = _across([_chart(*each, 7 if is_tall else 3) for each in _series(outlook.series)])
    cards = _cards([saga for saga in overview.sagas if saga.is_workflow], size.width // 52)
    lists = [
        ("Workers", list(_workers(overview))),
        ("Recent operations", _operations(outlook, _RECENT if is_tall else 3)),
    ]
    return Group(first, charts, *cards, _across(lists))


def _panel(title: str | Text, lines: Sequence[RenderableType], edge: str = LINE) -> Panel:
    heading = Text(title, f"bold {edge if edge != LINE else 'white'}") if isinstance(title, str) else title
    return Panel(Group(*lines), box.ROUNDED, title=heading, title_align="left", border_style=edge)


def _across(panels: Sequence[tuple[str | Text, list[RenderableType]]]) -> Table:
    """Side by side, and equally tall."""
    table, height = Table.grid(expand=True), max(len(lines) for _, lines in panels)
    for _ in panels:
        table.add_column(ratio=1)
    table.add_row(*(_panel(title, [*lines, *[Text()] * (height - len(lines))]) for title, lines in panels))
    return table


def _series(series: Series) -> Iterator[tuple[str, Sequence[int], str, Place]]:
    yield "steps", series.processed, "green", rows_of(None, "status:processed")
    yield "failures", series.failures, "red", Place("failures")


def _chart(noun: str, values: Sequence[int], style: str, place: Place, height: int) -> tuple[str, list[RenderableType]]:
    total = link(Text.assemble((f"{sum(values):,}", f"bold {style}"), " in the last hour"), place)
    axis = Table.grid(expand=True)
    axis.add_column()
    axis.add_column(justify="right")
    axis.add_row(Text(f"{_MINUTES}m ago", MUTED), Text("now", MUTED))
    summary = one_line(dotted([total, f"at most {max(values):,} a minute"]))
    return noun.capitalize(), [summary, Sparkline(values, style, height), axis]


def _activity(outlook: Outlook) -> list[RenderableType]:
    lines = [
        (link(Text.assemble((f"{sum(values):,}", f"bold {style}"), f" {noun}"), place), Sparkline(values, style))
        for noun, values, style, place in _series(outlook.series)
    ]
    return [grid(lines), _pace(outlook.overview)]


def _pace(overview: Overview) -> Text:
    live = sum(worker.live for worker in overview.workers)
    workers = Text(f"● {counted(live, 'worker')}", "green") if live else Text("! no worker is running", "yellow")
    due = f"{sum(saga.due.value for saga in overview.sagas):,}{'+' * any(saga.due.capped for saga in overview.sagas)}"
    lag = "nothing is due" if overview.lag is None else f"{due} due, lag {brief(overview.lag)}"
    running = link(workers, rows_of(None, "status:running"))
    return one_line(Text("   ").join([running, link(Text(lag), rows_of(None, "is:due"))]))


def _workers(overview: Overview) -> Iterator[RenderableType]:
    yield _pace(overview)
    for worker in overview.workers[:_RECENT]:
        silence = None if worker.live else Text(f"! silent for {age(worker.seen_at, overview.at)}", "yellow")
        said = [words(worker.id), silence, f"up {age(worker.started_at, overview.at)}", f"{worker.concurrency} at once"]
        yield one_line(dotted(said))
    yield from and_more(len(overview.workers) - _RECENT)
    if not overview.workers:
        yield one_line(Text("Start one with: sagaops worker", MUTED))


def _operations(outlook: Outlook, most: int) -> list[RenderableType]:
    lines: list[RenderableType] = []
    for each in outlook.operations[:most]:
        what = Text.assemble(words(each.action.replace("_", " "), "bold"), " ", words(each.target, limit=60))
        when = Text(relative(each.at, outlook.overview.at).ljust(11), MUTED)
        lines.append(one_line(when + dotted([link(what, Place("audit", key=str(each.id))), each.actor, each.reason])))
    return lines or [Text("Nobody has acted yet.", MUTED)]


def _troubles(saga: SagaStatus) -> Iterator[Text]:
    for trouble in TROUBLES:
        if count := getattr(saga, trouble):
            yield link(tally(count, trouble), trouble_place(saga.name, trouble, of_rows=not saga.is_workflow))
    if saga.paused_since:
        yield Text("! paused", "yellow")


def _name(saga: SagaStatus) -> Text:
    name = words(saga.name, "bold white", 40)
    if not saga.is_workflow:
        return link(Text.assemble(name, " ", (saga.kind, MUTED)), rows_of(saga.name))
    return link(Text.assemble(name, " ", (f"{saga.total:,}", f"not bold {MUTED}")), instances_of(saga.name))


def _states(saga: SagaStatus) -> list[tuple[str | None, int]]:
    counts = [(None, saga.unstarted), *saga.states.items()]
    return [(state, count) for state, count in counts if count or state not in (None, *RESERVED_STATES)]


def _saga_lines(saga: SagaStatus) -> Iterator[RenderableType]:
    yield Flow([_name(saga), *_troubles(saga)], gap=2)
    pieces = (
        link(Text.assemble(f"{count:,} ", words(state or "not started", MUTED, 40)), in_state(saga.name, state))
        for state, count in _states(saga)
        if count
    )
    yield Padding(Flow(pieces, gap=2), (0, 0, 0, 2))


def _cards(sagas: Sequence[SagaStatus], abreast: int) -> Iterator[RenderableType]:
    if not sagas:
        yield _panel("Sagas", [Text(_NO_SAGAS, MUTED)])
    waiting = iter(sagas)
    while row := list(islice(waiting, abreast)):
        yield _across([(_name(saga), list(_card(saga))) for saga in row])


def _card(saga: SagaStatus) -> Iterator[RenderableType]:
    states = _states(saga)
    names = [words(state or "not started", "" if count else MUTED, 26) for state, count in states]
    most, width = max((count for _, count in states), default=0), max((name.cell_len for name in names), default=0)
    yield one_line(Text("  ").join(_troubles(saga)) or Text("✓ no trouble", "green"))
    for name, (state, count) in zip(names, states, strict=True):
        amount = f"{count:,}".rjust(len(f"{most:,}") + 2 + width - name.cell_len)
        colour = "magenta" if state in RESERVED_STATES else "green" if state in saga.end_states else "blue"
        said = link(Text.assemble(name, (amount, "bold" if count else MUTED)), in_state(saga.name, state))
        yield grid([(said, Bar([(count, colour)], most))])
