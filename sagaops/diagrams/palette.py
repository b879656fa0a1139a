"""The colours of Mermaid and Graphviz pictures. Each only repeats what a shape or a word says."""

from sagaops.diagrams.model import Diagram, Edge, EdgeKind, Node, NodeKind

INK, GREY, FAINT = "#1f2937", "#64748b", "#b6c0cd"
BLUE, GREEN, AMBER, RED, VIOLET = "#2563eb", "#15803d", "#b45309", "#dc2626", "#7c3aed"

TEXT = {"note": GREY, "undo": VIOLET, "path": BLUE, "count": BLUE, "suspended": RED, "stalled": AMBER}

_NODES = {
    NodeKind.END: ("#ecfdf3", GREEN),
    NodeKind.ROLLBACK: ("#f5f3ff", VIOLET),
    NodeKind.ROLLED_BACK: ("#f5f3ff", VIOLET),
    NodeKind.PLACEHOLDER: ("#ffffff", GREY),
    NodeKind.EVENT: ("#fff7ed", AMBER),
    NodeKind.COMMAND: ("#eff6ff", BLUE),
    NodeKind.POLICY: ("#f5f3ff", VIOLET),
    NodeKind.WORKFLOW: ("#ecfdf3", GREEN),
}
_EDGES = {EdgeKind.FAIL: RED, EdgeKind.REFUSED: RED, EdgeKind.TIMEOUT: AMBER, EdgeKind.UNDO: VIOLET}


def node_colours(diagram: Diagram, node: Node) -> tuple[str, str]:
    """Fill and outline."""
    if node.suspended:
        return "#fee2e2", RED
    if node.stalled:
        return "#fef3c7", AMBER
    if diagram.shows_path:
        return ("#dbeafe", BLUE) if node.on_path else ("#ffffff", FAINT)
    return _NODES.get(node.kind, ("#f1f5f9", GREY))


def edge_colour(diagram: Diagram, edge: Edge) -> str:
    if diagram.shows_path:
        return BLUE if edge.on_path else FAINT
    return _EDGES.get(edge.kind, GREY)


def is_dashed(edge: Edge) -> bool:
    return edge.kind not in (EdgeKind.NEXT, EdgeKind.JUMP, EdgeKind.STAY)
