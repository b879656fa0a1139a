"""Copies a Python value into JSON's types, or refuses it with its path."""

import dataclasses
import math
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, Final
from uuid import UUID

import msgspec

from sagaops_engine.errors import UnstorableError
from sagaops_engine.values.text import MASK, UNSTORABLE_CHARACTER

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100
_MAX_INTEGER_BITS = 14_000  # Python refuses to print or parse an integer of more than 4,300 digits.

TEXT_TYPES: Final = (Decimal, UUID, date, time)
"""The types that JSON lacks and that are stored as strings. A datetime is a date."""

TOO_LARGE = "is larger than 4 MiB. Store the data elsewhere and keep a reference to it."
_WHERE_TOO_LARGE = f"is where the whole {TOO_LARGE}"
_LONGEST_PATH = 12
_SHORT_TEXT = 40
_SHORTEST_FIELD = len('"":0,')
_SMALL_INTEGER_BITS = 64
_CONTAINERS = (dict, list)
_COLLECTIONS = (tuple, set, frozenset)
_MOST_PLAIN_KEYS = 4096
_plain_keys: set[str] = set()
"""Keys that have been seen to need no converting and no refusing."""


def as_string(value: Decimal | UUID | date | time) -> str:
    """The stored form of a value of one of the TEXT_TYPES."""
    return value.isoformat() if isinstance(value, date | time) else str(value)


