"""What an action is aimed at."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, Literal, TypeAlias, TypeVar

from msgspec import Struct

from sagaops_engine.store.operating.snapshot import Snapshot

Subject: TypeAlias = Literal["instances", "rows"]
Used = TypeVar("Used")


class InstanceName(Struct, frozen=True):
    """The saga and id of an instance, as a sentence names it."""

    saga: str
    correlation_id: str

    def __str__(self) -> str:
        return f"{self.saga} {self.correlation_id!r}"


class Target(Struct, frozen=True, gc=False):
    """An instance, or one of its rows."""

    saga: str
    correlation_id: str
    row_id: int | None = None
    expected: str | None = None
    """The condition that a preview found it in. In any other, the action is refused."""


def instance_keys(targets: Iterable[Target]) -> list[tuple[str, str]]:
    """Of those that belong to an instance, each once."""
    return [*dict.fromkeys((each.saga, each.correlation_id) for each in targets if each.correlation_id)]


class TargetSet(ABC):
    """The part of a set of instances or rows that an action needs."""

    subject: ClassVar[Subject]

    @property
    @abstractmethod
    def filter(self) -> str: ...

    @property
    @abstractmethod
    def is_whole(self) -> bool: ...

    @abstractmethod
    def absent_paths(self) -> list[str]: ...

    @abstractmethod
    def target_batches(self, size: int, use: Callable[[Snapshot, list[Target]], Used]) -> Iterator[Used]: ...
