"""The base class of sagas: what a step sees as `self`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, NoReturn, Protocol

from typing_extensions import TypeVar

from sagaops_engine.definitions.compile_saga import compile_saga
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.retry import RetriesArgument
from sagaops_engine.definitions.step_analysis import OVERRIDABLE_VERBS
from sagaops_engine.values.documents import Document
from sagaops_engine.values.times import Duration

ContextT = TypeVar("ContextT", default=Document)
Value = TypeVar("Value")

_OVERRIDABLE = {"deps", "revisit", "now", "attempt", *OVERRIDABLE_VERBS}
"""Ordinary words, which a saga is free to use for steps of its own."""


class RunningStep(Protocol):
    """The engine's side of one attempt at a step."""

    correlation_id: str
    state: str | None
    attempt: int

    @property
    def now(self) -> datetime: ...
    @property
    def idempotency_key(self) -> str: ...
    def transition_to(self, state: str) -> None: ...
    def fail(self, reason: object) -> NoReturn: ...
    def publish(self, event: str, payload: object, headers: object) -> None: ...
    def stay(self) -> None: ...
    def schedule(self, event: str, payload: object, at: datetime | None, after: Duration | None) -> None: ...
    def unschedule(self, event: str) -> None: ...
    def set_deadline(self, at: datetime | None, after: Duration | None) -> None: ...
    def alias(self, name: str, value: object) -> None: ...
    def start_child(self, saga: type, payload: object, required: bool) -> None: ...


@dataclass(frozen=True)
class Child:
    """A finished child, as a CHILDREN step is given it."""

    saga: str
    correlation_id: str
    state: str
    context: Any


class _FromRunningStep(Generic[Value]):
    """An attribute of the running attempt. Unlike a property, it lets a step assign to that name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, saga: Any, owner: type | None = None) -> Value:
        value: Value = self if saga is None else getattr(saga._run, self._name)  # type: ignore[assignment]
        return value


class BaseSaga(Generic[ContextT]):
    """All of `sagaops.Saga` but its diagrams, of which the engine knows nothing."""

    correlate_by: ClassVar[Any] = None
    """A dotted path into the payload, or a function `(payload, event) -> id`."""
    finish_with: ClassVar[str | Sequence[str]] = ()
    """The end states. The first one ends the default chain."""
    retry_policy: ClassVar[RetriesArgument] = None
    renamed: ClassVar[Mapping[str, str]] = {}
    """Old names of states and compensations, each with its present name."""
    revisit: ClassVar[str | Sequence[str]] = ()
    """The states that may be entered more than once."""
    definition: ClassVar[Definition]

    context: ContextT
    """The instance's own data, saved when the step commits. A dict, unless the class says `Saga[SomeType]`."""
    deps: Any
    """The app's `deps`, unless the saga has an attribute of that name itself."""
    now = _FromRunningStep[datetime]()
    """The time by the ledger's clock, in UTC."""
    attempt = _FromRunningStep[int]()
    """Which attempt this is, from 1."""
    _run: RunningStep

    def __init_subclass__(cls, *, abstract: bool = False, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not abstract:
            ours = (base for base in cls.__mro__ if base.__module__ in ("sagaops.saga", __name__))
            reserved = {*BaseSaga.__annotations__, *(name for base in ours for name in vars(base))} - _OVERRIDABLE
            cls.definition = compile_saga(cls, reserved)

    @property
    def correlation_id(self) -> str:
        return self._run.correlation_id

    @property
    def state(self) -> str | None:
        """The state that the step runs in. None in the start."""
        return self._run.state

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this step or compensation, and for no other."""
        return self._run.idempotency_key

    def transition_to(self, state: str) -> None:
        """Go to `state` when this step commits, in place of the chain's next state."""
        self._run.transition_to(state)

    def fail(self, reason: object = None) -> NoReturn:
        """Stop this step here and undo the committed ones."""
        self._run.fail(reason)

    def publish(self, event: str, payload: object, *, headers: Mapping[str, str] | None = None) -> None:
        """Publish an event with this step's commit. It has this step's headers, with `headers` laid over them."""
        self._run.publish(event, payload, headers)

    def stay(self) -> None:
        """Remain in this state when this step commits, with its deadline unchanged."""
        self._run.stay()

    def schedule(
        self, event: str, payload: object = None, *, at: datetime | None = None, after: Duration | None = None
    ) -> None:
        """Send this instance an event later. It replaces one that is scheduled under the same name."""
        self._run.schedule(event, payload, at, after)

    def unschedule(self, event: str) -> None:
        """Take an event off the schedule, if it is on it."""
        self._run.unschedule(event)

    def set_deadline(self, *, at: datetime | None = None, after: Duration | None = None) -> None:
        """Replace the deadline of the state that this step leads to or stays in."""
        self._run.set_deadline(at, after)

    def alias(self, name: str, value: object) -> None:
        """Let events find this instance by another id, through `correlate_by=Alias(name, path)`."""
        self._run.alias(name, value)

    def start_child(self, saga: "type[BaseSaga[Any]]", payload: object, *, required: bool = True) -> None:
        """Start a `saga` that is undone with this one. If a `required` child rolls back, so does this one."""
        self._run.start_child(saga, payload, required)
