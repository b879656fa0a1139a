"""The whole system: which events lead to which commands, through which policies and workflows."""

from collections.abc import Iterable

from sagaops.diagrams.model import PARENT_OF, Diagram, Edge, EdgeKind, Node, NodeKind
from sagaops_engine.definitions.commands import REFUSED, domain_of
from sagaops_engine.definitions.model import CHILDREN, ENTRY, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.definitions.service import Limits


def system_diagram(outlines: Iterable[Outline]) -> Diagram:
    """A declaration's key is its name."""
    in_order = sorted(outlines, key=lambda each: (each.domain or "", each.kind is DefinitionKind.COMMAND, each.name))
    return _System(in_order).diagram


class _System:
    def __init__(self, outlines: list[Outline]) -> None:
        self.diagram = Diagram("System", is_system=True)
        self.domains = {outline.domain for outline in outlines}
        self.bare_names = {name: bare for each in outlines for name, bare in each.qualified.items()}
        self._linked: set[tuple[str, str, str]] = set()
        for outline in outlines:
            self.diagram.add(_declaration(outline))
        for outline in outlines:
            self._link_output(outline)
        for outline in outlines:
            self._link_input(outline)

    def _link_output(self, outline: Outline) -> None:
        name = outline.name
        for event in outline.emits:
            self._link(name, self._event(event, outline.domain), "emits")
        for event in outline.publishes:
            self._link(name, self._event(event, None), "publishes")
        for child in dict.fromkeys(saga for verbs in outline.all_verbs for saga in verbs.children if saga):
            self._link(name, self.diagram.add(Node(child, child, NodeKind.PLACEHOLDER, "not declared")).key, PARENT_OF)
        own = (*(step.uses for step in (*outline.steps, *outline.late_steps.values())), outline.uses)
        for service in filter(None, (*own, *outline.compensation_uses.values())):
            node = Node(f"\0\0{service}", service, NodeKind.SERVICE, _describe(outline.services.get(service, Limits())))
            self._link(name, self.diagram.add(node).key, "uses")
        if outline.trigger:
            self._link(name, self._command(outline.trigger), "runs, for each row" if outline.for_each else "runs")
        for each in (each for step in outline.steps for each in step.commands):
            self._link(name, self._command(each.command), "runs")
            if each.undo:
                self._link(name, self._command(each.undo), "undoes with", EdgeKind.UNDO)

    def _link_input(self, outline: Outline) -> None:
        scheduled = {event for verbs in outline.all_verbs for event in verbs.schedules}
        heard = (step.event for step in outline.steps if step.event not in (REFUSED, ENTRY, CHILDREN))
        events = {event: "scheduled" if event in scheduled else "" for event in heard}
        events |= dict.fromkeys(outline.end_events, "ends on")
        if start := outline.start_event:
            events.pop(start, None)
            events = {start: "starts on" if outline.kind in WORKFLOW_KINDS else ""} | events
        for event, label in events.items():
            bare = self.bare_names.get(event, event)
            note = "" if bare == event else f"from {event.removesuffix(bare)}*"
            self._link(self._event(bare, outline.domain), outline.name, label, note=note)

    def _event(self, name: str, domain: str | None) -> str:
        return self.diagram.add(Node(f"\0{name}", name, NodeKind.EVENT, group=domain)).key

    def _command(self, name: str) -> str:
        domain = domain_of(name)
        note = "not declared" if domain in self.domains else "domain not loaded"
        return self.diagram.add(Node(name, name.partition("::")[2], NodeKind.PLACEHOLDER, note, domain)).key

    def _link(self, source: str, target: str, label: str, kind: EdgeKind = EdgeKind.NEXT, note: str = "") -> None:
        if (source, target, label + note) not in self._linked:
            self._linked.add((source, target, label + note))
            self.diagram.edges.append(Edge(source, target, kind, label, note=note))


def _describe(limits: Limits) -> str:
    at_once = [f"{limits.concurrency:,} at once"] if limits.concurrency else []
    return ", ".join(["service", *at_once, *([f"{limits.per_second:g} a second"] if limits.per_second else [])])


def _declaration(outline: Outline) -> Node:
    name, domain = outline.name, outline.domain
    if outline.kind is DefinitionKind.COMMAND:
        return Node(name, name.partition("::")[2], NodeKind.COMMAND, f"{outline.effect} command", domain)
    kind = NodeKind.POLICY if outline.kind is DefinitionKind.POLICY else NodeKind.WORKFLOW
    return Node(name, name, kind, outline.kind.replace("_", " "), domain)
