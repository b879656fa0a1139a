"""Checks that every kind of declaration shares."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sagaops_engine.definitions.annotations import signature_of
from sagaops_engine.definitions.correlation import CorrelationRule
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.errors import DefinitionError, suggestion
from sagaops_engine.values.text import to_name


@contextmanager
def declaring(where: str) -> Iterator[None]:
    """Turns a ValueError into a DefinitionError that says whose mistake it is."""
    try:
        yield
    except ValueError as error:
        message = str(error)
        raise DefinitionError(f"{where}: {message}{'' if message.endswith(('.', '?', '…')) else '.'}") from None


def is_exception_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def to_state(value: object) -> str:
    if value in RESERVED_STATES:
        raise ValueError(f"the state {value!r} is reserved for rollbacks. Choose another name")
    return to_name(value, "a state")


def one_or_many(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def to_correlation_rule(rule: CorrelationRule | None) -> CorrelationRule:
    if not (callable(rule) or (isinstance(rule, str) and rule)):
        raise ValueError('it has no correlation rule. Set correlate_by to a path such as "order_id", or a function')
    if callable(rule):
        require_plain_call(rule, "correlate_by", "payload", "event")
    return rule


def require_plain_call(function: Callable[..., object], option: str, *parameters: str) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function) or not accepts(function, *parameters):
        raise ValueError(f"{option} must be a function of ({', '.join(parameters)}) that is not async")


def accepts(function: Callable[..., object], *parameters: str) -> bool:
    try:
        signature_of(function).bind(*parameters)
    except TypeError:
        return False
    return True


def to_renamed(renamed: Mapping[str, str], current: Collection[str]) -> dict[str, str]:
    if not isinstance(renamed, Mapping) or not all(isinstance(name, str) for name in (*renamed, *renamed.values())):
        raise ValueError('renamed must map old names to new ones, as in {"old": "new"}')
    for old, new in renamed.items():
        if new not in current:
            raise ValueError(f"renamed leads to {new!r}, which is not declared. {suggestion(new, current)}")
        if old in current or old in RESERVED_STATES:
            raise ValueError(f"renamed has {old!r} as an old name, but it is still in use. Remove one of the two")
    return dict(renamed)
