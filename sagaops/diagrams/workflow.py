"""The states and moves of one saga or process manager."""

from sagaops.diagrams.model import (
    ANY_STATE,
    ELSEWHERE,
    ENDED,
    START,
    TOO_LATE,
    Diagram,
    Edge,
    EdgeKind,
    Node,
    NodeAction,
    NodeKind,
)
from sagaops.diagrams.process_edges import process_edges, states_that_end
from sagaops.diagrams.saga_edges import saga_edges
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, DefinitionKind
from sagaops_engine.definitions.outline import Outline

_UNDECLARED = {
    ANY_STATE: ("any state", NodeKind.PLACEHOLDER),
    ELSEWHERE: ("computed target", NodeKind.PLACEHOLDER),
    ENDED: ("ended", NodeKind.END),
    COMPENSATING: (COMPENSATING, NodeKind.ROLLBACK),
    COMPENSATED: (COMPENSATED, NodeKind.ROLLED_BACK),
    CANCELLED: (CANCELLED, NodeKind.ROLLED_BACK),
    TOO_LATE: ("when late", NodeKind.PLACEHOLDER),
}


def declared_diagram(outline: Outline) -> Diagram:
    diagram = Diagram(outline.name)
    diagram.add(Node(START, "start", NodeKind.START))
    is_saga = outline.kind is DefinitionKind.SAGA
    ends = {*outline.end_states, *(() if is_saga else states_that_end(outline))}
    for state in outline.states:
        join = f"waits for all {len(outline.joins[state])}" if state in outline.joins else ""
        diagram.add(Node(state, state, NodeKind.END if state in ends else NodeKind.STATE, join))
    diagram.edges += saga_edges(outline) if is_saga else process_edges(outline)
    if any(edge.target == COMPENSATING for edge in diagram.edges):
        diagram.edges.append(rollback_edge(outline, COMPENSATED))
    add_missing_nodes(diagram)
    return diagram


def rollback_edge(outline: Outline, end: str) -> Edge:
    last = (NodeAction(f"then {outline.after_rollback}"),) if outline.after_rollback else ()
    published = dict.fromkeys(event for verbs in outline.compensations.values() for event in verbs.publishes)
    actions = (*last, *(NodeAction(f"publishes {event}") for event in published))
    if end == CANCELLED:
        return Edge(COMPENSATING, end, EdgeKind.UNDO, "after a cancel")
    return Edge(COMPENSATING, end, EdgeKind.UNDO, "undo, newest first", actions=actions)


def node_for(diagram: Diagram, key: str) -> Node:
    label, kind = _UNDECLARED.get(key, (key, NodeKind.PLACEHOLDER))
    return diagram.add(Node(key, label, kind, "" if key in _UNDECLARED else "not declared"))


def add_missing_nodes(diagram: Diagram) -> None:
    """Gives every edge its ends, and puts the nodes that all diagrams share last."""
    for edge in diagram.edges:
        node_for(diagram, edge.source)
        node_for(diagram, edge.target)
    for key in _UNDECLARED:
        if key in diagram.nodes:
            diagram.nodes[key] = diagram.nodes.pop(key)
