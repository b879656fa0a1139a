"""Mistakes in the events that a saga's steps schedule, the aliases that they bind and the children that they start."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error, warning
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import ENTRY
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.errors import suggestion


def verb_findings(definition: Definition, catalog: Catalog) -> Iterator[Finding]:
    outline = catalog.outlines[definition.name]
    schedulable = outline.steps_for.keys() - {outline.start_event}
    bound = {name for step in outline.steps for name in step.verbs.aliases}
    may_bind_any = None in bound or any(step.verbs.unreadable for step in outline.steps)
    for step, declared in zip(outline.steps, definition.steps, strict=True):
        source, who = definition.source_of(declared), f"{outline.name}.{step.name}"
        for event in filter(None, step.verbs.schedules):
            if event not in schedulable:
                advice = suggestion(event, schedulable)
                message = f"{who} schedules {event!r}, for which it has no @during step. {advice}"
                yield error(FindingKind.BAD_SCHEDULE, f"{who}.{event}", message, source)
        for child in filter(None, step.verbs.children):
            if child not in catalog.definitions:
                message = f"{who} starts the child {child}, which is not registered. Add it to App(sagas=[…])."
                yield error(FindingKind.UNKNOWN_CHILD, f"{who}.{child}", message, source)
        alias = step.correlate_by and step.correlate_by.alias
        if alias and alias not in bound and not may_bind_any:
            message = f"{who} goes by the alias {alias!r}, which no step binds. Call self.alias({alias!r}, value)."
            yield error(FindingKind.UNBOUND_ALIAS, f"{who}.{alias}", message, source)
        if bypassed := _step_bypassed_by(step, outline):
            message = (
                f"{who} runs on the scheduled {step.event!r} and moves on to {step.target!r}, as if "
                f"{bypassed.event!r} had come. For a reminder, call self.stay(). Otherwise call "
                f"self.transition_to({step.target!r})."
            )
            yield warning(FindingKind.REMINDER_MOVES_ON, who, message, source)


def _step_bypassed_by(step: Step, outline: Outline) -> Step | None:
    """For a scheduled event's step that names no way on: the step of an outside event that leads where it does."""
    scheduled, verbs = {event for each in outline.all_verbs for event in each.schedules}, step.verbs
    names_a_way = verbs.stays or verbs.jumps or verbs.may_jump_anywhere or not verbs.falls_through
    if step.event not in scheduled or step.target is None or step.join or names_a_way:
        return None
    rivals = (
        each for each in outline.steps if each.event not in (*scheduled, ENTRY) and {*each.states} & {*step.states}
    )
    return next((each for each in rivals if each.target == step.target and each.verbs.falls_through), None)
