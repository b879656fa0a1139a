"""Payloads and arguments as JSON text. A value is stored exactly, or refused with its path."""

from typing import Any, TypeAlias

import msgspec

from sagaops_engine.errors import UnstorableError
from sagaops_engine.values.copying import MAX_BYTES, TOO_LARGE, Copier

Document: TypeAlias = dict[str, Any]

_encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode


def encode(value: object, what: str = "payload", *, allow_mask: bool = False) -> str:
    return to_text(to_document(value, what, allow_mask=allow_mask), what)


def to_document(value: object, what: str = "payload", *, allow_mask: bool = False) -> Document:
    """A copy of a dict, dataclass or pydantic model that holds nothing but JSON's own types.

    `allow_mask` is for values that come from the ledger, which must not be refused a second time.
    """
    copier = _PayloadCopier()
    copier.allow_mask = allow_mask
    return copier.document(value, what)


def to_text(document: Document, what: str = "payload") -> str:
    data = _encode(document)
    if len(data) > MAX_BYTES:
        raise UnstorableError(f"{what} {TOO_LARGE}")
    return data.decode()


def same(first: str, second: str) -> bool:
    """Whether two stored documents differ in nothing but the order of their keys."""
    return first == second or canonical(first) == canonical(second)


def canonical(text: str) -> str:
    return msgspec.json.encode(decode(text), order="sorted").decode()


class _PayloadCopier(Copier):
    """A model in a payload may hold whatever pydantic reads back, and is read back here to prove that it does."""

    must_be_equal = False
    """The model in hand holds something that only its annotations can restore, such as a Path or an integer key."""

    def copy_model(self, model: Any, depth: int, in_model: bool) -> Any:
        if in_model:  # It is checked as a part of the outermost one.
            return super().copy_model(model, depth, in_model)
        from sagaops_engine.values.models import require_round_trip  # It loads pydantic.

        self.must_be_equal = False
        fields = super().copy_model(model, depth, in_model)
        require_round_trip(model, _encode(fields), must_be_equal=self.must_be_equal)
        return fields

    def copy_key(self, key: object, depth: int, in_model: bool) -> Any:
        if isinstance(key, str) or not in_model:
            return super().copy_key(key, depth, in_model)
        self.must_be_equal = True
        copied = self.copy(key, depth, in_model)
        return copied if isinstance(copied, str) else _encode(copied).decode()

    def copy_unknown(self, value: object, depth: int, in_model: bool) -> Any:
        from sagaops_engine.values.models import pydantic_form

        if not in_model or (converted := pydantic_form(value)) is None:
            return super().copy_unknown(value, depth, in_model)
        self.must_be_equal = True
        return self.copy(converted, depth, in_model)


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
