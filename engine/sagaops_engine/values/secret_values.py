"""Finds where a text or a document quotes a secret whose value is known, from a payload or a context."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias
from urllib.parse import quote, quote_plus

from sagaops_engine.values import documents
from sagaops_engine.values.secret_patterns import Span
from sagaops_engine.values.text import MASK, with_masks

Secret: TypeAlias = str | float

_SHORTEST = 3
_UNMISTAKABLE = 8
"""A shorter value, such as a PIN, counts only where it is not part of a longer word or number."""
_SHORTEST_PART = 4
_MOST_TO_SEARCH_FOR = 100
"""Later ones are found only as a whole value, or a step with thousands of children would take minutes."""
_CUT = re.compile(r" … [\d,]{1,20} characters left out … | ?\.\.\. ?(?:\(\d{1,20} characters truncated\) \.\.\. )?|…")
_SCHEME = re.compile(r"(?i)(?:Bearer|Basic|Token) ")


class KnownValues:
    """The secrets of some documents, and their ids, which are no secrets whatever they look like."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self.ids: set[str] = set()
        self._secrets: set[str] = set()
        self._values: set[Secret] = set()
        self._searched_for: set[str] = set()
        for secret in secrets:
            self.add_secret(secret)

    def add_secret(self, secret: Secret) -> None:
        """Adds each way in which an error is likely to write it."""
        if len(value := str(secret)) < _SHORTEST:
            return
        self._values.add(secret)
        spellings = {value}
        if not (value.isascii() and value.replace("_", "").isalnum()):
            escaped = (repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""), quote_plus(value))
            bare = (value.strip(), value.replace(" ", "").replace("-", ""), _SCHEME.sub("", value, 1))
            spellings.update(each for each in (*escaped, *bare) if len(each) >= _SHORTEST)
        self._secrets |= spellings
        if len(self._values) <= _MOST_TO_SEARCH_FOR:
            self._searched_for |= spellings

    def copies_in(self, stored: str | None) -> str | None:
        """Those that a stored document holds, as a JSON array: first those inside a string. None if there are none."""
        return self.copies_among(leaves(documents.decode(stored or "{}")))

    def copies_among(self, candidates: Iterable[Secret]) -> str | None:
        values = dict.fromkeys(candidates)
        whole = [value for value in values if value in self._values]
        # One search of all the text, since a large context has many strings and few of them hold a secret.
        text = "\0".join(value for value in values if isinstance(value, str) and value not in self._values)
        inside = sorted(secret for secret in self._searched_for if any(_whole(text, secret)))
        return json.dumps([*dict.fromkeys(inside + whole)], ensure_ascii=False) if inside or whole else None

    def is_in_alias(self, value: str) -> bool:
        """An alias is text, even if it was given as a number. `INV-123` is no copy of the code 123."""
        return value in self._secrets or any(
            len(each) >= _UNMISTAKABLE and each in value for each in self._searched_for
        )

    def hidden_in(self, value: Any) -> Any:
        """A copy of a JSON value with MASK in their place. The amount 123 is not the code "123"."""
        if isinstance(value, dict):
            return {name: self.hidden_in(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.hidden_in(item) for item in value]
        if value in self._values and not isinstance(value, bool):
            return MASK
        if not isinstance(value, str):
            return value
        return with_masks(value, [span for each in self._searched_for if each in value for span in _whole(value, each)])

    def spans_in(self, text: str) -> Iterator[Span]:
        if not self._secrets:
            return
        edges = [0, *(edge for cut in _CUT.finditer(text) for edge in cut.span()), len(text)]
        pieces = list(pairwise(edges))[::2]
        for secret in self._secrets:
            yield from _whole(text, secret)
            if len(secret) >= _UNMISTAKABLE:
                for before, after in pairwise(pieces):
                    yield from _around_cut(text, secret, before, after)


def leaves(document: Any) -> list[Secret]:
    """The strings and numbers in a JSON value."""
    found: list[Secret] = []
    containers: list[Any] = [[document]]
    for container in containers:
        for item in container.values() if isinstance(container, dict) else container:
            if isinstance(item, dict | list):
                containers.append(item)
            elif item is not None and not isinstance(item, bool):
                found.append(item)
    return found


def _whole(text: str, secret: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        if len(secret) >= _UNMISTAKABLE or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            yield start, end


def _around_cut(text: str, secret: str, before: Span, after: Span) -> Iterator[Span]:
    """The ledger, pydantic and SQLAlchemy all shorten long text in the middle, which may be a secret's middle."""
    start = text.find(secret[:_SHORTEST_PART], max(before[0], before[1] - len(secret)), before[1])
    if start >= 0 and secret.startswith(text[start : before[1]]):
        yield start, before[1]
    last = text.rfind(secret[-_SHORTEST_PART:], after[0], min(after[1], after[0] + len(secret)))
    if last >= 0 and secret.endswith(text[after[0] : last + _SHORTEST_PART]):
        yield after[0], last + _SHORTEST_PART
