"""The structure of a saga, process manager, policy or command, as plain data.

The ledger stores it, so that operators and other applications can apply the engine's rules without the code.
"""

from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.definitions.commands import Effect
from sagaops_engine.definitions.correlation import Correlation
from sagaops_engine.definitions.model import CHILDREN, ENTRY, RESERVED_STATES, DefinitionKind
from sagaops_engine.definitions.service import Limits
from sagaops_engine.definitions.step_analysis import Verbs
from sagaops_engine.values.graphs import reached
from sagaops_engine.values.text import digest


class LegCommand(Struct, frozen=True, omit_defaults=True):
    command: str
    undo: str | None = None


class Step(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A saga's step, or a process manager's leg."""

    name: str
    event: str
    """ENTRY and CHILDREN stand for steps that no outside event starts."""
    states: tuple[str | None, ...]
    """Where it can run. None is the time before the start."""
    target: str | None
    """Where it leads if it uses no verb. None stays."""
    verbs: Verbs = Verbs()
    commands: tuple[LegCommand, ...] = ()
    compensate: str | None = None
    repeats: bool = False
    in_any_state: bool = False
    join: bool = False
    correlate_by: Correlation | None = None
    """Its own rule, in place of its saga's."""
    uses: str | None = None
    """The name of its service."""


class Timeout(Struct, frozen=True):
    seconds: float
    target: str | None
    """None rolls back."""


class Outline(Struct, frozen=True, omit_defaults=True, dict=True):
    """The structure of a definition without its code, as the ledger stores it."""

    name: str
    kind: DefinitionKind
    domain: str | None = None
    correlate_by: str | None = None
    """The path to the id in a payload. None if a function finds it."""
    start_event: str | None = None
    steps: tuple[Step, ...] = ()
    states: tuple[str, ...] = ()
    """Every declared state, the default chain's first. A process manager starts in the first."""
    chain: tuple[str, ...] = ()
    end_states: tuple[str, ...] = ()
    end_events: tuple[str, ...] = ()
    timeouts: dict[str, Timeout] = {}
    compensations: dict[str, Verbs] = {}
    """By name, with `after_rollback` among them."""
    after_rollback: str | None = None
    renamed: dict[str, str] = {}
    trigger: str | None = None
    """The command that a policy asks for."""
    for_each: bool = False
    effect: Effect | None = None
    emits: tuple[str, ...] = ()
    qualified: dict[str, str] = {}
    """Each emitted event's qualified name, such as `Account.AccountFrozen`, with its bare one."""
    app_commands: tuple[str, ...] | None = None
    """For a process manager or policy, every command of its application. Stored work may call one that the definition
    no longer names, so adding or removing one makes a new version. Format 0001 did not record them."""

    revisit: tuple[str, ...] = ()
    again: bool = False
    """A start opens a new run of a finished instance."""
    late_steps: dict[str, Step] = {}
    """The `when_late` steps, by event. They have no states."""
    uses: str | None = None
    """The name of a command's service."""
    compensation_uses: dict[str, str] = {}
    """The name of each compensation's service, where it has one."""
    services: dict[str, Limits] = {}
    """Those that its rows can wait for. For a process manager or policy, those of all its application's commands."""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str) -> "Outline":
        return msgspec.json.decode(text, type=Outline)

    @cached_property
    def fingerprint(self) -> str:
        """Names this version. It leaves out the verbs: they are read from source files, which can change or vanish."""
        structure = {name: getattr(self, name) for name in Outline.__struct_fields__}
        structure["steps"] = tuple(replace(step, verbs=Verbs()) for step in self.steps)
        structure["late_steps"] = {event: replace(step, verbs=Verbs()) for event, step in self.late_steps.items()}
        structure["compensations"] = dict.fromkeys(self.compensations, Verbs())
        return digest(Outline(**structure).to_json(), length=12)

    @cached_property
    def step_at(self) -> Mapping[tuple[str | None, str], Step]:
        """By state and event."""
        return {(state, step.event): step for step in self.steps for state in step.states}

    @cached_property
    def steps_for(self) -> Mapping[str, list[Step]]:
        """By event, for every event that it receives."""
        steps: dict[str, list[Step]] = {event: [] for event in (self.start_event, *self.end_events) if event}
        for step in self.steps:
            if step.event not in (ENTRY, CHILDREN):
                steps.setdefault(step.event, []).append(step)
        return steps

    @cached_property
    def repeating_events(self) -> frozenset[str]:
        """Those that an instance can have more than once, so that each needs an event_id."""
        return frozenset(e for e, steps in self.steps_for.items() if self.again or any(map(self.runs_per_event, steps)))

    def runs_per_event(self, step: Step) -> bool:
        """Whether it may run more than once in one run of an instance."""
        may_revisit = bool(self.revisit) and not step.in_any_state
        return step.repeats or (may_revisit and any(state in self.revisit for state in step.states))

    def runs_once(self, event: str) -> bool:
        """Worth asking even of an event that has run as once-only, since a deploy may have made its step repeat."""
        return not any(map(self.runs_per_event, self.steps_for.get(event, ())))

    @cached_property
    def correlations(self) -> Mapping[str, Correlation]:
        """By event."""
        own = {step.event: step.correlate_by for step in self.steps}
        return {event: own.get(event) or Correlation(self.correlate_by) for event in self.steps_for}

    @cached_property
    def joins(self) -> Mapping[str | None, list[str]]:
        """By state, the events that it waits for all of."""
        joins: dict[str | None, list[str]] = {}
        for step in filter(lambda step: step.join, self.steps):
            joins.setdefault(step.states[0], []).append(step.event)
        return joins

    @cached_property
    def gathers(self) -> bool:
        """Whether it has a CHILDREN step."""
        return any(step.event == CHILDREN for step in self.steps)

    @cached_property
    def old_names(self) -> Mapping[str, list[str]]:
        """By the present name of each state or compensation that was renamed."""
        return {name: [old for old, new in self.renamed.items() if new == name] for name in self.renamed.values()}

    @cached_property
    def known_states(self) -> frozenset[str | None]:
        return frozenset((None, *self.states, *RESERVED_STATES))

    @cached_property
    def open_states(self) -> frozenset[str | None]:
        """Those that an unfinished instance can be in. A process manager runs its last leg's commands in its end."""
        return self.known_states - set(self.end_states if self.kind is DefinitionKind.SAGA else ())

    @cached_property
    def commands(self) -> frozenset[str]:
        """The names of the commands that it can ask for."""
        in_legs = (name for step in self.steps for each in step.commands for name in (each.command, each.undo))
        return frozenset(filter(None, (self.trigger, *in_legs)))

    @cached_property
    def runnable_commands(self) -> frozenset[str]:
        return self.commands if self.app_commands is None else frozenset(self.app_commands)

    @cached_property
    def reachable(self) -> Mapping[str | None, set[str | None]]:
        """For each state, those that one or more default moves or legs lead to."""
        targets: dict[str | None, set[str | None]] = {state: set() for state in self.known_states}
        for (state, _), step in self.step_at.items():
            targets[state].update([step.target] if step.target else [])
        return {state: reached(targets[state], targets.__getitem__) for state in targets}

    @property
    def all_verbs(self) -> list[Verbs]:
        return [*(step.verbs for step in (*self.steps, *self.late_steps.values())), *self.compensations.values()]

    @property
    def publishes(self) -> tuple[str, ...]:
        """The events that its steps and compensations are known to publish."""
        return tuple(dict.fromkeys(event for verbs in self.all_verbs for event in verbs.publishes))
