"""Whether a process manager can reach its states, leave them, and take back what it did."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error, warning
from sagaops_engine.checking.wiring import Wiring
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Step
from sagaops_engine.values.graphs import reached


class ProcessCheck:
    """The findings about one process manager."""

    def __init__(self, definition: Definition, wiring: Wiring) -> None:
        self.definition, self.wiring, self.name = definition, wiring, definition.name
        self.legs_from: dict[str | None, list[Step]] = {state: [] for state in definition.states}
        for leg in definition.steps:
            self.legs_from[leg.states[0]].append(leg)
        first = definition.states[0]
        self.reachable = {first, *definition.reachable[first]}

    def findings(self) -> Iterator[Finding]:
        for state in self.definition.states:
            yield from self._dead_end(state) if state in self.reachable else self._unreachable(state)
        for leg in self.definition.steps:
            if leg.states[0] in self.reachable and leg.event != REFUSED:
                yield from self._missing_undos(leg)

    def _legs_into(self, state: str) -> list[Step]:
        return [leg for leg in self.definition.steps if leg.target == state]

    def _unreachable(self, state: str) -> Iterator[Finding]:
        subject, first = f"{self.name}.{state}", self.definition.states[0]
        message = f"No legs of {self.name} lead from {first!r} to {state!r}. Add one, or fix the state's name."
        source = self.definition.source_of((self.legs_from[state] or self._legs_into(state))[0])
        yield error(FindingKind.UNREACHABLE_STATE, subject, message, source)
        if leg := self.definition.step_at.get((state, REFUSED)):
            message = (
                f"The REFUSED leg of {self.name} from {state!r} can never be taken, as nothing reaches that state."
            )
            yield error(FindingKind.UNREACHABLE_REFUSED_LEG, subject, message, self.definition.source_of(leg))

    def _dead_end(self, state: str) -> Iterator[Finding]:
        """The target of a REFUSED leg is meant for resting in, so it is no dead end."""
        entering = self._legs_into(state)
        leaves = any(leg.target != state and leg.event != REFUSED for leg in self.legs_from[state])
        ends = state in self.definition.end_states or self._ends_anywhere()
        if not (leaves or ends or any(leg.event == REFUSED or self._ends(leg) for leg in entering)):
            message = f"An instance of {self.name} in {state!r} stays open: no leg leaves it, and no end event follows."
            source = self.definition.source_of(entering[0]) if entering else self.definition.source
            yield warning(FindingKind.DEAD_END, f"{self.name}.{state}", message, source)

    def _ends(self, leg: Step) -> bool:
        """Whether the leg's own event, or one that its commands lead to, ends the process."""
        commands = self._caused_by({each.command for each in leg.commands})
        events = {leg.event, *(event for command in commands for event in self.wiring.events_of(command))}
        return not events.isdisjoint(self.definition.end_events)

    def _ends_anywhere(self) -> bool:
        """Whether an end event needs no leg and may come from anything but the process's own commands."""
        own, wiring = self._caused_by(set(self.definition.commands)), self.wiring
        legless = (event for event in self.definition.end_events if not self.definition.steps_for[event])
        # An event with no known sender counts as coming from elsewhere: "" is no command of this process.
        return any(event in wiring.external or not wiring.senders.get(event, {""}) <= own for event in legless)

    def _caused_by(self, commands: set[str]) -> set[str]:
        """The commands, and all that policies trigger after them."""
        return reached(commands, lambda name: (c for p in self.wiring.policies_after(name) for c in p.commands))

    def _missing_undos(self, leg: Step) -> Iterator[Finding]:
        for position, dispatch in enumerate(self.definition.legs[leg].dispatch, 1):
            if not dispatch.undo and (later := self._next_to_unwind(leg, position)):
                name = dispatch.command.removeprefix(f"{self.definition.domain}::")
                message = f"If {later} is refused, {self.name} unwinds, but {name} has no undo and its effect stays."
                yield warning(FindingKind.MISSING_UNDO, f"{self.name}.{name}", message, dispatch.source)

    def _next_to_unwind(self, leg: Step, done: int) -> str | None:
        """A command that can follow the first `done` of this leg, in a state that has a REFUSED leg."""
        legs = self.definition.steps
        later = reached(self._next_leg_positions(leg), lambda number: self._next_leg_positions(legs[number]))
        runs = [(leg, leg.commands[done:]), *((legs[number], legs[number].commands) for number in sorted(later))]
        unwinding = (commands for each, commands in runs if (each.target, REFUSED) in self.definition.step_at)
        return next((commands[0].command for commands in unwinding if commands), None)

    def _next_leg_positions(self, leg: Step) -> list[int]:
        """The positions of the forward legs that can fire next."""
        if leg.event in self.definition.end_events:
            return []
        return [
            number
            for number, each in enumerate(self.definition.steps)
            if each.states[0] == leg.target and each.event != REFUSED
            if each.repeats or (each is not leg and each.event != self.definition.start_event)
        ]
