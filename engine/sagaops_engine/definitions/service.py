"""An outside service that steps, compensations and commands call, with its limits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from sagaops_engine.definitions.checks import declaring, is_exception_class
from sagaops_engine.errors import StepTimeout
from sagaops_engine.values.text import to_name

_SLOWEST, _FASTEST = 1e-6, 1e6


class Limits(Struct, frozen=True, omit_defaults=True):
    """The part of a service that the ledger stores. None is no limit."""

    concurrency: int | None = None
    per_second: float | None = None


@dataclass(frozen=True, init=False)
class Service:
    """An outside system. Give it as `uses=` to each step, compensation and command that calls it.

    `concurrency` and `per_second` limit the calls of all workers together. `down_on` lists the errors which show that
    it cannot be reached. They count also where they are the cause of the error that was raised.
    """

    name: str
    concurrency: int | None
    per_second: float | None
    down_on: tuple[type[BaseException], ...]

    def __init__(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        per_second: float | None = None,
        down_on: Sequence[type[BaseException]] = (ConnectionError, TimeoutError, StepTimeout),
    ) -> None:
        with declaring("Service"):
            name = to_name(name, "a service's name")
        with declaring(f"Service {name!r}"):
            if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
                raise ValueError(f"concurrency is a whole number from 1 up, or None, not {concurrency!r}")
            if per_second is not None and not (type(per_second) in (int, float) and _SLOWEST <= per_second <= _FASTEST):
                raise ValueError(f"per_second is a number from 0.000001 to 1,000,000, or None, not {per_second!r}")
            if not isinstance(down_on, list | tuple) or not all(map(is_exception_class, down_on)):
                raise ValueError(f"down_on is a list of exception classes, not {down_on!r}")
        vars(self).update(name=name, concurrency=concurrency, per_second=per_second, down_on=tuple(down_on))

    @property
    def limits(self) -> Limits:
        return Limits(self.concurrency, None if self.per_second is None else float(self.per_second))

    def is_down_error(self, error: BaseException) -> bool:
        """HTTP clients raise errors of their own, with the socket's as the cause, so causes count too.

        Some raise theirs `from None`, so a context counts even if it is suppressed.
        """
        return any(isinstance(each, self.down_on) for each in _with_causes(error))


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        if id(error := pending.pop()) not in seen:
            seen.add(id(error))
            yield error
            pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            pending += [each for each in (error.__cause__, error.__context__) if each is not None]


def to_service(uses: object) -> Service | None:
    """Checks the value of `uses=`."""
    if uses is None or isinstance(uses, Service):
        return uses
    raise ValueError(f'uses takes one Service, such as Service("stripe"), not {uses!r}')


def by_name(services: Iterable[Service | None]) -> dict[str, Service]:
    """Sorted by name. Raises ValueError if two that differ have the same one."""
    found: dict[str, Service] = {}
    for service in filter(None, services):
        if found.setdefault(service.name, service) != service:
            raise ValueError(f"two different services are named {service.name!r}. Declare it once, and import that")
    return dict(sorted(found.items()))


def limits_of(services: Iterable[Service | None]) -> dict[str, Limits]:
    return {name: service.limits for name, service in by_name(services).items()}
