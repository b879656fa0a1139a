"""The states and moves of one saga or process manager."""

from collections.abc import Iterator
from dataclasses import replace

from sagaops.diagrams.model import (
    ANY_STATE,
    ELSEWHERE,
    ENDED,
    START,
    Diagram,
    Edge,
    EdgeKind,
    Node,
    NodeAction,
    NodeKind,
)
from sagaops_engine.decisions.rows import REFUSED_LEG
from sagaops_engine.decisions.timers import TIMEOUT
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, DefinitionKind
from sagaops_engine.definitions.outline import Outline, Step

_UNDECLARED = {
    ANY_STATE: ("any state", NodeKind.PLACEHOLDER),
    ELSEWHERE: ("computed target", NodeKind.PLACEHOLDER),
    ENDED: ("ended", NodeKind.END),
    COMPENSATING: (COMPENSATING, NodeKind.ROLLBACK),
    COMPENSATED: (COMPENSATED, NodeKind.ROLLED_BACK),
    CANCELLED: (CANCELLED, NodeKind.ROLLED_BACK),
}


def declared_diagram(outline: Outline) -> Diagram:
    diagram = Diagram(outline.name)
    diagram.add(Node(START, "start", NodeKind.START))
    ends = outline.end_states or _states_that_end(outline)
    for state in outline.states:
        diagram.add(Node(state, state, NodeKind.END if state in ends else NodeKind.STATE))
    diagram.edges += _saga_edges(outline) if outline.kind is DefinitionKind.SAGA else _process_edges(outline)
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


def _saga_edges(outline: Outline) -> Iterator[Edge]:
    for step in outline.steps:
        for source in (ANY_STATE,) if step.in_any_state else step.states:
            yield from _step_edges(step, source or START)
    for state, timeout in outline.timeouts.items():
        label = f"after {_duration(timeout.seconds)}"
        yield Edge(state, timeout.target or COMPENSATING, EdgeKind.TIMEOUT, label, TIMEOUT)


def _step_edges(step: Step, source: str) -> Iterator[Edge]:
    verbs = step.verbs
    published = (*verbs.publishes, *(["a computed event"] if verbs.computed_publish else []))
    actions = tuple(NodeAction(f"publishes {event}") for event in published)
    name = "" if step.name == step.event else step.name
    edge = Edge(source, source, EdgeKind.STAY, step.event, step.event, name, undo=step.compensate, actions=actions)
    if step.target is None and verbs.falls_through:
        yield replace(edge, note="repeats" if step.repeats else "stays")
    elif step.target and (verbs.falls_through or step.target in verbs.jumps):
        yield replace(edge, target=step.target, kind=EdgeKind.NEXT)
    for target in verbs.jumps:
        if target != step.target:
            yield replace(edge, target=target, kind=EdgeKind.JUMP)
    if verbs.may_jump_anywhere:
        note = "" if verbs.computed_jump else "source not read"
        yield replace(edge, target=ELSEWHERE, kind=EdgeKind.COMPUTED, note=note)
    if verbs.fails:
        yield replace(edge, target=COMPENSATING, kind=EdgeKind.FAIL, note="fails", undo=None, actions=())


def _process_edges(outline: Outline) -> Iterator[Edge]:
    first, event = outline.states[0], outline.start_event
    legs = [_leg_edge(outline, leg) for leg in outline.steps]
    opening = Edge(START, first, EdgeKind.NEXT, event or "", event)
    for leg in legs:
        if (leg.source, leg.target, leg.event, leg.note) == (first, first, event, ""):
            opening.actions = leg.actions  # A start's leg that stays is, to the reader, the start itself.
            legs.remove(leg)
            break
    yield from (opening, *legs)
    for state in _refused_with_nothing_done(outline):
        yield Edge(state, COMPENSATING, EdgeKind.FAIL, "first command refused")
    for event in outline.end_events:
        if all(leg.event != event for leg in outline.steps):
            yield Edge(ANY_STATE, ENDED, EdgeKind.NEXT, event)


def _leg_edge(outline: Outline, leg: Step) -> Edge:
    source, target, own = leg.states[0] or START, leg.target or START, f"{outline.domain}::"
    actions = tuple(
        NodeAction(f"runs {each.command.removeprefix(own)}", each.undo and each.undo.removeprefix(own))
        for each in leg.commands
    )
    if leg.event == REFUSED:
        return Edge(source, target, EdgeKind.REFUSED, REFUSED_LEG, note="undoes first", actions=actions)
    note = "ends" if leg.event in outline.end_events else "repeats" if leg.repeats else ""
    kind = EdgeKind.STAY if source == target else EdgeKind.NEXT
    return Edge(source, target, kind, leg.event, leg.event, note=note, actions=actions)


def _states_that_end(outline: Outline) -> set[str | None]:
    """Those of a process manager that only an end event leads to."""
    open_in = {outline.states[0], *(leg.target for leg in outline.steps if leg.event not in outline.end_events)}
    return {leg.target for leg in outline.steps} - open_in


def _refused_with_nothing_done(outline: Outline) -> list[str]:
    """The states in which a refusal ends the instance as `compensated`, for want of a REFUSED leg."""
    answered = {leg.states[0] for leg in outline.steps if leg.event == REFUSED}
    opening = [leg for leg in outline.steps if (leg.states[0], leg.event) == (outline.states[0], outline.start_event)]
    legs = opening or [leg for leg in outline.steps if leg.states[0] == outline.states[0]]
    idle: set[str | None] = set()
    for leg in legs:
        if not leg.commands and leg.event != REFUSED and leg.target not in idle:
            idle.add(leg.target)
            legs += [each for each in outline.steps if each.states[0] == leg.target]
    first = {leg.target for leg in legs if leg.commands and leg.event != REFUSED}
    return [state for state in outline.states if state in first - answered]


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size and seconds % size == 0:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.10g} s"
