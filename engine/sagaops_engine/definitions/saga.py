"""The base class of sagas: what a step sees as `self`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NoReturn, Protocol

from typing_extensions import TypeVar

from sagaops_engine.definitions.compile_saga import compile_saga
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.retry import RetriesArgument
from sagaops_engine.values.documents import Document

ContextT = TypeVar("ContextT", default=Document)


class StepRun(Protocol):
    """The engine's side of one attempt at a step."""

    correlation_id: str
    state: str | None

    @property
    def idempotency_key(self) -> str: ...
    def transition_to(self, state: str) -> None: ...
    def fail(self, reason: object) -> NoReturn: ...
    def publish(self, event: str, payload: object) -> None: ...


class Saga(Generic[ContextT]):
    """A long-running workflow. A subclass is checked when it is defined, unless it says `abstract=True`."""

    correlate_by: ClassVar[Any] = None
    """A dotted path into the payload, or a function `(payload, event) -> id`."""
    finish_with: ClassVar[str | Sequence[str]] = ()
    """The end states. The first one ends the default chain."""
    retry_policy: ClassVar[RetriesArgument] = None
    renamed: ClassVar[Mapping[str, str]] = {}
    """Old names of states and compensations, each with its present name."""
    definition: ClassVar[Definition]

    context: ContextT
    """The instance's own data, saved when the step commits. A dict, unless the class says `Saga[SomeType]`."""
    deps: Any
    """The app's `deps`, unless the saga has an attribute of that name itself."""
    _run: StepRun

    def __init_subclass__(cls, *, abstract: bool = False, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not abstract:
            ours = (base for base in cls.__mro__ if base.__module__ in ("sagaops.saga", __name__))
            reserved = {*Saga.__annotations__, *(name for base in ours for name in vars(base))} - {"deps"}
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

    def publish(self, event: str, payload: object) -> None:
        """Publish an event with this step's commit."""
        self._run.publish(event, payload)
