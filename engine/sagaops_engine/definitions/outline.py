"""A definition as plain data. The ledger stores it, so that operators need no application code."""

from functools import cache

import msgspec
from msgspec import Struct

from sagaops_engine.definitions.commands import Command, Effect
from sagaops_engine.definitions.model import Definition, DefinitionKind, Step
from sagaops_engine.definitions.syntax import Verbs, verbs_of
from sagaops_engine.values.text import digest


class CommandOutline(Struct, frozen=True, omit_defaults=True):
    command: str
    undo: str | None = None


class StepOutline(Struct, frozen=True, omit_defaults=True):
    """See `Step`."""

    name: str
    event: str
    states: tuple[str | None, ...]
    target: str | None
    verbs: Verbs = Verbs()
    commands: tuple[CommandOutline, ...] = ()
    compensate: str | None = None
    repeats: bool = False
    in_any_state: bool = False


class TimeoutOutline(Struct, frozen=True):
    seconds: float
    target: str | None
    """None rolls back."""


class Outline(Struct, frozen=True, omit_defaults=True):
    """See `Definition`. A command's outline has `effect` and `emits`; a policy's has `trigger`."""

    name: str
    kind: DefinitionKind
    domain: str | None = None
    correlate_by: str | None = None
    """None if a function finds the id."""
    start_event: str | None = None
    steps: tuple[StepOutline, ...] = ()
    states: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()
    end_states: tuple[str, ...] = ()
    end_events: tuple[str, ...] = ()
    timeouts: dict[str, TimeoutOutline] = {}
    compensations: dict[str, Verbs] = {}
    after_rollback: str | None = None
    renamed: dict[str, str] = {}
    trigger: str | None = None
    for_each: bool = False
    effect: Effect | None = None
    emits: tuple[str, ...] = ()
    qualified: dict[str, str] = {}
    """Each emitted event's qualified name, such as `Account.AccountFrozen`, with its bare one."""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Outline":
        return msgspec.json.decode(text, type=cls)

    @property
    def all_verbs(self) -> list[Verbs]:
        return [*(step.verbs for step in self.steps), *self.compensations.values()]

    @property
    def publishes(self) -> tuple[str, ...]:
        """The events that its steps and compensations are known to publish."""
        return tuple(dict.fromkeys(event for verbs in self.all_verbs for event in verbs.publishes))

    @property
    def fingerprint(self) -> str:
        return digest(self.to_json(), length=12)


@cache
def outline_of(definition: Definition, command: Command | None = None) -> Outline:
    owner = definition.saga_class
    return Outline(
        name=definition.name,
        kind=definition.kind,
        domain=definition.domain,
        correlate_by=definition.correlate_by if isinstance(definition.correlate_by, str) else None,
        start_event=definition.start_event,
        steps=tuple(_step_outline(step, owner) for step in definition.steps),
        states=definition.states,
        chain=definition.chain,
        end_states=definition.end_states,
        end_events=definition.end_events,
        timeouts={state: TimeoutOutline(t.seconds, t.target) for state, t in definition.timeouts.items()},
        compensations={name: verbs_of(c.function.call, owner) for name, c in definition.compensations.items()},
        after_rollback=definition.after_rollback,
        renamed=dict(definition.renamed),
        trigger=definition.trigger.command if definition.trigger else None,
        for_each=definition.for_each is not None,
        effect=command.effect if command else None,
        emits=command.emits if command else (),
        qualified={name: event for event in command.emits if (name := command.qualified(event))} if command else {},
    )


def _step_outline(step: Step, owner: object) -> StepOutline:
    return StepOutline(
        name=step.name,
        event=step.event,
        states=step.states,
        target=step.target,
        verbs=verbs_of(step.function.call, owner) if step.function else Verbs(),
        commands=tuple(
            CommandOutline(each.command, each.undo.command if each.undo else None) for each in step.commands
        ),
        compensate=step.compensate,
        repeats=step.repeats,
        in_any_state=step.in_any_state,
    )
