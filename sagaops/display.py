"""Makes stored text safe to show. Everything from the ledger passes through here on its way to a screen."""

import unicodedata

_HIDDEN = frozenset(("Cc", "Cf", "Cs", "Zl", "Zp"))
_NOT_IN_XML = "\ufffe\uffff"


def visible(text: str, *, multiline: bool = False, limit: int | None = None) -> str:
    """Writes control, bidirectional and other invisible characters as escapes, and cuts at `limit` characters."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    kept = "\n" if multiline else ""
    return "".join(ascii(c)[1:-1] if _is_hidden(c) and c not in kept else c for c in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN or character in _NOT_IN_XML
