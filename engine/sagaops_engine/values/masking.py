"""Hides the values under keys that look secret, and the passwords in URLs."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Final

from sagaops_engine.errors import ConfigurationError, InputError
from sagaops_engine.values import documents
from sagaops_engine.values.url_passwords import without_url_passwords

MASK: Final = "***masked***"
SECRET_WORDS: Final = (
    *("password", "passwd", "passphrase", "token", "secret", "credential", "authorization", "authorisation", "cookie"),
    *("api key", "access key", "private key", "card number", "card num", "credit card", "cc number"),
    *("card no", "pwd", "pan", "pin", "cvv", "cvc", "ssn", "jwt"),
)
_SHORT = 6
"""A spelling with fewer letters turns up inside harmless words, so it counts only as a word of its own."""
_ALSO_INSIDE = ("token",)
_ONLY_ALONE = ("cardno",)
_NAME = re.compile(r"[\w .-]{1,64}")


def _words(key: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|[A-Z]", key)]


class Masker:
    """With no words it hides nothing."""

    def __init__(self, words: Iterable[str]) -> None:
        listed = [words] if isinstance(words, str) else list(words)
        if not all(isinstance(word, str) and _words(word) for word in listed):
            raise ConfigurationError(f"Each secret word needs at least one letter, and these do not: {listed!r}.")
        self._spellings = {"".join(_words(word)) for word in listed}
        self._inside = [s for s in self._spellings if (len(s) >= _SHORT or s in _ALSO_INSIDE) and s not in _ONLY_ALONE]
        self.is_secret = lru_cache(maxsize=4096)(self._is_secret)

    def _is_secret(self, key: str) -> bool:
        words = _words(key)
        joined, pairs = "".join(words), map("".join, zip(words, words[1:], strict=False))  # noqa: RUF007
        return any(each in joined for each in self._inside) or not self._spellings.isdisjoint((joined, *words, *pairs))

    def decode(self, text: str | None) -> Any:
        return None if text is None else self.mask(documents.decode(text))

    def text(self, text: str | None) -> str | None:
        return documents.to_text(self.decode(text)) if text else None

    def mask(self, value: Any) -> Any:
        if not self._spellings:
            return value
        if isinstance(value, str):
            return without_url_passwords(value, MASK)
        if isinstance(value, dict):
            return {key: MASK if self.is_secret(key) else self.mask(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        return [value[0], MASK] if self._is_secret_pair(value) else [self.mask(item) for item in value]

    def _is_secret_pair(self, items: list[Any]) -> bool:
        """Such as a header: a name and its value."""
        name = items[0] if len(items) == 2 else None
        return isinstance(name, str) and bool(_NAME.fullmatch(name)) and self.is_secret(name)


def writable(value: object, what: str) -> str:
    """A document as stored text, unless it holds the mask."""
    text = documents.encode(value, what)
    if MASK in text:
        raise InputError(
            f"The {what} holds {MASK}, which stands for a hidden value. Put the real value there: --reveal shows it."
        )
    return text
