"""Decides from a key's name whether its value is a secret."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Final

from sagaops_engine.errors import ConfigurationError

SECRET_WORDS: Final = (
    *("password", "passwd", "passphrase", "token", "secret", "credential", "authorization", "authorisation", "cookie"),
    *("api key", "access key", "private key", "card number", "card num", "credit card", "cc number", "security code"),
    *("card no", "pwd", "pan", "pin", "cvv", "cvc", "ssn", "jwt"),
)
_SHORT = 6
"""A spelling with fewer letters turns up inside harmless words, so it counts only as a word of its own."""
_REMEMBERED = 4096
_ALSO_INSIDE = ("token",)
_ONLY_ALONE = ("cardno",)
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|[A-Z]")
_LOOKALIKES = frozenset(("secretary", "secretaries", "secretariat", "tokenizer", "tokeniser"))
_ABOUT_A_SECRET = re.compile(
    r" (type|kind|status|name|count|length|at|expiry|expires|expires in|expiration|ttl|last|last four|brand|format"
    r"|required|enabled|verified|version|policy|scope|attempts|limit|usage|error|exception)$"
    r"|\b(cvc|cvv|pin|ssn) (check|result|match)$"  # A `password_check` is the password typed again.
    r"|\b(max|total|input|output|prompt|completion) tokens$"
)
_ID_WORDS = "id|ids|uuid|order|ord|invoice|ref|reference|tracking|shipment|transaction|txn|sku|ean|imei|timestamp|at"
_NAMES_AN_ID = re.compile(rf"(?<!card )\b({_ID_WORDS})( number| num| no)?$")
_HEADER_CHARACTER = "[a-z0-9_ .-]"


def _words(key: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(key)]


@lru_cache(maxsize=_REMEMBERED)
def names_an_id(key: str) -> bool:
    """Whether digits under this key, or after this label, are an id however much they look like a card number."""
    words = " ".join(_words(key))
    # `paid_at` is a time, but "declined at" may be followed by anything.
    return bool(_NAMES_AN_ID.search(words)) and not key.rstrip().endswith(" at")


class SecretKeys:
    """The keys that hold any of some words, in any letter case and with any separators."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = (words,) if isinstance(words, str) else tuple(words)
        if not all(isinstance(word, str) and _words(word) for word in self.words):
            raise ConfigurationError(f"Each secret word needs at least one letter, and these do not: {[*self.words]}.")
        self._spellings = {"".join(_words(word)) for word in self.words}
        self._inside = [s for s in self._spellings if (len(s) >= _SHORT or s in _ALSO_INSIDE) and s not in _ONLY_ALONE]
        self._endings = {spelling[start:] for spelling in self._spellings for start in range(len(spelling))}
        """What a parent's name could complete."""
        self.is_secret = lru_cache(maxsize=_REMEMBERED)(self._judge)
        self.harmless: set[str] = set()
        """Keys that were found to be secret under no parent. One test against it clears a whole object."""
        self.header_pattern = self._header_pattern()
        """Matches the name in a pair of a name and a secret. Python and both databases read it alike."""

    def _judge(self, key: str, parent: str = "") -> bool:
        """`parent` is the key above it: `number` is secret under `card` or `cards`."""
        words = [word for word in _words(key) if word not in _LOOKALIKES or word in self._spellings]
        if self._are_secret(words, parent):
            return True
        if "".join(words) not in self._endings and key != "value":  # That may be half of a pair.
            self._remember_harmless(key)
        return False

    def _remember_harmless(self, key: str) -> None:
        if len(self.harmless) >= _REMEMBERED:  # Ids may be keys, and must not keep the usual ones out.
            self.harmless.clear()
            self.is_secret.cache_clear()
        self.harmless.add(key)

    def _are_secret(self, words: list[str], parent: str) -> bool:
        joined = "".join(words)
        if not words:
            return False
        # A key that ends in a listed word is secret even if it reads as harmless, so that users can list `pet_name`.
        endings = ("".join(words[start:]) for start in range(max(len(words) - 4, 0), len(words)))
        if _ABOUT_A_SECRET.search(" ".join(words)) and self._spellings.isdisjoint(endings):
            return False
        with_parent = [word.removesuffix("s") + joined for word in _words(parent)]
        candidates = (joined, *words, *map("".join, pairwise(words)), *with_parent)
        return any(each in joined for each in self._inside) or not self._spellings.isdisjoint(candidates)

    def _header_pattern(self) -> str:
        def spelt(spellings: Iterable[str]) -> str:
            return "|".join("[_ .-]?".join(spelling) for spelling in sorted(spellings)) or "$^x"

        padding, alone = f"{_HEADER_CHARACTER}{{0,40}}", spelt(self._spellings.difference(self._inside))
        return f"(?i)^({padding}({spelt(self._inside)}){padding}|({padding}[_ .-])?({alone})([0-9_ .-]{padding})?)$"
