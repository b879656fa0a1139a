"""Text that both databases can hold: ids, names and error messages."""

import hashlib
import re
from collections.abc import Iterable
from uuid import UUID

from sagaops_engine.errors import InputError

MAX_ID_LENGTH = 255
MAX_NAME_LENGTH = 128
SEPARATOR = "\x1f"
"""Joins the parts of a row's key. No name can hold it."""
MASK = "***masked***"
"""What operators see in place of a secret. It is refused as input, so that an export cannot replace the real value."""

UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def to_id(value: object) -> str:
    """The stored form of a correlation id, an event id or an idempotency key."""
    if isinstance(value, str):
        text = str.__str__(value)
    elif isinstance(value, int) and not isinstance(value, bool):
        text = int.__repr__(value) if value.bit_length() < 1000 else "9" * 1000
    elif isinstance(value, UUID):
        text = str(value)
    else:
        raise InputError(f"an id is a string, an integer or a UUID, not {type(value).__name__}")
    if not 0 < len(text) <= MAX_ID_LENGTH:
        raise InputError(f"an id cannot be {f'longer than {MAX_ID_LENGTH} characters' if text else 'empty'}")
    if UNSTORABLE_CHARACTER.search(text):
        raise InputError("an id cannot hold NUL or a lone surrogate")
    return text


def to_name(value: object, what: str) -> str:
    """Checks the name of an event, a state or a declaration."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()):
        raise InputError(f"{what} is a string of 1 to {MAX_NAME_LENGTH} printable characters, not {value!r:.60}")
    return str.__str__(value)


def storable(text: str, limit: int = 2000) -> str:
    """Text that must be kept whatever it holds: escaped where needed, and cut in the middle if it is long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {len(text) - limit:,} characters left out … {text[-limit // 2 :]}"
    return UNSTORABLE_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)


def with_masks(text: str, spans: Iterable[tuple[int, int]], mask: str = MASK) -> str:
    """The text with a mask in the place of each span. Spans that overlap or touch get one."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > position or not pieces:
            pieces += (text[position:start], mask)
        position = max(position, end)
    return "".join(pieces) + text[position:] if pieces else text


def digest(*parts: str, length: int = 32) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
