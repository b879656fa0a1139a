"""One saga's instances by state: in a few lines, or as a card of bars."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from sagaops.tui.pages.attention import ALERT_CONDITIONS, condition_place
from sagaops.tui.pages.charts import Bar
from sagaops.tui.pages.layout import WrappedRow, grid
from sagaops.tui.places import in_state, instances_of, rows_of
from sagaops.tui.styled_text import MUTED, link, one_line, tally, words
from sagaops_engine.operating import RESERVED_STATES, SagaStatus


def _alerts(saga: SagaStatus) -> Iterator[Text]:
    for condition in ALERT_CONDITIONS:
        if count := getattr(saga, condition):
            yield link(tally(count, condition), condition_place(saga.name, condition, of_rows=not saga.is_workflow))
    if saga.paused_since:
        yield Text("! paused", "yellow")


def saga_name(saga: SagaStatus) -> Text:
    name = words(saga.name, "bold white", 40)
    if not saga.is_workflow:
        return link(Text.assemble(name, " ", (saga.kind, MUTED)), rows_of(saga.name))
    return link(Text.assemble(name, " ", (f"{saga.total:,}", f"not bold {MUTED}")), instances_of(saga.name))


def _states(saga: SagaStatus) -> list[tuple[str | None, int]]:
    counts = [(None, saga.unstarted), *saga.states.items()]
    return [(state, count) for state, count in counts if count or state not in (None, *RESERVED_STATES)]


def saga_lines(saga: SagaStatus) -> Iterator[RenderableType]:
    yield WrappedRow([saga_name(saga), *_alerts(saga)], gap=2)
    pieces = (
        link(Text.assemble(f"{count:,} ", words(state or "not started", MUTED, 40)), in_state(saga.name, state))
        for state, count in _states(saga)
        if count
    )
    yield Padding(WrappedRow(pieces, gap=2), (0, 0, 0, 2))


def saga_card(saga: SagaStatus) -> Iterator[RenderableType]:
    states = _states(saga)
    names = [words(state or "not started", "" if count else MUTED, 26) for state, count in states]
    most, width = max((count for _, count in states), default=0), max((name.cell_len for name in names), default=0)
    yield one_line(Text("  ").join(_alerts(saga)) or Text("✓ no trouble", "green"))
    for name, (state, count) in zip(names, states, strict=True):
        amount = f"{count:,}".rjust(len(f"{most:,}") + 2 + width - name.cell_len)
        colour = "magenta" if state in RESERVED_STATES else "green" if state in saga.end_states else "blue"
        said = link(Text.assemble(name, (amount, "bold" if count else MUTED)), in_state(saga.name, state))
        yield grid([(said, Bar([(count, colour)], most))])
