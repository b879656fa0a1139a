"""A workflow in the terminal: a column of states, with branches on its left and compensations on its right."""

from dataclasses import dataclass, field
from itertools import pairwise

from rich.cells import cell_len
from rich.text import Text

from sagaops.diagrams.drawing import Drawing, Pen, cut, packed
from sagaops.diagrams.lanes import Route, assign_lanes, gutter, stroke
from sagaops.diagrams.model import ELSEWHERE, START, Diagram, Edge, EdgeKind, Node, NodeKind
from sagaops.display import visible
from sagaops_engine.definitions.model import COMPENSATING

_ROUND, _DOUBLE, _HEAVY, _DASHED = "╭─╮│╰┬╯", "╔═╗║╚╤╝", "┏━┓┃┗┯┛", "╭╌╮╎╰┬╯"
_BORDERS = {NodeKind.END: _DOUBLE, NodeKind.ROLLED_BACK: _DOUBLE, NodeKind.PLACEHOLDER: _DASHED}
_BORDER_ROLES = {NodeKind.END: "end", NodeKind.ROLLBACK: "undo", NodeKind.ROLLED_BACK: "undo"}
_EDGE_ROLES = {EdgeKind.TIMEOUT: "timeout", EdgeKind.FAIL: "fail", EdgeKind.REFUSED: "fail", EdgeKind.UNDO: "undo"}
_STEM = 6
"""The columns between the gutter and an edge's words."""


@dataclass
class _Line:
    body: Text
    undo: Text = field(default_factory=Text)


