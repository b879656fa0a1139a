"""The edges of a saga's diagram: each way in which a step, a timer or a child can move it on."""

from collections.abc import Iterator
from dataclasses import replace

from sagaops.diagrams.model import ANY_STATE, ELSEWHERE, START, TOO_LATE, Edge, EdgeKind, NodeAction
from sagaops_engine.decisions.children import Notice
from sagaops_engine.decisions.timers import TIMEOUT
from sagaops_engine.definitions.model import CHILDREN, COMPENSATING, ENTRY
from sagaops_engine.definitions.outline import Outline, Step

_TRIGGERS = {ENTRY: "on entry", CHILDREN: "children finished"}


def saga_edges(outline: Outline) -> Iterator[Edge]:
    for step in outline.steps:
        for source in (ANY_STATE,) if step.in_any_state else step.states:
            yield from _moves(step, _staying_edge(outline, step, source or START))
            if step.event == CHILDREN and source:
                yield Edge(source, COMPENSATING, EdgeKind.FAIL, "a child rolls back", Notice.ROLLED_BACK)
    for state, timeout in outline.timeouts.items():
        label = f"after {_duration(timeout.seconds)}"
        yield Edge(state, timeout.target or COMPENSATING, EdgeKind.TIMEOUT, label, TIMEOUT)
    for step in outline.late_steps.values():
        yield _staying_edge(outline, step, TOO_LATE)


def _staying_edge(outline: Outline, step: Step, source: str) -> Edge:
    # The row of an entry step or a CHILDREN step has the step's name, since no event starts it.
    label, row_name = _TRIGGERS.get(step.event, step.event), step.name if step.event in _TRIGGERS else step.event
    name = "" if step.name == step.event else step.name
    note = _notes(
        "join" if step.join else "",
        "scheduled" if any(step.event in verbs.schedules for verbs in outline.all_verbs) else "",
        f"by alias {step.correlate_by.alias}" if step.correlate_by and step.correlate_by.alias else "",
        "also after an end" if outline.again and source == START else "",
    )
    actions = tuple(_actions(step))
    return Edge(source, source, EdgeKind.STAY, label, row_name, name, note, step.compensate, actions, step.join)


def _actions(step: Step) -> Iterator[NodeAction]:
    verbs = step.verbs
    if step.uses:
        yield NodeAction(f"uses {step.uses}")
    for event in (*verbs.publishes, *([None] if verbs.computed_publish else [])):
        yield NodeAction(f"publishes {event or 'a computed event'}")
    yield from (NodeAction(f"schedules {event or 'a computed event'}") for event in verbs.schedules)
    if verbs.sets_deadline:
        yield NodeAction("sets the deadline")
    yield from (NodeAction(f"binds {name or 'a computed alias'}") for name in verbs.aliases)
    yield from (NodeAction(f"starts {saga or 'computed'} children", "those children") for saga in verbs.children)


def _moves(step: Step, stay: Edge) -> Iterator[Edge]:
    verbs = step.verbs
    if verbs.stays or (step.target is None and verbs.falls_through):
        yield replace(stay, note=_notes(stay.note, "repeats" if step.repeats else "stays"))
    if step.target and (verbs.falls_through or step.target in verbs.jumps):
        yield replace(stay, target=step.target, kind=EdgeKind.NEXT)
    for target in verbs.jumps:
        if target != step.target:
            note = _notes(stay.note, "enters it again" if target == stay.source else "")
            yield replace(stay, target=target, kind=EdgeKind.JUMP, note=note)
    if verbs.may_jump_anywhere:
        note = _notes(stay.note, "" if verbs.computed_jump else "source not read")
        yield replace(stay, target=ELSEWHERE, kind=EdgeKind.COMPUTED, note=note)
    if verbs.fails:
        yield replace(stay, target=COMPENSATING, kind=EdgeKind.FAIL, note="fails", undo=None, actions=())


def _notes(*notes: str) -> str:
    return ", ".join(filter(None, notes))


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size and seconds % size == 0:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.10g} s"
