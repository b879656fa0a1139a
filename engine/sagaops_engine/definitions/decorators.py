"""The decorators that mark a saga's methods. They only record; `compile_saga` checks."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import FrameType
from typing import Any, Final, Literal, TypeAlias, TypeVar, overload

from sagaops_engine.definitions.retry import RetriesArgument
from sagaops_engine.errors import DefinitionError
from sagaops_engine.values.times import Duration, to_time_limit

Method = TypeVar("Method", bound=Callable[..., Any])

_MARKED_IN_BODY = "__sagaops_marked__"


class Keyword(Enum):
    ANY = "ANY"
    FAIL = "FAIL"
    APP_DEFAULT = "APP_DEFAULT"

    def __repr__(self) -> str:
        return self.value


ANY: Final = Keyword.ANY
"""In `during`: every state that waits."""
FAIL: Final = Keyword.FAIL
"""As `on_timeout`: roll back."""

TimeLimitArgument: TypeAlias = Duration | Literal[Keyword.APP_DEFAULT] | None


def own_time_limit(given: TimeLimitArgument) -> float | None:
    """In seconds, with infinity for no limit. None if the app's limit applies."""
    try:
        return None if given is Keyword.APP_DEFAULT else to_time_limit(given)
    except ValueError as error:
        raise ValueError(f"time_limit {error}") from None


@dataclass(frozen=True)
class StepMark:
    event: str
    is_start: bool
    states: str | Sequence[str] | Keyword
    compensate: str | None
    timeout: Duration | None
    on_timeout: str | Keyword | None
    retry_policy: RetriesArgument
    repeats: bool
    time_limit: TimeLimitArgument


@dataclass(frozen=True)
class CompensationMark:
    retry_policy: RetriesArgument
    runs_last: bool
    time_limit: TimeLimitArgument


def marks_of(method: object) -> tuple[StepMark | CompensationMark, ...]:
    marks = getattr(getattr(method, "__func__", method), "_sagaops_marks", ())
    return marks if isinstance(marks, tuple) else ()


def marked_in_body(owner: type) -> Sequence[object]:
    """Every method that was marked while the body of this very class ran, whether or not the class still has it."""
    methods: Sequence[object] = vars(owner).get(_MARKED_IN_BODY, ())
    return methods


def _note_in_class_body(method: object) -> None:
    """Leaves the note in the namespace of the class that is being defined, where no later decorator can drop it."""
    frame: FrameType | None = sys._getframe()
    while (
        frame and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    ):  # Functions have this flag. Classes and modules don't.
        frame = frame.f_back
    if frame and "__qualname__" in frame.f_locals:
        frame.f_locals.setdefault(_MARKED_IN_BODY, []).append(method)


def _marking(mark: StepMark | CompensationMark) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        if not hasattr(method, "__dict__"):
            raise DefinitionError(f"{method!r} is not a method. Put the decorator on a def, and name its options.")
        vars(method)["_sagaops_marks"] = (mark, *marks_of(method))
        _note_in_class_body(method)
        return method

    return decorate


def start_with(
    event: str,
    *,
    compensate: str | None = None,
    timeout: Duration | None = None,
    on_timeout: str | Literal[Keyword.FAIL] | None = None,
    retry_policy: RetriesArgument = None,
    repeats: bool = False,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
) -> Callable[[Method], Method]:
    """Marks the step that opens an instance."""
    if callable(event):
        raise DefinitionError(
            f'{getattr(event, "__qualname__", event)}: name the event, as in @start_with("order_placed").'
        )
    return _marking(StepMark(event, True, (), compensate, timeout, on_timeout, retry_policy, repeats, time_limit))


def during(
    state: str | Sequence[str] | Literal[Keyword.ANY],
    *,
    on: str,
    compensate: str | None = None,
    timeout: Duration | None = None,
    on_timeout: str | Literal[Keyword.FAIL] | None = None,
    retry_policy: RetriesArgument = None,
    repeats: bool = False,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
) -> Callable[[Method], Method]:
    """Marks the step that handles the event `on` while an instance is in `state`."""
    return _marking(StepMark(on, False, state, compensate, timeout, on_timeout, retry_policy, repeats, time_limit))


@overload
def compensation(method: Method, /) -> Method: ...
@overload
def compensation(
    *, retry_policy: RetriesArgument = None, time_limit: TimeLimitArgument = Keyword.APP_DEFAULT
) -> Callable[[Method], Method]: ...
def compensation(
    method: Any = None, /, *, retry_policy: RetriesArgument = None, time_limit: TimeLimitArgument = Keyword.APP_DEFAULT
) -> Any:
    """Marks a method that undoes a step."""
    decorate = _marking(CompensationMark(retry_policy, runs_last=False, time_limit=time_limit))
    return decorate(method) if method else decorate


@overload
def after_rollback(method: Method, /) -> Method: ...
@overload
def after_rollback(
    *, retry_policy: RetriesArgument = None, time_limit: TimeLimitArgument = Keyword.APP_DEFAULT
) -> Callable[[Method], Method]: ...
def after_rollback(
    method: Any = None, /, *, retry_policy: RetriesArgument = None, time_limit: TimeLimitArgument = Keyword.APP_DEFAULT
) -> Any:
    """Marks the method that runs once the last compensation is done."""
    decorate = _marking(CompensationMark(retry_policy, runs_last=True, time_limit=time_limit))
    return decorate(method) if method else decorate
