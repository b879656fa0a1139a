"""A diagram as a Mermaid flowchart, which unlike a state diagram can dash an edge."""

import re
from collections.abc import Iterable, Iterator

from sagaops.diagrams import palette
from sagaops.diagrams.model import Diagram, Edge, Node, NodeKind
from sagaops.display import visible

_SHAPES = {
    NodeKind.START: "(({}))",
    NodeKind.END: "([{}])",
    NodeKind.ROLLED_BACK: "([{}])",
    NodeKind.EVENT: "([{}])",
    NodeKind.COMMAND: "[{}]",
    NodeKind.POLICY: "{{{{{}}}}}",
    NodeKind.SERVICE: "[/{}/]",
    NodeKind.WORKFLOW: "[[{}]]",
}
_MEANINGFUL = re.compile(
    r"""
      ["#$%&'*+;<=>@\[\\\]^`{|}~]               # Mermaid's, HTML's or Markdown's
    | :(?!\ ) | (?<=www)\.                       # icons and links
    | (?<![^\W_])[-_.] | [-_.](?![^\W_])         # emphasis and lists, unless inside a word
    | (?<=^\d)\) | ^\  | \ $ | (?<=\ )\          # lists, and spaces that would be lost
    | (?<=direction)\                            # a statement, even within quotes
    """,
    re.VERBOSE,
)


def to_mermaid(diagram: Diagram) -> str:
    ids, arrows = diagram.ids(), diagram.arrows
    lines = [
        *_nodes(diagram, ids),
        *(f"{ids[edge.source]} {_arrow(edge)} {ids[edge.target]}" for edge in arrows),
        *_styles(diagram, ids, arrows),
    ]
    return "".join([f"flowchart {'LR' if diagram.is_system else 'TD'}\n", *(f"    {line}\n" for line in lines)])


def _quoted(lines: Iterable[str]) -> str:
    escaped = (_MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", visible(line)) for line in lines if line)
    return f'"{"<br>".join(escaped)}"'


def _nodes(diagram: Diagram, ids: dict[str, str]) -> Iterator[str]:
    loops = diagram.loops()
    for number, (group, nodes) in enumerate(diagram.groups().items()):
        lines = [ids[node.key] + _shape(node, loops[node.key]) for node in nodes]
        if group is None:
            yield from lines
        else:
            yield from (f"subgraph g{number}[{_quoted([group])}]", *(f"    {line}" for line in lines), "end")
            yield from (f"classDef d{number} fill:none,stroke:{palette.FAINT}", f"class g{number} d{number}")


def _shape(node: Node, loops: list[str]) -> str:
    label = _quoted([node.label, node.note, *(text for text, _ in node.badges), *loops])
    return _SHAPES.get(node.kind, "({})").format(label)


def _arrow(edge: Edge) -> str:
    arrow = "==>" if edge.on_path else "-.->" if palette.is_dashed(edge) else "-->"
    return f"{arrow}|{_quoted(text for text, _ in edge.captions)}|" if edge.captions else arrow


def _styles(diagram: Diagram, ids: dict[str, str], arrows: list[Edge]) -> Iterator[str]:
    classes: dict[str, list[str]] = {}
    for node in diagram.nodes.values():
        fill, outline = palette.node_colours(diagram, node)
        style = f"fill:{fill},stroke:{outline},color:{palette.INK}"
        style += ",stroke-dasharray:4 3" if node.kind is NodeKind.PLACEHOLDER else ""
        style += ",stroke-width:3px" if node.is_current or node.suspended else ""
        classes.setdefault(style, []).append(ids[node.key])
    for number, (style, members) in enumerate(classes.items()):
        yield from (f"classDef c{number} {style}", f"class {','.join(members)} c{number}")
    links: dict[str, list[str]] = {}
    for number, edge in enumerate(arrows):
        links.setdefault(palette.edge_colour(diagram, edge), []).append(str(number))
    yield from (f"linkStyle {','.join(numbers)} stroke:{colour}" for colour, numbers in links.items())
