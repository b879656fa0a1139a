"""The whole system in the terminal: each declaration, with what it hears and what it causes."""

from collections.abc import Iterator

from rich.text import Text

from sagaops.diagrams.drawing import Drawing, Pen, cut, packed
from sagaops.diagrams.model import PARENT_OF, Diagram, Edge, EdgeKind, Node, NodeKind

_ORDER = (NodeKind.WORKFLOW, NodeKind.POLICY, NodeKind.COMMAND)
_VERB_WIDTH = 12


class SystemListing:
    def __init__(self, diagram: Diagram, width: int, pen: Pen) -> None:
        self.diagram, self.width, self.pen = diagram, width, pen
        self.leaving = diagram.edges_from()
        self.entering: dict[str, list[Edge]] = {key: [] for key in diagram.nodes}
        for edge in diagram.edges:
            self.entering[edge.target].append(edge)

    def draw(self) -> Drawing:
        drawing = Drawing()
        lines = drawing.lines
        for group, nodes in self.diagram.groups().items():
            declared = [node for kind in _ORDER for node in nodes if node.kind is kind]
            if declared:
                title = cut(self.pen(group or "Sagas", "state"), self.width - 8)
                rule = "─" * (self.width - title.cell_len - 4)
                lines.append(Text.assemble(self.pen("── ", "line"), title, " ", self.pen(rule, "line")))
            for node in declared:
                top = len(lines)
                lines += self._declaration(node)
                if node.kind is NodeKind.WORKFLOW:
                    drawing.regions[node.key] = range(top, len(lines))
                lines.append(Text())
        drawing.lines = lines[:-1] or [self.pen("Nothing is declared.", "note")]
        return drawing

    def _declaration(self, node: Node) -> Iterator[Text]:
        pen = self.pen
        yield from packed(
            [pen(node.label, "state"), pen(node.note, "note"), *(pen(*b) for b in node.badges)], self.width, "  "
        )
        edges = self.entering[node.key] if node.kind is not NodeKind.COMMAND else []
        edges = [*edges, *self.leaving[node.key]]
        for number, edge in enumerate(edges, 1):
            last, incoming = number == len(edges), edge.target == node.key
            verb, _, manner = (edge.label or "on").partition(", ")
            verb = "child of" if incoming and verb == PARENT_OF else verb
            role = "undo" if edge.kind is EdgeKind.UNDO else "note"
            stem = pen(f"{'╰' if last else '├'}{'◀─' if incoming else '─▶'} ", "line") + pen(
                verb.ljust(_VERB_WIDTH), role
            )
            pieces = [*self._other_end(edge, node, incoming), pen(manner, "note")]
            for line in packed(pieces, self.width - stem.cell_len):
                yield stem + line
                stem = pen(("" if last else "│").ljust(stem.cell_len), "line")

    def _other_end(self, edge: Edge, viewer: Node, incoming: bool) -> Iterator[Text]:
        """A command, or an event with those on its far side."""
        other = self.diagram.nodes[edge.source if incoming else edge.target]
        yield self.pen(self._name(other, viewer))
        yield self.pen(edge.note and f"({edge.note})", "note")
        if other.kind is NodeKind.PLACEHOLDER:
            yield self.pen(f"({other.note})", "fail")
        if other.kind is NodeKind.SERVICE:
            yield self.pen(f"({other.note})", "note")
        if other.kind is NodeKind.EVENT:
            far_edges = self.entering[other.key] if incoming else self.leaving[other.key]
            keys = [each.source if incoming else each.target for each in far_edges]
            names = [self._name(self.diagram.nodes[key], viewer) for key in dict.fromkeys(keys)]
            for number, name in enumerate(names, 1):
                arrow = "" if number > 1 else "← " if incoming else "→ "
                yield self.pen(arrow + name + ("," if number < len(names) else ""), "jump")

    def _name(self, node: Node, viewer: Node) -> str:
        return node.label if node.key.startswith("\0") or node.group == viewer.group else node.key
