"""Whether an event can run now, later or never, and whether it beat its state's deadline."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TypeAlias

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.legs import leg_for
from sagaops_engine.decisions.rows import Origin, Row
from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.values.times import Micros

Pauses: TypeAlias = Mapping[str, Sequence[tuple[Micros, Micros | None]]]
"""By saga: from, and until."""


class Fit(Enum):
    NOW = auto()
    EARLY = auto()
    LATE = auto()
    IGNORED = auto()
    UNKNOWN = auto()
    """This code has no step for it."""


def fit_of(instance: Instance, definition: Outline, event: Row) -> Fit:
    state = instance.state
    if definition.kind is DefinitionKind.SAGA and (state, event.name) in definition.step_at:
        return Fit.NOW
    steps = definition.steps_for.get(event.name)
    if instance.progress.rollback_ends:
        state = _state_after_unwinding(instance, definition)
        if state is None:
            return Fit.LATE
    if event.detail.unroutable:
        return Fit.NOW
    if steps is None:
        return Fit.UNKNOWN
    if definition.kind is DefinitionKind.SAGA:
        visited = instance.progress.visited
        ahead = any(each is not None and each not in visited for each in steps[0].states)
        return Fit.EARLY if ahead or state is None else Fit.LATE
    if definition.kind is DefinitionKind.PROCESS_MANAGER:
        return _fit_of_legs(instance, definition, state, event, steps)
    return Fit.NOW


def _state_after_unwinding(instance: Instance, definition: Outline) -> str | None:
    """The target of the REFUSED leg that ends this rollback, if one does."""
    refused_in = instance.run_first[-1].detail.refused_in if instance.run_first else None
    leg = leg_for(instance, definition, refused_in, REFUSED) if refused_in else None
    return leg.target if leg else None


def _fit_of_legs(instance: Instance, definition: Outline, state: str | None, event: Row, legs: list[Step]) -> Fit:
    if event.detail.origin == Origin.OWN_COMMAND and event.detail.unwindings < instance.progress.unwindings:
        return Fit.IGNORED  # It tells of a command that has since been undone.
    if state is None:
        if event.name == definition.start_event:
            return Fit.NOW
        if event.detail.origin != Origin.COMMAND:
            return Fit.EARLY
        starting = any(row.name == definition.start_event for row in instance.open_rows)
        return Fit.EARLY if starting else Fit.IGNORED
    if leg_for(instance, definition, state, event.name):
        return Fit.NOW
    if any(leg.states[0] != state and leg.states[0] in definition.reachable[state] for leg in legs):
        return Fit.EARLY
    if event.name in definition.end_events:
        return Fit.NOW
    return Fit.EARLY if any(leg.repeats for leg in legs) else Fit.LATE


def beat_deadline(event: Row, timer: Row, pauses: Pauses) -> bool:
    recorded = event.recorded_at
    assert timer.detail.deadline is not None
    holds = (*timer.detail.held, *pauses.get(timer.saga, ()))
    return recorded <= timer.detail.deadline or any(
        since <= recorded and (until is None or recorded <= until) for since, until in holds
    )
