"""The one form that sagas, process managers, policies and commands compile to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Final, TypeAlias

from sagaops_engine.definitions.commands import Dispatch
from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.values.documents import Document

COMPENSATING: Final = "compensating"
COMPENSATED: Final = "compensated"
CANCELLED: Final = "cancelled"
RESERVED_STATES: Final = (COMPENSATING, COMPENSATED, CANCELLED)

CorrelationRule: TypeAlias = str | Callable[[Document, str], object]
RowQuery: TypeAlias = Callable[[Any, Document], Iterable[Any]]


class DefinitionKind(StrEnum):
    SAGA = "saga"
    PROCESS_MANAGER = "process_manager"
    POLICY = "policy"
    """Each reaction is an instance with one row."""
    COMMAND = "command"
    """Each `dispatch` of the command is an instance with one row."""


WORKFLOW_KINDS: Final = (DefinitionKind.SAGA, DefinitionKind.PROCESS_MANAGER)
"""The kinds whose instances have states, and which operators list."""


@dataclass(frozen=True)
class Step:
    """A saga's step, which has a function, or a leg, which has commands."""

    name: str
    event: str
    states: tuple[str | None, ...]
    """Where it can run. None is the time before the start."""
    target: str | None
    """Where it leads if it uses no verb. None stays."""
    source: Source
    function: Function | None = None
    commands: tuple[Dispatch, ...] = ()
    compensate: str | None = None
    retries: Retries = ()
    repeats: bool = False
    in_any_state: bool = False


@dataclass(frozen=True)
class Timeout:
    seconds: float
    target: str | None
    """None rolls back."""


@dataclass(frozen=True)
class Compensation:
    function: Function
    retries: Retries


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    kind: DefinitionKind
    source: Source
    domain: str | None = None
    correlate_by: CorrelationRule | None = None
    start_event: str | None = None
    steps: tuple[Step, ...] = ()
    states: tuple[str, ...] = ()
    """Every declared state, the default chain's first. A process manager starts in the first."""
    chain: tuple[str, ...] = ()
    end_states: tuple[str, ...] = ()
    end_events: tuple[str, ...] = ()
    timeouts: Mapping[str, Timeout] = field(default_factory=dict)
    compensations: Mapping[str, Compensation] = field(default_factory=dict)
    """By name, with `after_rollback` among them."""
    after_rollback: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)
    saga_class: Callable[..., Any] | None = None
    trigger: Dispatch | None = None
    """The command that a policy asks for."""
    for_each: RowQuery | None = None

    @cached_property
    def step_at(self) -> Mapping[tuple[str | None, str], Step]:
        """By state and event."""
        return {(state, step.event): step for step in self.steps for state in step.states}

    @cached_property
    def steps_for(self) -> Mapping[str, list[Step]]:
        """By event, for every event that it receives."""
        steps: dict[str, list[Step]] = {event: [] for event in (self.start_event, *self.end_events) if event}
        for step in self.steps:
            steps.setdefault(step.event, []).append(step)
        return steps

    @cached_property
    def repeating_events(self) -> frozenset[str]:
        return frozenset(step.event for step in self.steps if step.repeats)

    @cached_property
    def old_names(self) -> Mapping[str, list[str]]:
        """By the present name of each state or compensation that was renamed."""
        return {name: [old for old, new in self.renamed.items() if new == name] for name in self.renamed.values()}

    @cached_property
    def known_states(self) -> frozenset[str | None]:
        return frozenset((None, *self.states, *RESERVED_STATES))

    @cached_property
    def open_states(self) -> frozenset[str | None]:
        """Those that an unfinished instance can be in."""
        return self.known_states - set(self.end_states)

    @cached_property
    def commands(self) -> frozenset[str]:
        """The names of the commands that it can ask for."""
        asked = [self.trigger] if self.trigger else [each for step in self.steps for each in step.commands]
        return frozenset(each.command for dispatch in asked for each in dispatch.with_undo())

    @cached_property
    def reachable(self) -> Mapping[str | None, frozenset[str]]:
        """For each state, those that one or more default moves or legs lead to."""
        targets: dict[str | None, set[str]] = {state: set() for state in self.known_states}
        for (state, _), step in self.step_at.items():
            targets[state].update([step.target] if step.target else [])
        return {state: _closure(state, targets) for state in targets}


def _closure(origin: str | None, targets: Mapping[str | None, set[str]]) -> frozenset[str]:
    found: set[str] = set()
    frontier = [origin]
    while frontier:
        fresh = targets[frontier.pop()] - found
        found |= fresh
        frontier.extend(fresh)
    return frozenset(found)