class Refusal(Exception):
    """Says why a value cannot be stored. Each container that it passes through adds its key to the path."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.keys: list[object] = []

    def under(self, *keys: object) -> "Refusal":
        self.keys[:0] = keys
        return self

    @property
    def path(self) -> str:
        parts = [f".{k:.40}" if isinstance(k, str) and k.isidentifier() else f"[{k!r:.40}]" for k in self.keys]
        return "".join(parts[:_LONGEST_PATH]) + ("…" if len(parts) > _LONGEST_PATH else "")


class Copier:
    """Copies one value into JSON's types, within the limits. Payloads and contexts each have a subclass."""

    allow_mask = True
    size = 0
    """A lower bound of the bytes so far, so that a huge or endlessly shared structure is refused early."""
    keys: list[str]
    """Those of every object in the copy."""
    has_pairs = False
    """Whether any list in it has two items, as a name and its value would."""

    def document(self, value: object, what: str) -> dict[str, Any]:
        self.keys = []
        try:
            document = self.copy(value, MAX_DEPTH, False)
        except Refusal as refusal:
            raise UnstorableError(f"{what}{refusal.path} {refusal}") from None
        if type(document) is not dict:
            raise UnstorableError(f"{what} must be a JSON object, not {type(value).__name__}")
        return document

    def copy(self, value: Any, depth: int, in_model: bool) -> Any:
        """`depth` is the number of levels left. `in_model` holds inside a dataclass or a pydantic model."""
        kind = type(value)
        if kind is dict:
            return self._container(value, depth, in_model)
        self.size += len(value) if kind is str else value.bit_length() // 4 if kind is int else 0
        if self.size > MAX_BYTES:
            raise Refusal(_WHERE_TOO_LARGE)
        if kind is str:
            # The cheap tests spare nearly every string the two searches.
            if ("\0" in value or not value.isascii()) and UNSTORABLE_CHARACTER.search(value):
                raise Refusal("holds NUL or a lone surrogate. Remove it, or encode the text as base64.")
            if "*" in value and MASK in value and not self.allow_mask:
                raise Refusal("holds the mask of a hidden value. Put the real value there: --reveal shows it.")
            return value
        if kind is int:
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise Refusal("has more than 4,200 digits. Store it as a string.")
            return value
        if isinstance(value, _CONTAINERS):
            return self._container(value, depth, in_model)
        if value is None or kind is bool:
            return value
        if isinstance(value, float):
            if not math.isfinite(value):
                raise Refusal(f"is {value}, which JSON cannot hold. Use None or a string.")
            return float(value)
        return self._converted(value, depth, in_model)

    def _container(self, value: dict[Any, Any] | list[Any], depth: int, in_model: bool) -> Any:
        if self.size > MAX_BYTES:
            raise Refusal(_WHERE_TOO_LARGE)
        if not depth:
            raise Refusal(f"is nested more than {MAX_DEPTH} levels deep, or holds itself. Flatten it.")
        depth -= 1
        key: Any = None
        try:
            if type(value) is not dict and isinstance(value, list):
                self.size += len(value) + 1
                items = []
                for key, item in enumerate(value):  # noqa: B007 (a refusal names the key)
                    items.append(self.copy(item, depth, in_model))
                self.has_pairs |= len(items) == 2
                return items
            self.size += len(value) * _SHORTEST_FIELD + 1
            fields = {}
            # Every step copies its whole context, so the commonest keys and values are spared a call.
            for key, item in value.items():
                name = key if type(key) is str and key in _plain_keys else self._checked_key(key, depth, in_model)
                if (kind := type(item)) is int and item.bit_length() <= _SMALL_INTEGER_BITS:
                    fields[name] = item
                elif kind is dict or kind is list:
                    fields[name] = self._container(item, depth, in_model)
                elif kind is str and len(item) <= _SHORT_TEXT and item.isprintable() and MASK not in item:
                    fields[name] = item
                else:
                    fields[name] = self.copy(item, depth, in_model)
            self.keys += fields
            return fields
        except Refusal as refusal:
            refusal.under(key)
            raise

    def _checked_key(self, key: object, depth: int, in_model: bool) -> Any:
        if not (type(key) is str and len(key) <= _SHORT_TEXT and key.isprintable() and MASK not in key):
            return self.copy_key(key, depth, in_model)
        if len(_plain_keys) >= _MOST_PLAIN_KEYS:  # Ids may be keys, and must not keep the usual ones out.
            _plain_keys.clear()
        _plain_keys.add(key)
        return key

    def _converted(self, value: Any, depth: int, in_model: bool) -> Any:
        if isinstance(value, TEXT_TYPES):
            return self.copy_text_type(value)
        if isinstance(value, str):
            return self.copy(str.__str__(value), depth, in_model)
        if isinstance(value, int):
            return self.copy(int(value), depth, in_model)
        if hasattr(type(value), "model_dump") or dataclasses.is_dataclass(type(value)):
            return self.copy_model(value, depth, in_model)
        if in_model and isinstance(value, _COLLECTIONS):
            items = self.copy(list(value), depth, in_model)
            # A set's own order differs between processes, which would make a redelivery look like another payload.
            return items if isinstance(value, tuple) else sorted(items, key=_set_order)
        if in_model and isinstance(value, Enum):
            return self.copy(value.value, depth, in_model)
        return self.copy_unknown(value, depth, in_model)

    def copy_key(self, key: object, depth: int, in_model: bool) -> Any:
        if not isinstance(key, str):
            raise Refusal(f"has a key of type {type(key).__name__}. JSON keys are strings: use str(key).")
        return self.copy(key, depth, in_model)

    def copy_text_type(self, value: Decimal | UUID | date | time) -> object:
        text = as_string(value)
        self.size += len(text)
        return text

    def copy_model(self, model: Any, depth: int, in_model: bool) -> Any:
        if dataclasses.is_dataclass(type(model)):
            fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
        else:
            fields = dump_model(model, by_alias=True)
        return self.copy(fields, depth, True)

    def copy_unknown(self, value: object, depth: int, in_model: bool) -> Any:
        fix = "Use a list." if isinstance(value, _COLLECTIONS) else "Convert it to a string, number, list or dict."
        raise Refusal(f"is of type {type(value).__name__}, which JSON would not give back. {fix}")


def _set_order(item: object) -> tuple[float, bytes]:
    """Numbers by size, and all else by its JSON."""
    return item if isinstance(item, int | float) else 0, msgspec.json.encode(item)


def dump_model(model: Any, **options: bool) -> Any:
    """The fields of a pydantic model. Raises Refusal."""
    try:
        return model.model_dump(round_trip=True, **options, **_subclass_fields_option())
    except (TypeError, ValueError) as error:
        raise Refusal(f"cannot be dumped by pydantic: {error}") from None


@cache
def _subclass_fields_option() -> dict[str, Any]:
    """The option of `model_dump` that writes a subclass's fields too. Later releases have a narrower one."""
    from inspect import signature

    from pydantic import BaseModel

    narrower = "polymorphic_serialization"
    return {narrower if narrower in signature(BaseModel.model_dump).parameters else "serialize_as_any": True}
