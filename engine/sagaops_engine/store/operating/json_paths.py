"""Tests on a value inside stored JSON. They mean the same on both databases, and never look into a container."""

import re
from decimal import Decimal
from typing import Any

from sqlalchemy import JSON, ColumnElement, Double, Numeric, Text, and_, case, cast, func, literal_column

from sagaops_engine.store.batches import to_json
from sagaops_engine.store.operating.searching import Term, Test, compare
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import NAME_KEYS

NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?"
ANYTHING = "*"
_NEVER_MASKED = ("null", "true", "false", "")


def holds(snapshot: Snapshot, document: ColumnElement[str], term: Term, value: str) -> Test:
    """`881` matches the number and the string. A missing value counts as null."""
    source = _value_at(snapshot, document, term.path)
    if value == ANYTHING and not term.comparison:
        return ~source.is_among(["null"])
    if term.comparison not in ("", "="):
        test = source.compares(term.comparison, value)
    else:
        test = source.is_among([to_json(value), *_as_literals(value)])
    if snapshot.masker.is_on and value not in _NEVER_MASKED:
        return and_(test, *(~each for each in _in_masked_pair(snapshot, document, term.path)))
    return test


def _in_masked_pair(snapshot: Snapshot, document: ColumnElement[str], path: tuple[str | int, ...]) -> list[Test]:
    """The ways in which the value can be masked by the name beside it, which a path does not reveal."""
    pattern = snapshot.masker.keys.header_pattern

    def beside(step: str | int) -> "_SqliteValue | _PostgresValue":
        return _value_at(snapshot, document, (*path[:-1], step))

    if path[-1] == 1:
        return [beside(0).matches(pattern) & beside(2).is_among(["null"])]
    return [beside(key).matches(pattern) for key in NAME_KEYS] if path[-1] == "value" else []


def _value_at(
    snapshot: Snapshot, document: ColumnElement[str], path: tuple[str | int, ...]
) -> "_SqliteValue | _PostgresValue":
    return (_SqliteValue if snapshot.is_sqlite else _PostgresValue)(document, path)


def _as_literals(value: str) -> list[str]:
    """The ways in which JSON text may hold it other than as a string: 12.50 is stored as 12.5, and 100 as 100.0 too."""
    if not re.fullmatch(NUMBER, value):
        return [value] if value in ("true", "false", "null") else []
    number, nearest = Decimal(value), float(value)
    whole = [f"{number.to_integral_value():f}"] if number == number.to_integral_value() else []
    return [*whole, *([to_json(nearest)] if Decimal(repr(nearest)) == number else [])]


class _SqliteValue:
    def __init__(self, document: ColumnElement[str], path: tuple[str | int, ...]) -> None:
        self._document = document
        self._path = "$" + "".join(f"[{part}]" if isinstance(part, int) else f'."{part}"' for part in path)

    def is_among(self, texts: list[str]) -> Test:
        # Asked for two paths, SQLite answers in JSON text, and so keeps every digit.
        return func.json_extract(self._document, self._path, self._path).in_([f"[{text},{text}]" for text in texts])

    def matches(self, pattern: str) -> Test:
        return func.coalesce(cast(func.json_extract(self._document, self._path), Text), "").regexp_match(pattern)

    def compares(self, comparison: str, number: str) -> Test:
        value = func.json_extract(self._document, self._path)
        kind = case((func.json_valid(value) == 1, func.json_type(value)))
        is_scalar = func.json_type(self._document, self._path).in_(("integer", "real", "text"))
        return is_scalar & kind.in_(("integer", "real")) & compare(cast(value, Double), comparison, float(number))


class _PostgresValue:
    def __init__(self, document: ColumnElement[str], path: tuple[str | int, ...]) -> None:
        # One step at a time, since `json_extract_path` would take a key for an index and an index for a key.
        self._value: ColumnElement[Any] = cast(document, JSON)
        for part in path:
            self._value = (func.json_array_element if isinstance(part, int) else func.json_object_field)(
                self._value, part
            )

    def is_among(self, texts: list[str]) -> Test:
        return func.coalesce(cast(self._value, Text), "null").in_(texts)

    @property
    def _text(self) -> ColumnElement[str]:
        return self._value.op("#>>", return_type=Text)(literal_column("'{}'"))

    def matches(self, pattern: str) -> Test:
        return func.coalesce(self._text, "").regexp_match(pattern)

    def compares(self, comparison: str, number: str) -> Test:
        text = self._text
        value = case((text.regexp_match(f"^{NUMBER}$") & (func.length(text) < 5000), cast(text, Numeric)))
        return compare(value, comparison, cast(number, Numeric))
