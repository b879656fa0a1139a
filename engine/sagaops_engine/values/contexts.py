"""A saga's context as the ledger holds it: plain JSON, and beside it the types of the strings that were no strings.

Keeping the types apart lets filters and screens read the JSON as it is, and leaves no tag that a user's data could
imitate. They mirror the part of the context that has any: `{"price": "decimal", "lines": {"0": {"due": "date"}}}`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct, json

from sagaops_engine.values import documents
from sagaops_engine.values.copying import Copier, Refusal, as_string
from sagaops_engine.values.documents import Document
from sagaops_engine.values.text import MASK

# The names are stored. A datetime is also a date, so it comes first.
_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
}


class StoredContext(Struct, frozen=True, gc=False):
    text: str
    types: str | None = None
    """JSON. None if the context holds only JSON's own types."""
    names: Sequence[str] | None = None
    """All that could name a secret in it, if that is known. It spares most steps the search for one."""


def encode(context: object) -> StoredContext:
    """Raises UnstorableError for a value that would not come back."""
    copier = _ContextCopier()
    document = copier.document(context, "context")
    types = json.encode(_take_types(document)).decode() if copier.has_types else None
    return StoredContext(documents.to_text(document, "context"), types, None if copier.has_pairs else copier.keys)


def decode(text: str, types: str | None) -> Document:
    return with_types(documents.decode(text), types)


def with_types(document: Document, types: str | None) -> Document:
    """The context that a decoded, and perhaps masked, document stands for. The document is not changed."""
    context: Document = document if types is None else _restored(document, documents.decode(types))
    return context


def decode_typed_strings(stored: StoredContext) -> Document:
    """For editing: each typed value is a TypedString, which goes back exactly as it came."""
    document: Document = documents.decode(stored.text)
    _give_types(document, documents.decode(stored.types or "{}"))
    return document


def with_typed_strings(values: object, what: str) -> Document:
    """A copy in that form. Raises UnstorableError as `encode` does, and for a mask."""
    copier = _ContextCopier()
    copier.allow_mask = False
    return copier.document(values, what)


def encode_typed_strings(document: Document) -> StoredContext:
    plain = deepcopy(document)
    types = _take_types(plain)
    return StoredContext(documents.to_text(plain, "context"), json.encode(types).decode() if types else None)


def typed_string(text: str, stored_type: str) -> "TypedString":
    """Raises what the type's own parser does."""
    return TypedString(as_string(_TYPES[stored_type.partition(" ")[0]][1](text)), stored_type)


def _give_types(container: Any, types: dict[str, Any]) -> None:
    for key, inner in types.items():
        place = int(key) if isinstance(container, list) else key
        if isinstance(inner, str):
            container[place] = TypedString(container[place], inner)
        else:
            _give_types(container[place], inner)


class TypedString(Struct, frozen=True, gc=False):
    text: str
    type: str
    """A name in _TYPES, and after a space the name of the time zone if there is one."""


class _ContextCopier(Copier):
    has_types = False

    def copy_text_type(self, value: Any) -> TypedString:
        self.has_types, text = True, as_string(value)
        self.size += len(text)
        name, (kind, parse) = next(entry for entry in _TYPES.items() if isinstance(value, entry[1][0]))
        if type(value) is not kind and not _reads_back(text, parse):  # Such as pandas' NaT, or nanoseconds.
            raise Refusal(f"is of type {type(value).__name__}, and does not fit a plain {kind.__name__}. Convert it.")
        # An offset alone would put the value an hour out as soon as a step adds days across a change of the clocks.
        zone = getattr(value, "tzinfo", None)
        return TypedString(text, f"{name} {zone.key}" if isinstance(zone, ZoneInfo) and zone.key else name)


def _reads_back(text: str, parse: Callable[[str], Any]) -> bool:
    try:
        return as_string(parse(text)) == text
    except (ValueError, ArithmeticError):
        return False


def _take_types(container: Any) -> dict[str, Any]:
    """Replaces each TypedString in a dict or list with its text, and returns their types."""
    types: dict[str, Any] = {}
    for key, item in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(item, TypedString):
            container[key], types[str(key)] = item.text, item.type
        elif isinstance(item, dict | list) and (inner := _take_types(item)):
            types[str(key)] = inner
    return types


def _restored(value: Any, types: str | dict[str, Any]) -> Any:
    if isinstance(value, str) and MASK in value:
        return value
    if isinstance(types, str):
        name, _, zone = types.partition(" ")
        parsed = _TYPES[name][1](value)
        return _in_zone(parsed, zone) if zone else parsed
    container = value.copy()
    for key, inner in types.items():
        place = int(key) if isinstance(container, list) else key
        with suppress(KeyError):  # Masking may have changed the key.
            container[place] = _restored(container[place], inner)
    return container


def _in_zone(moment: datetime | time, zone: str) -> datetime | time:
    """Keeps the stored offset where this machine lacks the zone, or has other rules for it."""
    with suppress(ZoneInfoNotFoundError):
        for fold in (0, 1):
            zoned = moment.replace(tzinfo=ZoneInfo(zone), fold=fold)
            if zoned.utcoffset() == moment.utcoffset():
                return zoned
    return moment
