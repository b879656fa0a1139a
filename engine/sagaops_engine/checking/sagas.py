"""Whether a saga's states and compensations can all come into play."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error, warning
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.functions import Source
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.errors import suggestion
from sagaops_engine.values.graphs import reached


class SagaCheck:
    """The findings about one saga. `exits` holds the states that each state leads to. None is before the start."""

    def __init__(self, definition: Definition, outline: Outline) -> None:
        self.definition, self.outline, self.name = definition, outline, definition.name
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

    def _targets(self, step: Step) -> set[str | None]:
        """The states that the step can move to. None means that it stays."""
        verbs = step.verbs
        anywhere = self.outline.states if verbs.may_jump_anywhere else ()
        return {*verbs.jumps, *anywhere, *([step.target] if verbs.falls_through else [])}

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
                elif self._always_visited(target, step):
                    problem = "where every instance has been by then, and sagas never go back."
                else:
                    continue
                message = f"{self.name}.{step.name} goes to {target!r}, {problem}"
                yield error(FindingKind.BAD_JUMP, f"{self.name}.{step.name}.{target}", message, source)

    def _always_visited(self, target: str, step: Step) -> bool:
        """Whether every way to the step passes through `target`."""
        avoiding = reached([None], lambda state: self.exits[state] - {target})
        return not self.reachable.isdisjoint(step.states) and avoiding.isdisjoint(step.states)

    def _compensations(self) -> Iterator[Finding]:
        ends = set(self.outline.end_states)
        useful = {step.compensate for step in self.outline.steps if not self._targets(step) <= ends}
        for step, source in self.steps:
            if step.compensate and step.compensate not in useful:
                message = (
                    f"{step.compensate} can never run: {self.name}.{step.name} always ends the saga, "
                    "and a finished saga is not rolled back."
                )
                yield warning(FindingKind.USELESS_COMPENSATION, f"{self.name}.{step.compensate}", message, source)
