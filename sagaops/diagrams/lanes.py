"""The lines that run beside a column of states, from where a branch leaves to the state that it joins."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from rich.text import Text

from sagaops.diagrams.drawing import Pen


@dataclass
class Route:
    """All the branches to one state, which share a lane."""

    arrival: int
    departures: Mapping[int, str]
    """The role of each branch, by its line."""

    @cached_property
    def lines(self) -> range:
        return range(min(self.arrival, *self.departures), max(self.arrival, *self.departures) + 1)

    def role_at(self, line: int) -> str:
        """That of the branches which pass there."""
        roles = {role for at, role in self.departures.items() if min(at, self.arrival) <= line <= max(at, self.arrival)}
        return "path" if "path" in roles else roles.pop() if len(roles) == 1 else "jump"


def assign_lanes(spans: Mapping[str, range], limit: int) -> dict[str, int]:
    """Short routes lie innermost, so that few lines cross. One that finds no room gets no lane."""
    taken: list[list[range]] = [[] for _ in range(limit)]
    lanes: dict[str, int] = {}
    for key, span in sorted(spans.items(), key=lambda item: len(item[1])):
        for lane, others in enumerate(taken):
            if all(span.stop <= other.start or other.stop <= span.start for other in others):
                others.append(span)
                lanes[key] = lane
                break
    return lanes


def gutter(routes: list[tuple[int, Route]], height: int, pen: Pen) -> list[Text]:
    """The left margin of each line. A line that merely crosses a lane passes behind it."""
    width = 2 * max((lane + 1 for lane, _ in routes), default=0) + 2
    cells = [[(" ", "line")] * width for _ in range(height)]
    columns = [(width - 4 - 2 * lane, route) for lane, route in routes]
    for column, route in columns:
        for line, role in {**route.departures, route.arrival: route.role_at(route.arrival)}.items():
            cells[line][column:] = [(stroke(role), role)] * (width - column)
        cells[route.arrival][-1] = ("▶", route.role_at(route.arrival))
    for column, route in columns:
        for line in route.lines:
            role = route.role_at(line)
            cells[line][column] = (_lane_sign(route, line, role), role)
    return [Text.assemble(*(pen(*cell) if cell[0] != " " else " " for cell in row)) for row in cells]


def stroke(role: str) -> str:
    return "╌" if role == "timeout" else "─"


def _lane_sign(route: Route, line: int, role: str) -> str:
    if line == route.lines[0]:
        return "╭"
    if line == route.lines[-1]:
        return "╰"
    if line == route.arrival or line in route.departures:
        return "├"
    return "╎" if role == "timeout" else "│"
