"""An app's settings, checked and in the engine's units."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias, TypedDict

from sagaops_engine.errors import ConfigurationError, suggestion
from sagaops_engine.values.secret_keys import SecretKeys
from sagaops_engine.values.times import Clock, Duration, to_seconds, to_time_limit

_FEWEST_CONNECTIONS = 5


@dataclass(frozen=True)
class FailedAttempt:
    """What `on_failure` is told, once the attempt is on disk."""

    saga: str
    correlation_id: str
    name: str
    attempt: int
    error: BaseException
    will_retry: bool


@dataclass(frozen=True)
class ActiveAttempt:
    """The try that an `around_step` hook wraps."""

    saga: str
    correlation_id: str
    name: str
    """The event, compensation or command."""
    attempt: int
    """Counted from 1."""
    kind: str
    """`step`, `compensation`, `command` or `for_each`."""
    row_id: int
    headers: Mapping[str, str] = field(repr=False)
    deps: Any = field(repr=False)
    staged_headers: dict[str, str] = field(repr=False)
    """The headers of the events that this try stages. They begin as a copy of `headers`, and a hook may change them."""
    mask: Callable[[str], str] = field(repr=False)
    """Hides the secrets in a text as the log does, including those that this try was given."""
    done_callbacks: list[Callable[[BaseException | None], object]] = field(default_factory=list, repr=False)

    def add_done_callback(self, callback: Callable[[BaseException | None], object]) -> None:
        """Has it called once with the try's error, or None, even if the try hangs and so never leaves the hook."""
        self.done_callbacks.append(callback)


AnyContextManager: TypeAlias = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
StepHook: TypeAlias = Callable[[ActiveAttempt], AnyContextManager]
LifespanFunction: TypeAlias = Callable[[Any], AnyContextManager]


class SettingsArguments(TypedDict, total=False):
    stall_after: Duration
    sweep_interval: Duration
    retention: Duration
    lease: Duration
    max_depth: int
    connections: int
    secret_keys: Iterable[str]
    time_limit: Duration | None
    schema: str | None
    clock: Clock | None
    on_failure: Callable[[FailedAttempt], object] | None
    around_step: Iterable[StepHook]
    deps: object
    lifespan: LifespanFunction | None


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds."""

    stall_after: float = 9
    sweep_interval: float = 30
    retention: float = 90 * 86400
    lease: float = 30
    max_depth: int = 5
    connections: int = 10
    """The most that a worker uses at once."""
    secret_keys: tuple[str, ...] = ()
    local_secret_keys: tuple[str, ...] = ()
    """More words whose copies this process notes. The ledger does not keep them."""
    time_limit: float = 15 * 60
    """Infinite if there is none."""
    schema: str | None = None
    clock: Clock | None = None
    on_failure: Callable[[FailedAttempt], object] | None = None
    around_step: tuple[StepHook, ...] = ()
    deps: object = None
    lifespan: LifespanFunction | None = None
    interrupts_by_signal: bool = False
    """For the test harness: users' code stays on the main thread, and a signal ends it at its time limit."""

    @cached_property
    def traced_keys(self) -> tuple[str, ...]:
        """The words, beyond the usual ones, whose copies this process notes."""
        return self.secret_keys + self.local_secret_keys

    @classmethod
    def parse(cls, arguments: SettingsArguments) -> Self:
        known = list(SettingsArguments.__annotations__)
        values: dict[str, Any] = {}
        for name, value in arguments.items():
            if name not in known:
                raise ConfigurationError(f"There is no setting {name!r}. {suggestion(name, known)}")
            try:
                values[name] = _checked(name, value)
            except ValueError as error:
                raise ConfigurationError(f"The setting {name} {error}.") from None
        return cls(**values)


def _checked(name: str, value: Any) -> Any:
    if name in ("stall_after", "retention"):
        return to_seconds(value)
    if name == "time_limit":
        return to_time_limit(value)
    if name in ("lease", "sweep_interval"):
        if not (seconds := to_seconds(value)):
            raise ValueError("must be more than zero")
        return seconds
    if name == "secret_keys":
        if not isinstance(value, Iterable):
            raise ValueError(f"must be a list of words, not {value!r}")
        return SecretKeys(value).words
    if name == "around_step":
        if not isinstance(value, Iterable):
            raise ValueError(f"must be a list of hooks, not {value!r}")
        return tuple(map(_checked_hook, value))
    if name == "lifespan" and value is not None:
        return _checked_hook(value)
    if name == "max_depth" and (type(value) is not int or value < 1):
        raise ValueError(f"must be a whole number from 1 up, not {value!r}")
    if name == "connections" and (type(value) is not int or value < _FEWEST_CONNECTIONS):
        raise ValueError(f"must be a whole number from {_FEWEST_CONNECTIONS} up, not {value!r}")
    if name in ("clock", "on_failure") and not (value is None or callable(value)):
        raise ValueError(f"must be a function, not {value!r}")
    return value


def _checked_hook(hook: Any) -> Any:
    """A function that returns a context manager, as far as that shows without calling it."""
    if inspect.isgeneratorfunction(hook):
        raise ValueError(f"needs @contextmanager on {hook.__name__}")
    if inspect.isasyncgenfunction(hook) or inspect.iscoroutinefunction(hook):
        raise ValueError(f"needs @asynccontextmanager on {hook.__name__}, and a yield in it")
    if isinstance(hook, AbstractContextManager | AbstractAsyncContextManager) or not callable(hook):
        raise ValueError(f"takes a function that returns a context manager, not {hook!r}")
    return hook
