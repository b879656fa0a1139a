"""What the ledger adds to a workflow's diagram: live numbers, or one instance's path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from sagaops.diagrams.model import ANY_STATE, ELSEWHERE, START, Diagram, Edge, EdgeKind, Node
from sagaops.diagrams.workflow import add_missing_nodes, declared_diagram, node_for, rollback_edge
from sagaops_engine.decisions.children import Notice
from sagaops_engine.decisions.interventions import CANCEL, COMPENSATE
from sagaops_engine.decisions.rows import REFUSED_LEG
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError

if TYPE_CHECKING:
    from sagaops_engine.operating import GraphCounts

PathMove: TypeAlias = tuple[str | None, str | None, str]
"""Source, target and the name of the row that led there. No source is a start, and no target a pruning."""

_NOTICES = {Notice.UNDO: "its parent rolls back", Notice.ROLLED_BACK: "a child rolls back"}


@dataclass(frozen=True)
class Trail:
    """Where one instance has been, and where it is."""

    correlation_id: str
    state: str | None
    moves: Sequence[PathMove] = ()
    suspended: bool = False
    stalled: bool = False


def workflow_diagram(outline: Outline, overlay: "GraphCounts | Trail | None" = None) -> Diagram:
    if outline.kind not in WORKFLOW_KINDS:
        raise InputError(f"{outline.name} is a {outline.kind}, which has no states. Draw the whole system to see it.")
    marker = _Marker(outline)
    if isinstance(overlay, Trail):
        marker.trace(overlay)
    elif overlay:
        marker.count(overlay)
    add_missing_nodes(marker.diagram)
    return marker.diagram


class _Marker:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.diagram = outline, declared_diagram(outline)
        self.leaving = self.diagram.edges_from()

    def count(self, counts: "GraphCounts") -> None:
        for state in {**counts.states, **counts.suspended, **counts.stalled}:
            total, suspended, stalled = (c.get(state, 0) for c in (counts.states, counts.suspended, counts.stalled))
            if total or suspended or stalled:
                node = self._node(state)
                node.count = (node.count or 0) + total
                node.suspended += suspended
                node.stalled += stalled
        for move, times in counts.moves.items():
            for edge in self._edges(*move) if times else ():
                edge.count += times

    def trace(self, trail: Trail) -> None:
        self.diagram.title += f" {trail.correlation_id}"
        self.diagram.shows_path = True
        for move in trail.moves:
            for edge in self._edges(*move):
                edge.on_path = self._node(edge.source).on_path = True
        node = self._node(trail.state)
        node.on_path = node.is_current = True
        node.suspended, node.stalled = int(trail.suspended), int(trail.stalled)

    def _key(self, state: str | None) -> str:
        return self.outline.renamed.get(state, state) if state else START

    def _node(self, state: str | None) -> Node:
        return node_for(self.diagram, self._key(state))

    def _edges(self, old_source: str | None, old_target: str | None, name: str) -> Iterator[Edge]:
        """A ledger row records only where it began and ended, so one row may stand for two moves."""
        source, target, outline = self._key(old_source), self._key(old_target), self.outline
        if not old_target or (source == target and old_source != old_target):
            return
        if source == COMPENSATING and name == REFUSED_LEG and target not in (COMPENSATED, CANCELLED):
            return  # The REFUSED edge was marked by the move into `compensating`.
        between = None
        if target in (COMPENSATED, CANCELLED):
            between = COMPENSATING
        elif source == START and outline.kind is DefinitionKind.PROCESS_MANAGER and target != COMPENSATING:
            between = outline.states[0]
        if between and between not in (source, target):
            yield self._edge(source, between, name)
            source = between
        yield self._edge(source, target, name)

    def _edge(self, source: str, target: str, name: str) -> Edge:
        own = self.leaving.setdefault(source, [])
        if found := next((edge for edge in own if _records(edge, target, name)), None):
            return found
        shared = self.leaving.get(ANY_STATE, [])
        like = next((edge for edge in shared if _records(edge, target, name)), None)
        if like and not self.diagram.shows_path:
            return like
        like = like or next((edge for edge in own + shared if _records(edge, ELSEWHERE, name)), None)
        if source == COMPENSATING:
            edge = rollback_edge(self.outline, target)
        elif like:
            note = "computed" if like.kind is EdgeKind.COMPUTED else like.note
            edge = replace(like, source=source, target=target, note=note, count=0, on_path=False)
        else:
            note = "operator" if name in (CANCEL, COMPENSATE) else ""
            edge = Edge(source, target, EdgeKind.OBSERVED, _NOTICES.get(name, name), name, note=note)
        own.append(edge)
        self.diagram.edges.append(edge)
        return edge


def _records(edge: Edge, target: str, name: str) -> bool:
    """Whether the ledger writes a move along this edge with that target and row name."""
    if edge.kind is EdgeKind.UNDO:
        return edge.target == target
    if edge.event is None and edge.kind in (EdgeKind.REFUSED, EdgeKind.FAIL):
        return target == COMPENSATING and "::" in name
    return (edge.target, edge.event) == (target, name)
