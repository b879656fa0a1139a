"""Payloads and contexts as JSON text. A value is stored exactly, or refused with its path."""

import dataclasses
import math
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from sagaops_engine.errors import UnstorableError
from sagaops_engine.values.text import UNSTORABLE_CHARACTER

Document: TypeAlias = dict[str, Any]

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100
_MAX_INTEGER_BITS = 14_000  # Python refuses to print or parse an integer of more than 4,300 digits.

_LONGEST_PATH = 12
_SHORT_KEY = 32
_CONTAINERS = (dict, list)
_encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode


def encode(value: object, what: str = "payload") -> str:
    return to_text(to_document(value, what), what)


def to_document(value: object, what: str = "payload") -> Document:
    """A copy of a dict, dataclass or pydantic model that holds nothing but JSON's own types."""
    try:
        document = _Copier().copy(value, MAX_DEPTH, False)
    except _Refusal as refusal:
        path = "".join(refusal.path[::-1][:_LONGEST_PATH]) + ("…" if len(refusal.path) > _LONGEST_PATH else "")
        raise UnstorableError(f"{what}{path} {refusal}") from None
    if type(document) is not dict:
        raise UnstorableError(f"{what} must be a JSON object, not {type(value).__name__}")
    return document


def to_text(document: Document, what: str = "payload") -> str:
    data = _encode(document)
    if len(data) > MAX_BYTES:
        raise UnstorableError(f"{what} {_TOO_LARGE}")
    return data.decode()


def same(first: str, second: str) -> bool:
    """Whether two stored documents differ in nothing but the order of their keys."""
    return first == second or canonical(first) == canonical(second)


def canonical(text: str) -> str:
    return msgspec.json.encode(decode(text), order="sorted").decode()


_TOO_LARGE = "is larger than 4 MiB. Store the data elsewhere and keep a reference to it."


class _Refusal(Exception):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path: list[str] = []


class _Copier:
    # Counts a lower bound of the size, so that a huge or endlessly shared structure is refused early.
    size = 0

    def copy(self, value: Any, depth: int, typed: bool) -> Any:
        """`typed` holds inside a dataclass or model, whose annotations bring tuples, sets and enums back."""
        kind = type(value)
        self.size += len(value) if kind is str else value.bit_length() // 4 if kind is int else 0
        if self.size > MAX_BYTES:
            raise _Refusal(f"is where the whole {_TOO_LARGE}")
        if kind is str:
            if ("\0" in value or not value.isascii()) and UNSTORABLE_CHARACTER.search(value):
                raise _Refusal("holds NUL or a lone surrogate. Remove it, or encode the text as base64.")
            return value
        if kind is int:
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise _Refusal("has more than 4,200 digits. Store it as a string.")
            return value
        if isinstance(value, _CONTAINERS):
            return self._container(value, depth, typed)
        if value is None or kind is bool:
            return value
        if isinstance(value, float):
            if not math.isfinite(value):
                raise _Refusal(f"is {value}, which JSON cannot hold. Use None or a string.")
            return float(value)
        return self._converted(value, depth, typed)

    def _container(self, value: dict[Any, Any] | list[Any], depth: int, typed: bool) -> Any:
        self.size += len(value) + 1
        if not depth:
            raise _Refusal(f"is nested more than {MAX_DEPTH} levels deep, or holds itself. Flatten it.")
        copy, depth = self.copy, depth - 1
        key: Any = None
        try:
            if isinstance(value, list):
                items = []
                for key, item in enumerate(value):  # noqa: B007 (a refusal names the key)
                    items.append(copy(item, depth, typed))
                return items
            fields = {}
            for key, item in value.items():
                if not isinstance(key, str):
                    raise _Refusal(f"has a key of type {type(key).__name__}. JSON keys are strings: use str(key).")
                is_plain = type(key) is str and len(key) <= _SHORT_KEY and key.isidentifier()
                fields[key if is_plain else copy(key, depth, typed)] = copy(item, depth, typed)
            return fields
        except _Refusal as refusal:
            plain = isinstance(key, str) and key.isidentifier()
            refusal.path.append(f".{key:.40}" if plain else f"[{key!r:.40}]")
            raise

    def _converted(self, value: Any, depth: int, typed: bool) -> Any:
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, UUID | Decimal):
            return str(value)
        if isinstance(value, str):
            return self.copy(str.__str__(value), depth, typed)
        if isinstance(value, int):
            return self.copy(int(value), depth, typed)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self.copy({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, depth, True)
        if hasattr(type(value), "model_dump"):
            return self.copy(value.model_dump(by_alias=True, round_trip=True), depth, True)
        if typed and isinstance(value, tuple | set | frozenset):
            return self.copy(list(value), depth, typed)
        if typed and isinstance(value, Enum):
            return self.copy(value.value, depth, typed)
        mend = "Use a list." if isinstance(value, tuple | set) else "Convert it to a string, number, list or dict."
        raise _Refusal(f"is of type {type(value).__name__}, which JSON would not give back. {mend}")


MISSING: Any = object()


def look_up(document: Any, path: str) -> Any:
    """The value at a dotted path, or MISSING."""
    if path in document:
        return document[path]
    for key in path.split("."):
        if not isinstance(document, dict) or key not in document:
            return MISSING
        document = document[key]
    return document
