"""A diagram for the terminal, its source, and what stands beside it."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text
from textual.geometry import Size

from sagaops.diagrams import Diagram, counted_diagram, draw, instance_diagram, render
from sagaops.diagrams.timings import add_step_times
from sagaops.display import visible
from sagaops.presenting.outlook import condition_for_people
from sagaops.presenting.times import age
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.pages.instance import describe_instance
from sagaops.tui.pages.layout import grid
from sagaops.tui.places import Place, in_state, instances_of
from sagaops.tui.styled_text import MUTED, badge, instance_link, leading_to, one_line, prose
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import Operator, SagaInstance

_STYLES: Final = {"line": MUTED, "note": MUTED}
_MOST_BESIDE = 50
SUFFIXES: Final = {"Mermaid": ".mmd", "DOT": ".dot"}


class Picture(NamedTuple):
    diagram: Diagram
    sagas: list[str]
    saga: str | None
    """None for the whole system."""
    instance: SagaInstance | None = None

    @property
    def number(self) -> int:
        """The number of its tab. The system's is the last."""
        return self.sagas.index(self.saga) if self.saga else len(self.sagas)

    @property
    def landing(self) -> Place | None:
        """The instance's own state, or else the one with the most suspended instances."""
        if not self.saga:
            return None
        if self.instance:
            return in_state(self.saga, self.instance.state)
        worst = max(self.diagram.nodes.values(), key=lambda node: node.suspended)
        return in_state(self.saga, worst.key) if worst.suspended else None

    @property
    def legend(self) -> str:
        if self.instance:
            return "✓ the way it came · ↩ what undoes a step"
        return "× times taken · ↩ what undoes a step · ✗ rolls back" if self.saga else "◀─ hears · ─▶ causes"


def read_picture(operator: Operator, saga: str | None, correlation_id: str | None, is_system: bool) -> Picture:
    sagas = operator.sagas()
    if is_system or not sagas or (saga is not None and saga not in sagas):
        return Picture(counted_diagram(operator), sagas, None)
    saga = saga or sagas[0]
    if instance := correlation_id and operator.instances(saga).find_by_correlation(correlation_id):
        return Picture(instance_diagram(operator, instance), sagas, saga, instance)
    diagram = counted_diagram(operator, saga)
    add_step_times(diagram, operator.step_times(saga))
    return Picture(diagram, sagas, saga)


def draw_picture(picture: Picture, size: Size) -> RenderableType:
    if not picture.diagram.nodes:
        return Padding(Text("The ledger knows no saga yet. It learns of them when a worker starts.", MUTED), 1)
    drawing = draw(picture.diagram, size.width - 1, _STYLES)
    for key, region in drawing.regions.items():
        if picture.saga:
            _link_state(picture.saga, key, drawing.lines[region.start + 1], drawing.lines[region.start : region.stop])
        else:
            drawing.lines[region.start].stylize(leading_to(Place("graph", saga=key)))
    return Padding(Group(*map(one_line, drawing.lines)), (0, 0, 0, 1))


def _link_state(saga: str, state: str | None, name_line: Text, box: list[Text]) -> None:
    """The inside of the box leads to the state's instances, and a count of suspended or stalled ones to those."""
    corner = re.search("[╭╔┏][─═━╌]+▼?[─═━╌]*[╮╗┓]$", box[0].plain)
    if corner:
        name_line.stylize(leading_to(in_state(saga, state)), corner.start() + 2, corner.end() - 2)
    for line in box:
        for found in re.finditer(r"\S [\d,]+ (suspended|stalled)", line.plain):
            line.stylize(leading_to(in_state(saga, state, f"is:{found[1]}")), *found.span())


def source_of(diagram: Diagram, form: str) -> str:
    return render(diagram, form.lower()).decode()


def draw_source(picture: Picture, form: str, size: Size) -> RenderableType:
    source = Text(visible(source_of(picture.diagram, form).expandtabs(4), multiline=True))
    source.highlight_regex(r"-->|->|\bstate\b|\bclassDef\b|\bclass\b|\bsubgraph\b|\bdigraph\b", "blue")
    source.highlight_regex(r'"[^"\n]*"', "green")
    return Padding(source, (0, 0, 0, 1))


def describe_place(
    operator: Operator, picture: Picture, place: Place | None, spell_command: SpellCommand
) -> Description:
    if picture.instance:
        return describe_instance(operator, picture.instance, spell_command)
    if place is None:
        return Description("", {})
    text = place.filter or instances_of(place.saga).filter
    found = operator.instances().where(text).page(_MOST_BESIDE).items
    body = grid(_lines(found, operator)) if found else Text("No instance is here now.", MUTED)
    return Description(text, {"Newest instances here": body})


def _lines(instances: list[SagaInstance], operator: Operator) -> Iterator[tuple[Text, ...]]:
    now = operator.now()
    for each in instances:
        name = instance_link(each.saga, each.correlation_id)
        idle = Text(age(each.active_at, now).rjust(5), MUTED)
        yield name, badge(condition_for_people(each)), idle, one_line(prose(each.error or each.reason, MUTED, 200))