class Column:
    def __init__(self, diagram: Diagram, width: int, pen: Pen) -> None:
        self.diagram, self.pen = diagram, pen
        self.nodes = [node for node in diagram.nodes.values() if node.key != ELSEWHERE]
        self.below = {upper.key: lower.key for upper, lower in pairwise(self.nodes)}
        self.leaving = diagram.edges_from()
        self.lanes = assign_lanes(self._spans(), limit=width // 12)
        self.width = width - 2 * (max(self.lanes.values(), default=-1) + 2)
        self.name_width = min(max(cell_len(visible(node.label)) for node in self.nodes), self.width - 4)
        self.lines: list[_Line] = []
        self.arrivals: dict[str, int] = {}
        self.departures: dict[str, dict[int, str]] = {key: {} for key in self.lanes}

    def draw(self) -> Drawing:
        regions: dict[str | None, range] = {}
        entering: list[Edge] = []
        for node in self.nodes:
            if self.lines and not entering:
                self.lines.append(_Line(Text()))
            top = len(self.lines)
            self._box(node, entering)
            if node.key == START or not node.key.startswith("\0"):
                regions[None if node.key == START else node.key] = range(top, len(self.lines))
            entering = self._edges(node)
        return Drawing(self._joined(), regions)

    def _goes_down(self, edge: Edge) -> bool:
        return edge.target == self.below.get(edge.source) and edge.target != COMPENSATING

    def _wants_lane(self, edge: Edge) -> bool:
        return edge.target not in (edge.source, ELSEWHERE, COMPENSATING) and not self._goes_down(edge)

    def _spans(self) -> dict[str, range]:
        """In half states: a branch arrives at a state's box, and leaves from just under it."""
        place = {node.key: 2 * number for number, node in enumerate(self.nodes)}
        ends: dict[str, list[int]] = {}
        for edge in filter(self._wants_lane, self.diagram.edges):
            ends.setdefault(edge.target, [place[edge.target]]).append(place[edge.source] + 1)
        return {key: range(min(places), max(places) + 1) for key, places in ends.items()}

    def _box(self, node: Node, entering: list[Edge]) -> None:
        pen, role = self.pen, self._border_role(node)
        border = _HEAVY if node.is_current else _BORDERS.get(node.kind, _ROUND)
        left, bar, right, side, low_left, fork, low_right = tuple(border)
        name = cut(
            pen(node.label, "note" if self.diagram.shows_path and not node.on_path else "state"), self.name_width
        )
        name.pad_right(self.name_width - name.cell_len)
        rest, foot = bar * self.name_width, fork if self.leaving[node.key] else bar
        arrow = (
            pen("▼", self._role(max(entering, key=lambda edge: edge.on_path), "line")) if entering else pen(bar, role)
        )
        box = [
            Text.assemble(pen(left + bar, role), arrow, pen(rest + right, role)),
            Text.assemble(pen(side, role), " ", name, " ", pen(side, role)),
            pen(low_left + bar + foot + rest + low_right, role),
        ]
        self.arrivals[node.key] = len(self.lines) + 1
        badges = [
            *(pen(*badge) for badge in node.badges),
            pen(node.note, "fail" if node.kind is NodeKind.PLACEHOLDER else "note"),
        ]
        room = self.width - self.name_width - 5
        beside = list(packed(badges, room, gap="  "))
        if len(beside) > 1 or any(badge.cell_len > room for badge in badges):
            stem = pen("  │   " if self.leaving[node.key] else " " * _STEM, "line")
            box += [stem + line for line in packed(badges, self.width - _STEM, gap="  ")]
        elif beside:
            box[1] = Text.assemble(box[1], " ", beside[0])
        self.lines += map(_Line, box)

    def _border_role(self, node: Node) -> str:
        if node.suspended or node.stalled:
            return "suspended" if node.suspended else "stalled"
        if self.diagram.shows_path:
            return "path" if node.on_path else "line"
        return _BORDER_ROLES.get(node.kind, "line")

    def _role(self, edge: Edge, usual: str) -> str:
        return "path" if edge.on_path else _EDGE_ROLES.get(edge.kind, usual)

    def _edges(self, node: Node) -> list[Edge]:
        """Draws what leaves a state, and returns the edges that go straight down. Those come last."""
        edges = sorted(
            self.leaving[node.key],
            key=lambda edge: (self._goes_down(edge), edge.target != edge.source, not edge.is_join),
        )
        down = [edge for edge in edges if self._goes_down(edge)]
        for number, edge in enumerate(edges, 1):
            goes_on = number < len(edges) or bool(down)
            if self._wants_lane(edge) and edge.target in self.lanes:
                self.departures[edge.target][len(self.lines)] = self._role(edge, "jump")
            stem, under = self._stem(edge, goes_on), self.pen("  │   " if goes_on else " " * _STEM, "line")
            for line in self._words(edge, is_alternative=bool(down) and edge is not down[0] and self._goes_down(edge)):
                self.lines.append(_Line(stem + line.body, line.undo))
                stem = under
        return down

    def _stem(self, edge: Edge, goes_on: bool) -> Text:
        if self._goes_down(edge):
            return self.pen("  ╎   " if edge.kind is EdgeKind.TIMEOUT else "  │   ", self._role(edge, "line"))
        role, dash = self._role(edge, "jump"), stroke(_EDGE_ROLES.get(edge.kind, ""))
        if self._wants_lane(edge) and edge.target in self.lanes:
            return self.pen(f"{stroke(role) * 2}{'┤' if goes_on else '╯'}   ", role)
        sign = {edge.source: "↺", ELSEWHERE: "?", COMPENSATING: "✗"}.get(edge.target, "▶")
        return Text.assemble(self.pen("  ├" if goes_on else "  ╰", "line"), self.pen(f"{dash}{sign} ", role))

    def _words(self, edge: Edge, is_alternative: bool) -> list[_Line]:
        pen, aside = self.pen, self.diagram.shows_path and not edge.on_path
        target = "roll back" if edge.target == COMPENSATING else self.diagram.nodes[edge.target].label
        says_target = edge.target != edge.source and not self._goes_down(edge)
        role = "note" if aside else _EDGE_ROLES.get(edge.kind, "event")
        conjunction = ("and " if edge.is_join else "or ") if is_alternative else ""
        pieces = [
            pen(conjunction + edge.label, "event" if role == "fail" else role),
            pen(edge.step and f"· {edge.step}", "note"),
            pen(f"→ {target}" if says_target else "", "note" if aside else self._role(edge, "jump")),
            pen(f"({edge.note})" if edge.note and edge.kind is not EdgeKind.FAIL else "", "note"),
            pen(edge.badge, "path" if edge.on_path else "count"),
            pen(edge.timing, "note"),
        ]
        lines = self._with_undo(pieces, edge.undo)
        for action in edge.actions:
            lines += self._with_undo([pen(f"  {action.text}", "note")], action.undo)
        return lines

    def _with_undo(self, pieces: list[Text], undo: str | None) -> list[_Line]:
        room = self.width - _STEM
        lines = [_Line(line) for line in packed(pieces, room)]
        if undo:
            text = cut(self.pen(f"↩ undo: {undo}", "undo"), room - 2)
            if lines[-1].body.cell_len + 2 + text.cell_len > room:
                lines.append(_Line(Text()))
            lines[-1].undo = text
        return lines

    def _joined(self) -> list[Text]:
        routes = [(lane, Route(self.arrivals[key], self.departures[key])) for key, lane in self.lanes.items()]
        margins = gutter(routes, len(self.lines), self.pen)
        if any(edge.target == COMPENSATING for edge in self.diagram.edges):
            at = self.arrivals[COMPENSATING]
            margins[at] = margins[at][:-2] + self.pen("✗▶", "fail")
        undone = [line for line in self.lines if line.undo]
        column = min(
            max((line.body.cell_len + 4 for line in undone), default=0),
            self.width - max((line.undo.cell_len for line in undone), default=0),
        )
        joined = []
        for margin, line in zip(margins, self.lines, strict=True):
            gap = max(column - line.body.cell_len, 2)
            dot = "·" if line.body.cell_len > _STEM else " "
            leader = f" {dot * (gap - 2)} " if line.undo else ""
            joined.append(Text.assemble(margin, line.body, self.pen(leader, "line"), line.undo))
            joined[-1].rstrip()
        return joined
