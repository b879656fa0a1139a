"""Whether the events, aliases and child sagas that a saga's steps name exist."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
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
