"""Turns a context that has a declared type into a plain one and back, and refuses whatever that would lose.

No message quotes a value, which may be a secret.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from enum import Enum
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from sagaops_engine.errors import PayloadError, UnstorableError
from sagaops_engine.values.copying import TEXT_TYPES, Copier, Refusal, dump_model
from sagaops_engine.values.documents import Document
from sagaops_engine.values.models import fields_of, pydantic_form

_SCALARS = (str, int, float, type(None), *TEXT_TYPES)
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
_UNSET: Any = object()

Path = tuple[object, ...]


class Misfit(PayloadError):
    """A context does not fit its type. `problems` has pydantic's complaint for each path."""

    def __init__(self, problems: Mapping[Path, str]) -> None:
        super().__init__("; ".join(f"{path_text(path)}: {problem}" for path, problem in list(problems.items())[:10]))
        self.problems = problems


def path_text(path: Path) -> str:
    return "context" + Refusal("").under(*path).path


def validated(validator: TypeAdapter[Any], plain: object, path: Path = ()) -> Any:
    """Raises Misfit. It is not strict even if the type is, since JSON has no tuples, enums or nested models."""
    try:
        return _reading_by_name(validator)(plain, strict=False)
    except ValidationError as error:
        raise Misfit({(*path, *each["loc"]): each["msg"] for each in error.errors()}) from None
    except Exception as error:  # The type's own validators may raise anything.
        raise Misfit({path: f"a validator raised {type(error).__name__}"}) from error


@lru_cache(maxsize=256)
def _reading_by_name(validator: TypeAdapter[Any]) -> Callable[..., Any]:
    """`validate_python`, but it also finds a field that has an alias under its name, which is how it is stored."""
    if "by_name" in inspect.signature(validator.validate_python).parameters:
        return partial(validator.validate_python, by_name=True)
    return SchemaValidator(_populated_by_name(validator.core_schema)).validate_python  # Before pydantic 2.11.


def _populated_by_name(schema: Any) -> Any:
    if type(schema) is list:
        return [*map(_populated_by_name, schema)]
    if type(schema) is not dict:
        return schema
    copy = {key: _populated_by_name(item) for key, item in schema.items()}
    has_fields = schema.get("type") in ("model-fields", "dataclass-args", "typed-dict")
    return {**copy, "populate_by_name": True} if has_fields else copy


def to_plain(context: object) -> Document:
    """A copy that is fit to be the context of a saga with no declared type."""
    return _PlainCopier().document(context, "context")


class _PlainCopier(Copier):
    def copy_text_type(self, value: Any) -> object:
        return value

    def copy_model(self, model: Any, depth: int, in_model: bool) -> Any:
        # By name and not by alias, so that filters spell a field as the steps do.
        fields = dump_model(model, by_alias=False, warnings=False) if isinstance(model, BaseModel) else fields_of(model)
        return self.copy(fields, depth, True)

    def copy(self, value: Any, depth: int, in_model: bool) -> Any:
        return super().copy(value, depth, True)  # A TypedDict, too, has annotations that restore a set or an enum.

    def copy_key(self, key: object, depth: int, in_model: bool) -> Any:
        return super().copy_key(stored_key(key), depth, in_model)

    def copy_unknown(self, value: object, depth: int, in_model: bool) -> Any:
        if (converted := pydantic_form(value)) is None:
            return super().copy_unknown(value, depth, in_model)
        return self.copy(converted, depth, in_model)


def stored_key(key: object) -> object:
    converted = key if type(key) is str else pydantic_form(key)
    return str(converted) if isinstance(converted, int | float) else converted


def objects_in(value: Any, plain: Any, path: Path = ()) -> Iterator[tuple[object, Document, Path]]:
    """Each dataclass, model and dict in `value`, with the dict that stands for it in `plain`."""
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(plain, dict) and (fields := fields_of(value)) is not None:
        yield value, plain, path
        for key, item in fields.items():
            if isinstance(inner := plain.get(stored_key(key)), dict | list):
                yield from objects_in(item, inner, (*path, key))
    elif isinstance(plain, list) and isinstance(value, _SEQUENCES + _SETS):
        for index, (item, inner) in enumerate(zip(value, plain, strict=False)):
            if isinstance(inner, dict | list):
                # A set has no order to pair its items by. A copy is never found again, so its keys are not misplaced.
                found = objects_in(item, inner, (*path, index))
                yield from ((_Unplaced(o), p, at) for o, p, at in found) if isinstance(value, _SETS) else found


