"""A diagram as DOT, and as the pictures that Graphviz makes of it."""

import html
from collections.abc import Iterable
from typing import Any, Literal

import graphviz

from sagaops.diagrams import palette
from sagaops.diagrams.model import Diagram, Edge, EdgeKind, Node, NodeKind
from sagaops.display import visible
from sagaops_engine.errors import ConfigurationError

_FONT = "Helvetica"
_SHAPES = {
    NodeKind.START: {"shape": "ellipse", "margin": "0.06,0.03"},
    NodeKind.END: {"peripheries": "2"},
    NodeKind.ROLLED_BACK: {"peripheries": "2"},
    NodeKind.PLACEHOLDER: {"style": "rounded,filled,dashed"},
    NodeKind.EVENT: {"height": "0.3", "margin": "0.12,0.04"},
    NodeKind.COMMAND: {"style": "filled"},
    NodeKind.POLICY: {"shape": "hexagon", "style": "filled", "margin": "0,0.02"},
    NodeKind.SERVICE: {"shape": "component", "style": "filled"},
    NodeKind.WORKFLOW: {"shape": "box3d", "style": "filled", "margin": "0.2,0.16"},
}


def to_dot(diagram: Diagram) -> str:
    return str(_graph(diagram).source)


def to_image(diagram: Diagram, format: Literal["svg", "png"]) -> bytes:
    graph = _graph(diagram)
    if format == "png":
        graph.attr(dpi="144")
    try:
        return bytes(graph.pipe(format=format, quiet=True))
    except graphviz.ExecutableNotFound:
        raise ConfigurationError(
            f"{format.upper()} needs Graphviz, and its program dot is not on the PATH. Install it with "
            "`apt install graphviz`, `brew install graphviz` or from https://graphviz.org/download/. "
            "The formats mermaid, dot and text work without it."
        ) from None
    except graphviz.CalledProcessError as error:
        said = visible(error.stderr.decode(errors="replace").strip(), limit=300)
        raise ConfigurationError(f"Graphviz could not draw {format.upper()}: {said}. Try another format.") from None


def _graph(diagram: Diagram) -> Any:
    graph = graphviz.Digraph(
        graph_attr={"fontname": _FONT, "fontsize": "15", "labelloc": "t", "pad": "0.25", "nodesep": "0.35"},
        node_attr={
            "fontname": _FONT,
            "fontsize": "12",
            "shape": "box",
            "style": "rounded,filled",
            "margin": "0.16,0.05",
        },
        edge_attr={"fontname": _FONT, "fontsize": "10", "arrowsize": "0.7"},
    )
    graph.attr(label=_label([(diagram.title, "title")]), rankdir="LR" if diagram.is_system else "TB", ranksep="0.4")
    ids, loops = diagram.ids(), diagram.loops()
    for number, (group, nodes) in enumerate(diagram.groups().items()):
        part = graphviz.Digraph(None if group is None else f"cluster_{number}")
        if group is not None:
            part.attr(
                label=_label([(group, "title")]), labeljust="l", fontsize="13", style="rounded", color=palette.FAINT
            )
        for node in nodes:
            part.node(ids[node.key], **_node_attributes(diagram, node, loops[node.key]))
        graph.subgraph(part)
    for edge in diagram.arrows:
        graph.edge(ids[edge.source], ids[edge.target], **_edge_attributes(diagram, edge))
    return graph


def _node_attributes(diagram: Diagram, node: Node, loops: list[str]) -> dict[str, str]:
    fill, outline = palette.node_colours(diagram, node)
    lines = [(node.label, "event" if node.kind is NodeKind.EVENT else "title"), (node.note, "note"), *node.badges]
    lines += [(loop, "note") for loop in loops]
    attributes = {"label": _label(lines), "fillcolor": fill, "color": outline, **_SHAPES.get(node.kind, {})}
    if node.is_current or node.suspended:
        attributes["penwidth"] = "2.5"
    if node.kind in (NodeKind.START, NodeKind.STATE):
        attributes["group"] = "chain"
    return attributes


def _edge_attributes(diagram: Diagram, edge: Edge) -> dict[str, str]:
    attributes = {"label": _label(edge.captions, "left"), "color": palette.edge_colour(diagram, edge)}
    if palette.is_dashed(edge):
        attributes["style"] = "dashed"
    if edge.on_path:
        attributes["penwidth"] = "2.5"
    if edge.kind is EdgeKind.NEXT and not diagram.is_system:
        attributes["weight"] = "20"
    return attributes


def _label(lines: Iterable[tuple[str, str]], align: str = "center") -> str:
    indent = '<td width="3"></td>' if align == "left" else ""
    rows = "".join(f'<tr>{indent}<td align="{align}">{_line(text, role)}</td></tr>' for text, role in lines if text)
    return f'<<table border="0" cellspacing="1" cellpadding="1">{rows}</table>>' if rows else ""


def _line(text: str, role: str) -> str:
    # Graphviz expands \N and the like even in HTML labels, and its parser loses a cell that holds only "]".
    escaped = html.escape(visible(text)).replace("\\", "\\\\").replace("]", "&#93;")
    size = ' point-size="10"' if role == "note" else ""
    bold = f"<b>{escaped}</b>" if role in ("title", "suspended", "stalled") else escaped
    return f'<font color="{palette.TEXT.get(role, palette.INK)}"{size}>{bold}</font>'
