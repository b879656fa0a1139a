"""Checks that a dataclass or a pydantic model is read back from its JSON as it was."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_jsonable_python

from sagaops_engine.values.copying import TEXT_TYPES, Refusal, as_string

_HINT = "Look at its annotation, aliases and validators, or publish a dict."


def pydantic_form(value: object) -> object:
    """How pydantic writes a value of a type that JSON lacks, or None if it cannot."""
    if isinstance(value, Iterator):  # Writing it would use it up, and might never end.
        return None
    if isinstance(value, deque):  # Older releases would write its repr.
        return list(value)
    try:
        return to_jsonable_python(value, fallback=str)
    except ValueError:
        return None


def require_round_trip(model: object, text: bytes, *, must_be_equal: bool) -> None:
    """Raises Refusal if a step that is annotated with the model's class would get another value from `text`."""
    kind: Any = type(model)
    # Nothing enforces a plain dataclass's annotations. Only a step that asks for them fails, and says why.
    must_be_readable = must_be_equal or isinstance(model, BaseModel) or is_pydantic_dataclass(kind)
    if isinstance(adapter := _adapter(kind), str):
        if must_be_readable:
            raise Refusal(f"would not be read back by {kind.__name__}: {adapter}. {_HINT}")
        return
    try:
        returned = adapter.validate_json(text)
    except Exception as error:  # The model's own validators may raise anything.
        if must_be_readable:
            raise _unreadable(kind, error) from None
    else:
        _compare(model, returned, must_be_equal)


@lru_cache(maxsize=512)
def _adapter(kind: Any) -> TypeAdapter[Any] | str:
    """Or why pydantic cannot make one. That is cached too, as finding it out takes longer than a publish."""
    try:
        adapter = TypeAdapter(kind)
        require_defined(adapter)
    except Exception as error:
        return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return adapter


def require_defined(adapter: TypeAdapter[Any]) -> None:
    """Raises for a missing name in its type. From 2.10 pydantic puts that off, and before it has raised by now."""
    if hasattr(adapter, "rebuild"):
        adapter.rebuild()


def _unreadable(kind: type, error: Exception) -> Refusal:
    first: Any = error.errors()[0] if isinstance(error, ValidationError) else {"msg": type(error).__name__, "loc": ()}
    return Refusal(f"would not be read back by {kind.__name__}: {first['msg']}. {_HINT}").under(*first["loc"])


def _compare(given: Any, returned: Any, must_be_equal: bool) -> None:
    """Raises Refusal at the first difference that matters. No message quotes a value, which may be a secret."""
    if given == returned:
        return
    if not isinstance(given, Mapping) and (fields := fields_of(given)) is not None:
        if isinstance(returned, dict) and not must_be_equal:  # Under `Any`, like a model in a plain dict.
            return
        if type(returned) is not type(given):
            name, other = type(given).__name__, type(returned).__name__
            raise Refusal(f"is of type {name}, and would come back as {other}. Name {name} in the field's annotation.")
        given, returned = fields, fields_of(returned)
    elif isinstance(given, list | tuple) and isinstance(returned, list | tuple):
        given, returned = dict(enumerate(given)), dict(enumerate(returned))
    if isinstance(given, Mapping) and isinstance(returned, Mapping) and given.keys() == returned.keys():
        for key, item in given.items():
            try:
                _compare(item, returned[key], must_be_equal)
            except Refusal as refusal:
                raise refusal.under(key) from None
    # Python calls a time in the hour that a zone repeats unequal to the same time with a fixed offset.
    elif (must_be_equal and not isinstance(returned, datetime)) or _spelling(given) != _spelling(returned):
        raise Refusal(f"would come back as another value. {_HINT}")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields that are set in a dataclass or a model, or a dict itself. None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        # An extra field cannot be read as an attribute if a method has its name, as `copy` does.
        names, extra = list(type(value).model_fields), value.model_extra or {}
    elif dataclasses.is_dataclass(type(value)):
        names, extra = [field.name for field in dataclasses.fields(value)], {}
    else:
        return None
    return {name: getattr(value, name) for name in names if hasattr(value, name)} | extra


def _spelling(value: Any) -> object:
    """What stays the same in the conversions that the manual allows, as from "42" to 42, or from a UUID to a string."""
    if isinstance(value, Enum):
        return _spelling(value.value)
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(repr(_spelling(item)) for item in value)
    if isinstance(value, TEXT_TYPES):
        return as_string(value)
    return str(value) if isinstance(value, str | int | float) else value