class _Unplaced(dict[Any, Any]):
    def __init__(self, value: object) -> None:
        super().__init__(fields_of(value) or {})


def require_kept(given: Any, returned: Any, *, exactly: bool = False, path: Path = ()) -> bool:
    """Raises UnstorableError if `returned` lacks something of `given`. Says whether the two are the same.

    Unless `exactly`, the type may convert a value, as from "4.50" to a Decimal or from a dict to a model.
    """
    if isinstance(given, _SCALARS) and (type(returned) is type(given) or not isinstance(given, Enum)):
        is_same = type(given) is type(returned) and given == returned
        # Python calls a time in the hour that a zone repeats unequal to itself in another zone.
        if exactly and given != returned and not (isinstance(given, datetime) and str(given) == str(returned)):
            raise _changed(path)
        return is_same
    if (fields := fields_of(given)) is not None:
        return _require_fields_kept(given, fields, returned, exactly, path)
    if isinstance(given, _SEQUENCES) and isinstance(returned, _SEQUENCES) and len(given) == len(returned):
        if type(returned) is list and not isinstance(given, list):
            raise _other_type(given, returned, path)
        pairs = enumerate(zip(given, returned, strict=True))
        same = [require_kept(old, new, exactly=exactly, path=(*path, index)) for index, (old, new) in pairs]
        return all(same)
    if given == returned or (isinstance(given, list) and isinstance(returned, _SETS) and not exactly):
        return type(given) is type(returned)
    raise _changed(path) if type(given) is type(returned) else _other_type(given, returned, path)


def _require_fields_kept(given: Any, fields: Mapping[Any, Any], returned: Any, exactly: bool, path: Path) -> bool:
    kept, is_dict = fields_of(returned), isinstance(given, Mapping)
    if kept is None or not (is_dict or isinstance(returned, type(given))):
        raise _other_type(given, returned, path)
    is_same = type(given) is type(returned) and len(fields) == len(kept)
    by_stored_key = {stored_key(key): key for key in kept}
    for key, item in fields.items():
        kept_key = key if key in kept else by_stored_key.get(key, _UNSET)
        if kept_key is _UNSET and stored_key(key) in kept:
            raise UnstorableError(f"{path_text((*path, key))} has a key that would come back as a string. Annotate it.")
        if kept_key is _UNSET:
            raise _no_field(path, key)
        must_be_equal = exactly or _is_never_read(given, key)
        is_same &= require_kept(item, kept[kept_key], exactly=must_be_equal, path=(*path, key)) and key in kept
    if not is_dict:
        attributes = {**getattr(given, "__dict__", {}), **(getattr(given, "__pydantic_private__", None) or {})}
        for name in attributes.keys() - fields.keys() - {"__orig_class__"}:
            is_cache = isinstance(inspect.getattr_static(type(given), name, None), cached_property)
            if not is_cache and getattr(returned, name, _UNSET) != attributes[name]:
                raise _no_field(path, name)
    return is_same


def _is_never_read(model: Any, name: str) -> bool:
    """Whether the field is left out on the way to the ledger or back, so that a difference is no conversion."""
    if isinstance(model, BaseModel):
        field = type(model).model_fields.get(name)
        return field is not None and bool(field.exclude or getattr(field, "exclude_if", None))
    return not isinstance(model, Mapping) and not model.__dataclass_fields__[name].init


def _no_field(path: Path, name: object) -> UnstorableError:
    return UnstorableError(f"{path_text((*path, name))} is no field, so it would not be stored. Add it to the type.")


def _changed(path: Path) -> UnstorableError:
    return UnstorableError(f"{path_text(path)} would come back as another value. Look at its field and its validators.")


def _other_type(given: object, returned: object, path: Path) -> UnstorableError:
    name, other = type(given).__name__, type(returned).__name__
    return UnstorableError(
        f"{path_text(path)} is of type {name}, and would come back as {other}. Name {name} in the annotation."
    )


def checked_plain(validator: TypeAdapter[Any], context: object) -> Document:
    """The plain form that is stored. Raises Misfit or UnstorableError."""
    returned = validated(validator, to_plain(context))
    is_same = require_kept(context, returned)
    plain = to_plain(returned)
    if not is_same:  # A validator that converts its own result again would change the value at every step.
        require_kept(returned, validated(validator, to_plain(returned)), exactly=True)
    return plain
