"""The edges of a process manager's diagram: one for each leg."""

from collections.abc import Iterator

from sagaops.diagrams.model import ANY_STATE, ENDED, START, Edge, EdgeKind, NodeAction
from sagaops_engine.decisions.rows import REFUSED_LEG
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.model import COMPENSATING
from sagaops_engine.definitions.outline import Outline, Step


def process_edges(outline: Outline) -> Iterator[Edge]:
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


def states_that_end(outline: Outline) -> set[str | None]:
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
