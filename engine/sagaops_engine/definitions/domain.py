"""A domain: a named set of commands, policies and process managers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeVar
from weakref import WeakSet

from sagaops_engine.definitions.checks import (
    declaring,
    one_or_many,
    require_plain_call,
    to_correlation_rule,
    to_renamed,
    to_state,
)
from sagaops_engine.definitions.commands import REFUSED, Command, Dispatch, Effect, Leg, in_domain, qualified_event
from sagaops_engine.definitions.correlation import CorrelationRule
from sagaops_engine.definitions.decorators import TimeLimitArgument, own_time_limit
from sagaops_engine.definitions.definition import Definition, RowQuery
from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.model import DefinitionKind, Keyword
from sagaops_engine.definitions.outline import LegCommand, Step
from sagaops_engine.definitions.retry import QUICK_RETRIES, STEP_RETRIES, RetriesArgument, to_retries
from sagaops_engine.definitions.service import Service, limits_of, to_service
from sagaops_engine.errors import suggestion
from sagaops_engine.values.text import to_name

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Watcher(Protocol):
    """An app that has loaded a domain, and must also get what is declared in it afterwards."""

    def add_domain(self, domain: "Domain") -> None: ...


class Domain:
    """A named group of commands, policies and process managers.

    `external` names the events that come from outside the app, so that `check` expects no command to emit them.
    """

    def __init__(self, name: str, *, external: Sequence[str] = ()) -> None:
        with declaring("Domain"):
            self.name = _to_local_name(name, "a domain's name")
            self.external = _to_events(external)
        self.source = Source.of_caller()
        self.commands: dict[str, Command] = {}
        self.definitions: dict[str, Definition] = {}
        self.watchers: WeakSet[Watcher] = WeakSet()

    def command(
        self,
        name: str,
        *,
        effect: Literal["local", "idempotent", "once"],
        emits: Sequence[str] = (),
        retry_policy: RetriesArgument = None,
        time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
        uses: Service | None = None,
    ) -> Callable[[Handler], Handler]:
        """Declares a function `(command, **arguments)` as a command."""

        def declare(handler: Handler) -> Handler:
            with declaring(f"{self.name}::{name}"):
                function = Function(handler)
                _check_effect(effect, function, retry_policy)
                full_name = in_domain(self.name, _to_local_name(name, "a command's name"))
                retries = to_retries(retry_policy, QUICK_RETRIES if effect == "local" else STEP_RETRIES)
                limit, service = own_time_limit(time_limit), to_service(uses)
                command = Command(full_name, function, _to_events(emits), Effect(effect), retries, limit, service)
                definition = Definition(
                    full_name,
                    DefinitionKind.COMMAND,
                    self.name,
                    effect=command.effect,
                    emits=command.emits,
                    qualified={full: event for event in command.emits if (full := qualified_event(full_name, event))},
                    uses=service.name if service else None,
                    services=limits_of([service]),
                    source=function.source,
                )
                self._add(definition, command)
            return handler

        return declare

    def policy(
        self,
        name: str,
        *,
        on: str,
        trigger: str,
        args: Mapping[str, Any] | None = None,
        for_each: RowQuery | None = None,
        across: str | None = None,
    ) -> None:
        """Answers the event `on` with the command `trigger`, of this domain or of the one named by `across`."""
        with declaring(f"{self.name}::{name}"):
            if for_each is not None:
                require_plain_call(for_each, "for_each", "connection", "payload")
            domain = self.name if across is None else _to_local_name(across, "the domain in across")
            dispatch = _qualified(Dispatch(trigger, args), domain)
            definition = Definition(
                _to_local_name(name, "a policy's name"),
                DefinitionKind.POLICY,
                self.name,
                start_event=to_name(on, "an event's name"),
                trigger=dispatch.command,
                for_each=for_each is not None,
                source=Source.of_caller(),
                trigger_dispatch=dispatch,
                row_query=for_each,
            )
            self._add(definition)

    def process_manager(
        self,
        name: str,
        *,
        correlate_by: CorrelationRule,
        starts_on: str,
        ends_on: str | Sequence[str] = (),
        legs: Sequence[Leg],
        finish_with: str | Sequence[str] = (),
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """Drives a conversation of commands, and undoes the completed ones when one is refused.

        An instance finishes after an event in `ends_on`, or once the leg into a state of `finish_with` has run.
        """
        with declaring(f"{self.name}::{name}"):
            if not (isinstance(legs, Sequence) and legs) or not all(isinstance(leg, Leg) for leg in legs):
                raise ValueError("legs must be a list of one or more Leg")
            end_events, end_states = _to_events(ends_on), tuple(map(to_state, one_or_many(finish_with)))
            if not (end_events or end_states):
                raise ValueError("it has no end. Name an event in ends_on, or a state in finish_with")
            states = tuple(dict.fromkeys(to_state(state) for leg in legs for state in (leg.source, leg.target)))
            rule, qualified_legs = to_correlation_rule(correlate_by), [self._qualified_leg(leg) for leg in legs]
            steps, events = tuple(map(_to_step, qualified_legs)), (starts_on, *end_events, *(leg.event for leg in legs))
            definition = Definition(
                _to_local_name(name, "a process manager's name"),
                DefinitionKind.PROCESS_MANAGER,
                self.name,
                correlate_by=rule if isinstance(rule, str) else None,
                start_event=to_name(starts_on, "an event's name"),
                steps=steps,
                states=states,
                chain=states,
                end_events=end_events,
                end_states=end_states,
                renamed=to_renamed(renamed or {}, states),
                source=Source.of_caller(),
                correlation_functions={} if isinstance(rule, str) else dict.fromkeys(events, rule),
                legs=dict(zip(steps, qualified_legs, strict=True)),
            )
            _check_legs(definition)
            self._add(definition)

    def _qualified_leg(self, leg: Leg) -> Leg:
        if not all(isinstance(each, Dispatch) for each in one_or_many(leg.dispatch)):
            raise ValueError(f"dispatch, in the leg for {leg.event!r}, must be a list of Dispatch")
        return replace(leg, dispatch=tuple(_qualified(each, self.name) for each in one_or_many(leg.dispatch)))

    def _add(self, definition: Definition, command: Command | None = None) -> None:
        if definition.name in self.definitions:
            raise ValueError("the domain has a declaration of that name already. Rename one")
        self.definitions[definition.name] = definition
        if command:
            self.commands[command.name] = command
        for watcher in self.watchers:
            watcher.add_domain(self)


def _to_step(leg: Leg) -> Step:
    return Step(
        name=to_name(leg.event, "an event's name"),
        event=str.__str__(leg.event),
        states=(to_state(leg.source),),
        target=to_state(leg.target),
        commands=tuple(LegCommand(each.command, each.undo.command if each.undo else None) for each in leg.dispatch),
        repeats=leg.repeats,
    )


def _to_local_name(name: str, what: str) -> str:
    if "::" in to_name(name, what):
        raise ValueError(f"{what} cannot hold '::'")
    return name


def _to_events(events: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(to_name(event, "an event's name") for event in one_or_many(events))


def _qualified(dispatch: Any, domain: str) -> Dispatch:
    """With the domain in the names of its commands."""
    if not isinstance(dispatch, Dispatch) or not (dispatch.args is None or isinstance(dispatch.args, Mapping)):
        raise ValueError(f"{dispatch!r} must be a Dispatch whose arguments are a mapping")
    if isinstance(dispatch.undo, Dispatch) and dispatch.undo.undo:
        raise ValueError(f"the undo of {dispatch.command} has an undo, which could never run. Remove it")
    dispatch.check_arguments()
    command = in_domain(domain, to_name(dispatch.command, "a command's name"))
    return replace(dispatch, command=command, undo=dispatch.undo and _qualified(dispatch.undo, domain))


def _check_effect(effect: str, function: Function, retry_policy: RetriesArgument) -> None:
    if effect not in tuple(Effect):
        raise ValueError(f'effect is "local", "idempotent" or "once", not {effect!r}')
    if effect == Effect.LOCAL and function.is_async:
        raise ValueError("a local command runs inside a transaction, so it cannot be async. Use def")
    if effect != Effect.IDEMPOTENT and retry_policy is not None:
        raise ValueError("only an idempotent command takes a retry_policy. Remove it")
    if not function.signature.parameters:
        raise ValueError("its first parameter must take the command")


def _check_legs(definition: Definition) -> None:
    targets = {step.target for step in definition.steps if step.target}
    for state in definition.end_states:
        if state not in targets:
            raise ValueError(f"no leg leads to {state!r}, which is in finish_with. {suggestion(state, targets)}")
        if any(step.states == (state,) and step.event != REFUSED for step in definition.steps):
            raise ValueError(f"{state!r} is in finish_with, so its legs could never fire. Remove one of the two")
    for step in definition.steps:
        source = step.states[0]
        if definition.step_at[source, step.event] is not step:
            raise ValueError(f"{step.event!r} has two legs from {source!r}. Merge them")
        on_cycle = step.target != source and source in definition.reachable[step.target]
        if on_cycle and not step.repeats:
            event = "REFUSED" if step.event == REFUSED else repr(step.event)
            raise ValueError(f"the leg for {event} from {source!r} is on a cycle. Give every leg on it repeats=True")
