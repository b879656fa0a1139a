"""From an app's outlines, or from a ledger, to a diagram."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sagaops.diagrams.model import Diagram, NodeKind
from sagaops.diagrams.overlays import Trail, workflow_diagram
from sagaops.diagrams.system import system_diagram
from sagaops_engine.definitions.model import WORKFLOW_KINDS
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import NotFoundError, suggestion

if TYPE_CHECKING:
    from sagaops_engine.operating import Operator, SagaInstance


def diagram_of(outlines: Mapping[str, Outline], name: str | None = None) -> Diagram:
    """One saga or process manager, or with no name the whole system."""
    return system_diagram(outlines.values()) if name is None else workflow_diagram(_outline(outlines, name))


def counted_diagram(operator: "Operator", name: str | None = None) -> Diagram:
    """As `diagram_of`, with the ledger's live numbers."""
    outlines = operator.outlines()
    if name is not None:
        return workflow_diagram(_outline(outlines, name), operator.graph_counts(name))
    diagram = system_diagram(outlines.values())
    for node in diagram.nodes.values():
        if node.kind is NodeKind.WORKFLOW:
            counts = operator.graph_counts(node.key)
            by_state = (counts.states, counts.suspended, counts.stalled)
            node.count, node.suspended, node.stalled = (sum(each.values()) for each in by_state)
    return diagram


def instance_diagram(operator: "Operator", instance: "SagaInstance") -> Diagram:
    """The path that an instance has taken in its newest run, and where it is."""
    moves = [(row.source, row.target, row.name) for row in instance.history() if row.target]
    starts = [position for position, (source, _, _) in enumerate(moves) if source is None]
    moves = moves[max(starts, default=0) :]
    trail = Trail(instance.correlation_id, instance.state, moves, instance.suspended, instance.stalled)
    return workflow_diagram(operator.outline(instance.saga), trail)


def _outline(outlines: Mapping[str, Outline], name: str) -> Outline:
    if name not in outlines:
        workflows = (each.name for each in outlines.values() if each.kind in WORKFLOW_KINDS)
        raise NotFoundError(f"There is no saga {name!r}. {suggestion(name, workflows)}")
    return outlines[name]
