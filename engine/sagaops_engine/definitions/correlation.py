"""The ways to find an instance's id in an event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from msgspec import Struct

from sagaops_engine.errors import DefinitionError, InputError
from sagaops_engine.values.documents import Document
from sagaops_engine.values.text import to_name


@dataclass(frozen=True)
class Alias:
    """As a step's `correlate_by`: the instance that has called `self.alias(name, value)` with the value at `path`."""

    name: str
    path: str

    def __post_init__(self) -> None:
        try:
            to_name(self.name, "its name")
        except InputError as error:
            raise DefinitionError(f"Alias: {error}.") from None
        if not (isinstance(self.path, str) and self.path):
            raise DefinitionError(f'Alias takes a dotted path such as "data.object.id", not {self.path!r}.')


CorrelationFunction: TypeAlias = Callable[[Document, str], object]
CorrelationRule: TypeAlias = str | CorrelationFunction


class Correlation(Struct, frozen=True, omit_defaults=True):
    """A rule as the ledger stores it."""

    path: str | None = None
    """None if a function finds the id."""
    alias: str | None = None
    """The name of the alias, if the path leads to its value instead of an id."""

    @classmethod
    def of(cls, rule: CorrelationRule | Alias) -> "Correlation":
        return cls(rule.path, rule.name) if isinstance(rule, Alias) else cls(rule if isinstance(rule, str) else None)
