"""Whether events and commands meet those that expect them."""

from collections.abc import Iterator
from difflib import get_close_matches

from sagaops_engine.checking.findings import Finding, FindingKind, error, warning
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import REFUSED, Command, Dispatch, domain_of
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.functions import Source
from sagaops_engine.errors import PayloadError, suggestion
from sagaops_engine.values import documents
from sagaops_engine.values.graphs import reached

_REFUSAL_FIELDS = ("reason", "command", "defect")


class Wiring:
    """Who sends and who hears each event and command, and the findings about that."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.external = {event for domain in catalog.domains.values() for event in domain.external}
        self.senders: dict[str, set[str]] = {}
        """The commands and sagas that send each event, under its bare and its qualified name."""
        for outline in catalog.outlines.values():
            for event in (*outline.emits, *outline.qualified, *outline.publishes):
                self.senders.setdefault(event, set()).add(outline.name)

    def findings(self) -> Iterator[Finding]:
        for definition in self.catalog.definitions.values():
            yield from self._never_emitted(definition)
            yield from self._dispatches(definition)
            yield from self._unheard(definition)
        yield from self._policy_cycles()

    def events_of(self, command: str) -> tuple[str, ...]:
        outline = self.catalog.outlines.get(command)
        return (*outline.emits, *outline.qualified) if outline else ()

    def policies_after(self, command: str) -> list[Definition]:
        recipients = self.catalog.recipients
        return [each for event in self.events_of(command) for each in recipients.get(event, ()) if each.trigger]

    def _never_emitted(self, definition: Definition) -> Iterator[Finding]:
        for event, steps in definition.steps_for.items() if definition.domain else ():
            if event != REFUSED and event not in self.senders and event not in self.external:
                known = {*self.senders, *self.external}
                message = (
                    f"{definition.name} waits for {event!r}, which nothing emits. If it comes from outside, "
                    f"add it to external= of the domain {definition.domain}.{_nearest(event, known)}"
                )
                if unsure := self._saga_with_computed_publish():
                    message += f" {unsure} may publish it under a computed name."
                source = definition.source_of(steps[0]) if steps else definition.source
                report = warning if unsure else error
                yield report(FindingKind.NEVER_EMITTED, f"{definition.name}.{event}", message, source)

    def _saga_with_computed_publish(self) -> str | None:
        outlines = self.catalog.outlines.values()
        return next((o.name for o in outlines if any(v.computed_publish or v.unreadable for v in o.all_verbs)), None)

    def _dispatches(self, definition: Definition) -> Iterator[Finding]:
        if definition.trigger_dispatch:
            yield from self._dispatch(definition, definition.trigger_dispatch, definition.source)
        for leg in definition.legs.values():
            for each in (each for dispatch in leg.dispatch for each in dispatch.with_undo()):
                yield from self._dispatch(definition, each, each.source, leg.event)

    def _dispatch(self, by: Definition, dispatch: Dispatch, source: Source, event: str = "") -> Iterator[Finding]:
        name, domain = dispatch.command, domain_of(dispatch.command)
        subject = f"{by.name}.{name.removeprefix(f'{by.domain}::')}"
        if domain not in self.catalog.domains:
            message = f"{by.name} asks for {name}, which will be refused: the domain {domain} is not loaded."
            yield warning(FindingKind.DOMAIN_NOT_LOADED, f"{by.name}.{domain}", message, source)
        elif name not in self.catalog.commands:
            message = (
                f"{by.name} asks for {name}, but there is no such command.{_nearest(name, set(self.catalog.commands))}"
            )
            yield error(FindingKind.UNKNOWN_COMMAND, subject, message, source)
        elif problem := _misfit(dispatch, self.catalog.commands[name], event):
            message = f"The arguments that {by.name} gives do not fit {name}: {problem.rstrip('.')}."
            yield error(FindingKind.BAD_ARGUMENTS, subject, message, source)

    def _unheard(self, definition: Definition) -> Iterator[Finding]:
        outline, recipients = self.catalog.outlines[definition.name], self.catalog.recipients
        heard = {bare for name, bare in outline.qualified.items() if name in recipients}
        sent = dict.fromkeys(outline.emits, definition.source)
        sources = [
            *map(definition.source_of, (*definition.steps, *definition.late_steps.values())),
            *(method.function.source for method in definition.compensation_methods.values()),
        ]
        for verbs, source in zip(outline.all_verbs, sources, strict=True):
            sent |= dict.fromkeys(verbs.publishes, source)
        for event, source in sent.items():
            if event not in recipients and event not in heard:
                message = (
                    f"Nobody handles {event!r} from {definition.name}, so it will be kept as unrouted."
                    + _nearest(event, recipients.keys() - self.senders.keys() - self.external)
                )
                yield warning(FindingKind.UNHEARD_EVENT, f"{definition.name}.{event}", message, source)

    def _policy_cycles(self) -> Iterator[Finding]:
        definitions = self.catalog.definitions.values()
        triggers = {each: self.policies_after(each.trigger) for each in definitions if each.trigger}
        leads_to = {policy: reached(triggered, triggers.__getitem__) for policy, triggered in triggers.items()}
        for policy, later in leads_to.items():
            names = sorted(each.name for each in later if policy in leads_to[each])
            if names and names[0] == policy.name:
                who = (
                    f"The policies {', '.join(names)} trigger each other"
                    if names[1:]
                    else f"{names[0]} triggers itself"
                )
                message = f"{who}. Unless a command refuses or emits nothing, only max_depth stops that."
                yield warning(FindingKind.POLICY_CYCLE, "+".join(names), message, policy.source)


def _nearest(wrong: str, known: set[str]) -> str:
    """Suggests a name only if it is very close, because an app's names resemble each other."""
    close = get_close_matches(wrong, sorted(known), n=1, cutoff=0.88)
    return f" {suggestion(wrong, close)}" if close else ""


def _misfit(dispatch: Dispatch, command: Command, event: str) -> str | None:
    """Why the arguments do not fit the command, if so. Events and rows have no declared fields, so a Ref passes."""
    function = command.function
    if dispatch.args is None:
        return function.misfit(_REFUSAL_FIELDS) if event == REFUSED else None
    if problem := function.misfit(dispatch.args):
        return problem
    try:
        for name, value in documents.to_document(dispatch.literal_arguments()).items():
            function.argument(name, value)
    except PayloadError as unfit:
        return str(unfit).removeprefix(f"The input does not fit {function.name}. ")
    return None
