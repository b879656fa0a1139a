"""Hides secrets in documents and in free text. It changes what is shown, and never what is stored."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Final

from sagaops_engine.values import documents
from sagaops_engine.values.secret_keys import SECRET_WORDS, SecretKeys, names_an_id
from sagaops_engine.values.secret_patterns import is_card_number, secret_spans
from sagaops_engine.values.secret_values import KnownValues, Secret, leaves
from sagaops_engine.values.text import MASK, with_masks

__all__ = ["MASK", "NAME_KEYS", "SECRET_WORDS", "Masker"]

NAME_KEYS: Final = ("name", "key")
"""Beside `value`, these make an object a pair, as in {"name": "Authorization", "value": "…"}."""

_CONTAINERS: Final = (dict, list)
# Most strings are a word, an id or a time. No pattern can match those, and this spares them the search.
_PLAIN = re.compile(r"[A-Za-z]*+|[\w.@-]{0,11}|\d{4}-\d\d-\d\d[\dT:.+Z-]{0,22}|[0-9a-f-]{36}")


class Masker:
    """Masks by key, by pattern and by known value. With no words it hides nothing."""

    def __init__(self, words: Iterable[str]) -> None:
        self.keys = SecretKeys(words)
        self.is_on = bool(self.keys.words)
        self.hides_copies = set(self.keys.words).issuperset(SECRET_WORDS)
        """Workers find copies by the usual words, so they count only for a reader who has not left those out."""

    def decode(self, text: str | None, copies: str | None = None) -> Any:
        """A stored document, masked. `copies` are the secrets that were copied into it, whatever their keys there."""
        return None if text is None else self.without_copies(self.mask(documents.decode(text)), copies)

    def without_copies(self, value: Any, copies: str | None) -> Any:
        return KnownValues(documents.decode(copies)).hidden_in(value) if copies and self.hides_copies else value

    def text(self, text: str | None, copies: str | None = None) -> str | None:
        """A stored document, masked, as JSON text again."""
        return documents.to_text(self.decode(text, copies)) if text else None

    def typed_text(self, text: str | None) -> str | None:
        """As `text`, for a document that is not stored, and so has no list of copies."""
        return self.text(text, self.copies_within(text))

    def copies_within(self, text: str | None) -> str | None:
        return KnownValues(self.named_secrets([text])).copies_in(text)

    def mask(self, value: Any, key: str = "") -> Any:
        """A masked copy of a JSON value that lies under `key`."""
        return self._masked(value, key, None) if self.is_on else value

    def known_values(self, stored: Iterable[str | None], *ids: str) -> KnownValues:
        """What `mask` hides in some stored documents, for `free_text` to hide where it is quoted.

        An array among them is a list of copies, and holds nothing but secrets.
        """
        known = KnownValues()
        known.ids.update(ids)
        for text in set(stored) if self.is_on else ():
            if text and text[0] == "[":
                _hidden(documents.decode(text), known if self.hides_copies else None)
            elif text:
                self._masked(documents.decode(text), "", known)
        return known

    def named_secrets(self, stored: Iterable[str | None]) -> list[Secret]:
        """As `known_values`, but quick enough for every step: it leaves out what any reader can tell by its shape."""
        found: list[Secret] = []
        for text in filter(None, stored):
            if text[0] == "[":
                found += documents.decode(text)
            else:
                document, is_flat = documents.decode(text), text.count("{") == 1 and "[" not in text
                if not (is_flat and self.keys.harmless.issuperset(document)):  # Most need no walk.
                    self._find_named(document, "", found)
        return found

    def _find_named(self, container: Any, key: str, found: list[Secret]) -> None:
        if type(container) is list:
            if self._is_pair(container):
                found += leaves(container[1])
            for item in container:
                if type(item) is dict or type(item) is list:
                    self._find_named(item, key, found)
            return
        if "value" in container and self._is_pair(container):
            found += leaves(container["value"])
        is_harmless = self.keys.harmless.issuperset(container)
        for name, item in container.items():
            if not is_harmless and self.keys.is_secret(name, key):
                found += self._telling_values(item, name)
            elif type(item) is dict or type(item) is list:
                self._find_named(item, name, found)

    def _telling_values(self, value: Any, key: str) -> Iterator[Secret]:
        """Of an object under a secret key, not the amounts, words and ids: an `authorization` has those too."""
        if isinstance(value, list):
            for item in value:
                yield from self._telling_values(item, key)
        elif not isinstance(value, dict):
            yield from leaves(value)
        else:
            for name, item in value.items():
                is_long = isinstance(item, str) and not (_PLAIN.fullmatch(item) or names_an_id(name))
                is_telling = self.keys.is_secret(name, key) or (is_long and self.keys.is_secret(f"{key} {name}"))
                if is_telling or isinstance(item, dict):
                    yield from self._telling_values(item, name if is_telling else key)

    def free_text(self, text: str, known: KnownValues | None = None) -> str:
        """An error, a reason or a line of the log, with MASK in the place of each secret."""
        if not self.is_on:
            return text
        spans = secret_spans(text, self.keys)
        if known:
            spans = [span for span in spans if not _is_id(text[slice(*span)], known)]
            spans += known.spans_in(text)
        return with_masks(text, spans)

    def without_values_of(self, text: str, batches: Iterable[Iterable[str | None]]) -> str:
        """The text with MASK wherever it quotes a secret of the stored documents, which come in batches."""
        return with_masks(text, [span for batch in batches for span in self.known_values(batch).spans_in(text)])

    def _masked(self, value: Any, key: str, known: KnownValues | None) -> Any:
        if isinstance(value, dict):
            is_pair = "value" in value and self._is_pair(value)
            return {
                name: _hidden(item, known)
                if self.keys.is_secret(name, key) or (is_pair and name == "value")
                else self._masked(item, name, known)
                for name, item in value.items()
            }
        if isinstance(value, list):
            if self._is_pair(value):
                return [value[0], _hidden(value[1], known)]
            return [self._masked(item, key, known) for item in value]
        if isinstance(value, str):
            return value if _PLAIN.fullmatch(value) else self._masked_string(value, key, known)
        if known and isinstance(value, int) and names_an_id(key):
            known.ids.add(str(value))
        return value

    def _masked_string(self, value: str, key: str, known: KnownValues | None) -> str:
        spans = secret_spans(value, self.keys)
        if spans and is_card_number(value) and names_an_id(key):
            if known:
                known.ids.add(value)
            return value
        if known:
            for start, end in spans:
                known.add_secret(value[start:end])
        return with_masks(value, spans)

    def _is_pair(self, pair: Any) -> bool:
        """Whether a list, or an object with a `value`, holds the name of a secret and the secret."""
        if isinstance(pair, list):
            return len(pair) == 2 and _is_scalar(pair[1]) and self._names_a_secret(pair[0])
        return _is_scalar(pair["value"]) and any(self._names_a_secret(pair.get(name)) for name in NAME_KEYS)

    def _names_a_secret(self, name: object) -> bool:
        return isinstance(name, str) and bool(re.fullmatch(self.keys.header_pattern, name))


def _is_scalar(value: object) -> bool:
    return not isinstance(value, _CONTAINERS)


def _is_id(text: str, known: KnownValues) -> bool:
    return text in known.ids and is_card_number(text)


def _hidden(value: Any, known: KnownValues | None) -> Any:
    """What stands for the value under a secret key. Null, a boolean and an empty value give nothing away."""
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return value
    if known:
        for secret in leaves(value):
            known.add_secret(secret)
    return MASK
