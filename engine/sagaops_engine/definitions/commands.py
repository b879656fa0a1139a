"""Commands, and the ways to ask for one: `Dispatch`, `Ref` and `Leg`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any, Final

from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.errors import PayloadError
from sagaops_engine.values.documents import MISSING, Document, look_up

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

    def qualified(self, event: str) -> str | None:
        """`Account.AccountFrozen`, for `AccountFrozen` from `Account.Freeze`."""
        prefix = self.name.partition("::")[2].rpartition(".")[0]
        return f"{prefix}.{event}" if prefix else None


def in_domain(domain: str, name: str) -> str:
    return name if "::" in name else f"{domain}::{name}"


def domain_of(name: str) -> str:
    return name.partition("::")[0]


@dataclass(frozen=True)
class Ref:
    """Stands for the value at a dotted path in the event."""

    path: str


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
        filled: Document = payloads[0] if self.args is None else self._filled(self.args, payloads)
        return filled

    def with_undo(self) -> Iterator["Dispatch"]:
        yield self
        if self.undo:
            yield self.undo

    def _filled(self, template: Any, payloads: Sequence[Document]) -> Any:
        if isinstance(template, Ref):
            for payload in payloads:
                if (value := look_up(payload, template.path)) is not MISSING:
                    return value
            raise PayloadError(f"{self.command} needs {template.path!r}, which the payload does not have.")
        if isinstance(template, Mapping):
            return {key: self._filled(value, payloads) for key, value in template.items()}
        if isinstance(template, list | tuple):
            return [self._filled(value, payloads) for value in template]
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
