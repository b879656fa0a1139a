"""Whether a saga's states and compensations can all come into play."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error, warning
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.functions import Source
from sagaops_engine.definitions.model import ENTRY
from sagaops_engine.definitions.outline import Step
from sagaops_engine.errors import suggestion
from sagaops_engine.values.graphs import reached


class SagaCheck:
    """The findings about one saga. `exits` holds the states that each state leads to. None is before the start."""

    def __init__(self, definition: Definition, catalog: Catalog) -> None:
        outline = catalog.outlines[definition.name]
        self.definition, self.outline, self.name, self.catalog = definition, outline, definition.name, catalog
        self.steps = list(zip(outline.steps, map(definition.source_of, definition.steps), strict=True))
        self.exits: dict[str | None, set[str | None]] = {state: set() for state in (None, *outline.states)}
        for step in outline.steps:
            for state in step.states:
                self.exits[state] |= self._targets(step) & self.exits.keys() - {None, state}
        for state, timeout in outline.timeouts.items():
            self.exits[state].update([timeout.target] if timeout.target else [])
        self.reachable = reached([None], self.exits.__getitem__)

    def findings(self) -> Iterator[Finding]:
        yield from self._states()
        yield from self._jumps()
        yield from self._compensations()
        yield from self._deadlines()
        yield from self._endless_loop()

    def _targets(self, step: Step) -> set[str | None]:
        """The states that the step can move to. None means that it stays."""
        verbs = step.verbs
        anywhere = self.outline.states if verbs.may_jump_anywhere else ()
        targets: set[str | None] = {*verbs.jumps, *anywhere, *([step.target] if verbs.falls_through else [])}
        may_stay = verbs.stays or (step.join and verbs.falls_through)
        return targets | {None} if may_stay else targets

    def _source_of(self, state: str) -> Source:
        own = (source for step, source in self.steps if state in step.states and not step.in_any_state)
        return next(own, self.definition.source)

    def _states(self) -> Iterator[Finding]:
        outline = self.outline
        can_fail = {state for step in outline.steps if step.verbs.fails for state in step.states}
        for state in outline.states:
            subject = f"{self.name}.{state}"
            if state not in self.reachable:
                message = f"No step or timeout of {self.name} leads to {state!r}. Add a transition_to, or remove it."
                yield error(FindingKind.UNREACHABLE_STATE, subject, message, self._source_of(state))
            elif not (
                self.exits[state] or state in can_fail or state in outline.timeouts or state in outline.end_states
            ):
                message = f"Nothing takes {self.name} out of {state!r}. Give one of its steps a verb or a timeout."
                yield warning(FindingKind.DEAD_END, subject, message, self._source_of(state))

    def _jumps(self) -> Iterator[Finding]:
        for step, source in self.steps:
            for target in step.verbs.jumps:
                if target not in self.outline.states:
                    problem = f"which is not a state. {suggestion(target, self.outline.states)}"
                elif target not in self.outline.revisit and self._always_visited(target, step):
                    problem = "where every instance has been by then, and sagas never go back. To loop, use revisit."
                else:
                    continue
                message = f"{self.name}.{step.name} goes to {target!r}, {problem}"
                yield error(FindingKind.BAD_JUMP, f"{self.name}.{step.name}.{target}", message, source)

    def _always_visited(self, target: str, step: Step) -> bool:
        """Whether every way to the step passes through `target`."""
        avoiding = reached([None], lambda state: self.exits[state] - {target})
        return not self.reachable.isdisjoint(step.states) and avoiding.isdisjoint(step.states)

    def _compensations(self) -> Iterator[Finding]:
        if self._may_be_a_child():  # Its parent's rollback undoes it even after its end.
            return
        ends = set(self.outline.end_states)
        useful = {step.compensate for step in self.outline.steps if not self._targets(step) <= ends}
        for step, source in self.steps:
            if step.compensate and step.compensate not in useful:
                message = (
                    f"{step.compensate} can never run: {self.name}.{step.name} always ends the saga, "
                    "and a finished saga is not rolled back."
                )
                yield warning(FindingKind.USELESS_COMPENSATION, f"{self.name}.{step.compensate}", message, source)

    def _may_be_a_child(self) -> bool:
        steps = (step for outline in self.catalog.outlines.values() for step in outline.steps)
        return any(self.name in step.verbs.children or None in step.verbs.children for step in steps)

    def _deadlines(self) -> Iterator[Finding]:
        """Which path sets the deadline is not known, so one state with a timeout is enough."""
        for step, source in self.steps:
            targets = self._targets(step)
            states = sorted(filter(None, targets | set(step.states if None in targets else ())))
            if step.verbs.sets_deadline and states and self.outline.timeouts.keys().isdisjoint(states):
                message = (
                    f"{self.name}.{step.name} calls set_deadline for {' or '.join(map(repr, states))}, "
                    "which has no timeout. Give one of that state's steps timeout= and on_timeout=."
                )
                yield error(FindingKind.BAD_DEADLINE, f"{self.name}.{step.name}", message, source)

    def _endless_loop(self) -> Iterator[Finding]:
        """Entry steps run before any event or timer, so only they can end a loop that is made of them."""
        onward = {
            step.states[0]: self._targets(step)
            for step in self.outline.steps
            if step.event == ENTRY and not step.verbs.fails and not step.verbs.may_jump_anywhere
        }
        ahead = {state: reached(targets, lambda each: onward.get(each, ())) for state, targets in onward.items()}
        loop = [each for each in self.outline.revisit if each in ahead.get(each, ()) and ahead[each] <= onward.keys()]
        if loop:
            message = (
                f"The entry steps of {self.name} go round through {', '.join(map(repr, loop))} for ever, and no event "
                "or timer gets a turn. Let one of them stay, fail or go to another state."
            )
            yield error(FindingKind.ENDLESS_LOOP, f"{self.name}.{loop[0]}", message, self._source_of(loop[0]))
