"""The decorators that mark a saga's methods. They only record; `compile_saga` checks."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal, TypeAlias, TypeVar, overload

from sagaops_engine.definitions.correlation import Alias, CorrelationRule
from sagaops_engine.definitions.model import ENTRY, Keyword
from sagaops_engine.definitions.retry import RetriesArgument
from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import DefinitionError
from sagaops_engine.values.times import Duration, to_time_limit

Method = TypeVar("Method", bound=Callable[..., Any])

_MARKED_IN_BODY = "__sagaops_marked__"


TimeLimitArgument: TypeAlias = Duration | Literal[Keyword.APP_DEFAULT] | None


def own_time_limit(given: TimeLimitArgument) -> float | None:
    """In seconds, with infinity for no limit. None if the app's limit applies."""
    try:
        return None if given is Keyword.APP_DEFAULT else to_time_limit(given)
    except ValueError as error:
        raise ValueError(f"time_limit {error}") from None


@dataclass(frozen=True, kw_only=True)
class StepMark:
    event: str
    is_start: bool = False
    is_late: bool = False
    states: str | Sequence[str] | Keyword = ()
    compensate: str | None = None
    timeout: Duration | None = None
    on_timeout: str | Keyword | None = None
    retry_policy: RetriesArgument
    time_limit: TimeLimitArgument
    repeats: bool = False
    join: bool = False
    again: bool = False
    correlate_by: CorrelationRule | Alias | None = None
    uses: Service | None


@dataclass(frozen=True)
class CompensationMark:
    retry_policy: RetriesArgument
    runs_last: bool
    time_limit: TimeLimitArgument
    uses: Service | None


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
    # Functions have this flag. Classes and modules don't.
    while frame and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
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
    again: bool = False,
    correlate_by: CorrelationRule | None = None,
    uses: Service | None = None,
) -> Callable[[Method], Method]:
    """Marks the step that opens an instance. With `again`, it also opens a new run of one that has finished."""
    _require_argument(event, 'name the event, as in @start_with("order_placed")')
    return _marking(
        StepMark(
            event=event,
            is_start=True,
            compensate=compensate,
            timeout=timeout,
            on_timeout=on_timeout,
            retry_policy=retry_policy,
            repeats=repeats,
            time_limit=time_limit,
            uses=uses,
            again=again,
            correlate_by=correlate_by,
        )
    )


def during(
    state: str | Sequence[str] | Literal[Keyword.ANY],
    *,
    on: str = ENTRY,
    compensate: str | None = None,
    timeout: Duration | None = None,
    on_timeout: str | Literal[Keyword.FAIL] | None = None,
    retry_policy: RetriesArgument = None,
    repeats: bool = False,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    join: bool = False,
    correlate_by: CorrelationRule | Alias | None = None,
    uses: Service | None = None,
) -> Callable[[Method], Method]:
    """Marks the step that handles the event `on`, which must be given, while an instance is in `state`.

    A state with `join` steps is left when each of them has committed.
    """
    _require_argument(state, 'name the state and the event, as in @during("paying", on="paid")')
    if on == ENTRY:
        raise DefinitionError(
            f"@during({state!r}) has no event. Add on=, or use @on_entry({state!r}) for a step that runs at once."
        )
    return _marking(
        StepMark(
            event=on,
            states=state,
            compensate=compensate,
            timeout=timeout,
            on_timeout=on_timeout,
            retry_policy=retry_policy,
            repeats=repeats,
            time_limit=time_limit,
            uses=uses,
            join=join,
            correlate_by=correlate_by,
        )
    )


def on_entry(
    state: str,
    *,
    compensate: str | None = None,
    timeout: Duration | None = None,
    on_timeout: str | Literal[Keyword.FAIL] | None = None,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Callable[[Method], Method]:
    """Marks the step that runs as soon as `state` is entered. It takes no payload."""
    _require_argument(state, 'name the state, as in @on_entry("charging")')
    return _marking(
        StepMark(
            event=ENTRY,
            states=state,
            compensate=compensate,
            timeout=timeout,
            on_timeout=on_timeout,
            retry_policy=retry_policy,
            time_limit=time_limit,
            uses=uses,
        )
    )


def when_late(
    event: str,
    *,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Callable[[Method], Method]:
    """Marks the step that gets `event` when it comes too late for its usual step."""
    _require_argument(event, 'name the event, as in @when_late("flight_confirmed")')
    return _marking(StepMark(event=event, is_late=True, retry_policy=retry_policy, time_limit=time_limit, uses=uses))


def _require_argument(first: object, advice: str) -> None:
    """A decorator that is used with no parentheses is given the method."""
    if callable(first):
        raise DefinitionError(f"{getattr(first, '__qualname__', first)}: {advice}.")


@overload
def compensation(method: Method, /) -> Method: ...
@overload
def compensation(
    *,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Callable[[Method], Method]: ...
def compensation(
    method: Any = None,
    /,
    *,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Any:
    """Marks a method that undoes a step."""
    decorate = _marking(CompensationMark(retry_policy, runs_last=False, time_limit=time_limit, uses=uses))
    return decorate(method) if method else decorate


@overload
def after_rollback(method: Method, /) -> Method: ...
@overload
def after_rollback(
    *,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Callable[[Method], Method]: ...
def after_rollback(
    method: Any = None,
    /,
    *,
    retry_policy: RetriesArgument = None,
    time_limit: TimeLimitArgument = Keyword.APP_DEFAULT,
    uses: Service | None = None,
) -> Any:
    """Marks the method that runs once the last compensation is done."""
    decorate = _marking(CompensationMark(retry_policy, runs_last=True, time_limit=time_limit, uses=uses))
    return decorate(method) if method else decorate
