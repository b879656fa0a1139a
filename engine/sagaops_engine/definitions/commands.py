"""Commands, and the ways to ask for one: `Dispatch`, `Ref` and `Leg`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, Final

from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import DefinitionError, PayloadError
from sagaops_engine.values.documents import MISSING, Document, encode, look_up

REFUSED: Final = "<refused>"
"""The event of the leg that a process manager takes once it has undone its commands."""


class Effect(StrEnum):
    LOCAL = "local"
    IDEMPOTENT = "idempotent"
    ONCE = "once"


@dataclass(frozen=True)
class Command:
    name: str
    """With its domain, as `Banking::Account.Debit`."""
    function: Function
    emits: tuple[str, ...]
    effect: Effect
    retries: Retries
    time_limit: float | None = None
    """In seconds. None leaves it to the app."""
    service: Service | None = None


def qualified_event(command: str, event: str) -> str | None:
    """`Account.AccountFrozen`, for `AccountFrozen` from `Banking::Account.Freeze`."""
    prefix = command.partition("::")[2].rpartition(".")[0]
    return f"{prefix}.{event}" if prefix else None


def in_domain(domain: str, name: str) -> str:
    return name if "::" in name else f"{domain}::{name}"


def domain_of(name: str) -> str:
    return name.partition("::")[0]


@dataclass(frozen=True)
class Ref:
    """Stands for the value at a dotted path in the event."""

    path: str

    def __post_init__(self) -> None:
        if not (isinstance(self.path, str) and self.path):
            raise DefinitionError(f'Ref takes a dotted path such as "customer.id", not {self.path!r}.')


@dataclass(frozen=True)
class Dispatch:
    """A command to run. Without `args` it gets the event's whole payload."""

    command: str
    args: Mapping[str, Any] | None = None
    _: KW_ONLY
    undo: "Dispatch | None" = None
    source: Source = field(default_factory=Source.of_caller, compare=False, repr=False)

    def arguments(self, *payloads: Document) -> Document:
        """Each `Ref` takes its value from the first payload that has one."""
        filled: Document = payloads[0] if self.args is None else _filled(self.args, partial(self._value, payloads))
        return filled

    def check_arguments(self) -> None:
        """Raises UnstorableError for a literal that the ledger could not hold."""
        encode(_filled(self.args or {}, lambda _: None), f"{self.command}: args")

    def literal_arguments(self) -> Document:
        """Those that hold no `Ref`."""
        return {name: value for name, value in (self.args or {}).items() if not _refs_in(value)}

    def with_undo(self) -> Iterator["Dispatch"]:
        yield self
        if self.undo:
            yield self.undo

    def _value(self, payloads: Sequence[Document], ref: Ref) -> Any:
        for payload in payloads:
            if (value := look_up(payload, ref.path)) is not MISSING:
                return value
        raise PayloadError(f"{self.command} needs {ref.path!r}, which the payload does not have.")


def _refs_in(template: Any) -> list[Ref]:
    found: list[Ref] = []
    _filled(template, found.append)
    return found


def _filled(template: Any, value_of: Callable[[Ref], Any]) -> Any:
    if isinstance(template, Ref):
        return value_of(template)
    if isinstance(template, Mapping):
        return {key: _filled(value, value_of) for key, value in template.items()}
    if isinstance(template, list | tuple):
        return [_filled(value, value_of) for value in template]
    return template


@dataclass(frozen=True)
class Leg:
    """On `event` in the state `source`, move to `target` and run the commands in order."""

    event: str
    _: KW_ONLY
    source: str
    target: str
    dispatch: Sequence[Dispatch] = ()
    repeats: bool = False
    declared_at: Source = field(default_factory=Source.of_caller, compare=False, repr=False)
