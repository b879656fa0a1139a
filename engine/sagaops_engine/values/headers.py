"""Headers: text that travels with an event and all that follows from it, and is no part of its identity."""

import re
from collections.abc import Mapping

from sagaops_engine.errors import UnstorableError
from sagaops_engine.values import documents
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.text import MASK, UNSTORABLE_CHARACTER

MAX_BYTES = 16 * 1024
"""As JSON. Every row that follows from the event has a copy."""

_COPIES = "\0secrets"
"""Stored headers list under this the secrets that were copied into them, so that the list goes wherever they do.

No header can have this name, and whatever gathers a row's secrets by their keys takes them up.
"""
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def checked(given: object, inherited: Mapping[str, str] | None = None) -> dict[str, str]:
    """A copy of a caller's headers, laid over the inherited ones."""
    if not isinstance(given, Mapping):
        raise UnstorableError(f"headers is a dict of strings, not {type(given).__name__}.")
    headers, size = dict(inherited or {}), 0
    for name, value in given.items():
        if not (isinstance(name, str) and isinstance(value, str)):  # The value is not quoted, as it may be a secret.
            raise UnstorableError(f"A header's name and value are strings. {name!r:.60} has {type(value).__name__}.")
        if (size := size + len(name) + len(value)) > MAX_BYTES:
            break
        if UNSTORABLE_CHARACTER.search(name + value):
            raise UnstorableError(f"The header {name!r:.60} holds NUL or a lone surrogate.")
        if MASK in value:
            raise UnstorableError(f"The header {name!r:.60} holds {MASK} in place of its value. Export with --reveal.")
        headers[str.__str__(name)] = str.__str__(value)
    if size > MAX_BYTES or len((encode(headers) or "").encode()) > MAX_BYTES:
        raise UnstorableError(
            f"The headers come to more than {MAX_BYTES // 1024} KiB. Put large values in the payload."
        )
    return headers


def encode(headers: dict[str, str]) -> str | None:
    return documents.to_text(headers) if headers else None


def decode(text: str | None) -> dict[str, str]:
    headers: dict[str, str] = documents.decode(text) if text else {}
    headers.pop(_COPIES, None)
    return headers


def with_copies_noted(text: str | None, copies: str | None) -> str | None:
    return documents.to_text({**decode(text), _COPIES: documents.decode(copies)}) if copies else text


def shown(text: str | None, masker: Masker) -> dict[str, str]:
    """The list of copies counts among the secrets, as its key looks like one's."""
    return masker.without_copies(masker.mask(decode(text)), masker.copies_within(text)) if text else {}


def trace_id(headers: Mapping[str, str]) -> str | None:
    """From the W3C header `traceparent`."""
    found = _TRACEPARENT.match(headers.get("traceparent", ""))
    return found[1] if found else None
