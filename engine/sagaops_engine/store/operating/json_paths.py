"""Tests on a value inside stored JSON. They mean the same on both databases, and never look into a container."""

import re
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, FromClause, and_, case, func

from sagaops_engine.store.batches import to_json
from sagaops_engine.store.operating.search_dialects import NUMBER, JsonPath
from sagaops_engine.store.operating.searching import Term, Test, contains
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import NAME_KEYS

ANYTHING = "*"
_COPIES_IN = {"payload": "detail", "context": "progress"}
_NEVER_MASKED = ("null", "true", "false", "")


def holds(snapshot: Snapshot, document: ColumnElement[str], term: Term, value: str) -> Test:
    """`881` matches the number and the string. A missing value counts as null."""
    dialect = snapshot.dialect
    if value == ANYTHING and not term.comparison:
        return ~dialect.json_is_among(document, term.path, ["null"])
    if term.comparison not in ("", "="):
        test = dialect.json_compares(document, term.path, term.comparison, value)
    else:
        test = dialect.json_is_among(document, term.path, [to_json(value), *_as_literals(value)])
    if snapshot.masker.is_on and value not in _NEVER_MASKED:
        return and_(test, *(~each for each in _in_masked_pair(snapshot, document, term.path)))
    return test


def may_find_a_copy(snapshot: Snapshot, term: Term) -> bool:
    """Whether a term looks at a value that may be masked as the copy of a secret, which SQL cannot tell."""
    asks_for_any = ANYTHING in term.values and not term.comparison
    return bool(term.path) and snapshot.masker.hides_copies and not asks_for_any


def document_holds(snapshot: Snapshot, table: FromClause, term: Term, value: str) -> Test:
    """A negation must drop nothing for a value that turns out to be masked, so it leaves copies to `Screened`."""
    test = holds(snapshot, table.c[term.field], term, value)
    return test & ~_has_copies(snapshot, table, term) if term.negated and may_find_a_copy(snapshot, term) else test


def with_copies(snapshot: Snapshot, table: FromClause, term: Term) -> tuple[ColumnElement[Any], ...]:
    """The payload or context, and the detail or progress that lists its copies. Both are null if there are none."""
    has_some = _has_copies(snapshot, table, term)
    return case((has_some, table.c[term.field])), case((has_some, table.c[_COPIES_IN[term.field]]))


def _has_copies(snapshot: Snapshot, table: FromClause, term: Term) -> Test:
    return contains(snapshot, func.coalesce(table.c[_COPIES_IN[term.field]], ""), '"secrets":')


def _in_masked_pair(snapshot: Snapshot, document: ColumnElement[str], path: JsonPath) -> list[Test]:
    """The ways in which the value can be masked by the name beside it, which a path does not reveal."""
    pattern = snapshot.masker.keys.header_pattern

    def names_a_secret(step: str | int) -> Test:
        return func.coalesce(snapshot.dialect.json_text(document, (*path[:-1], step)), "").regexp_match(pattern)

    if path[-1] == 1:
        return [names_a_secret(0) & snapshot.dialect.json_is_among(document, (*path[:-1], 2), ["null"])]
    return [names_a_secret(key) for key in NAME_KEYS] if path[-1] == "value" else []


def _as_literals(value: str) -> list[str]:
    """The ways in which JSON text may hold it other than as a string: 12.50 is stored as 12.5, and 100 as 100.0 too."""
    if not re.fullmatch(NUMBER, value):
        return [value] if value in ("true", "false", "null") else []
    number, nearest = Decimal(value), float(value)
    whole = [f"{number.to_integral_value():f}"] if number == number.to_integral_value() else []
    return [*whole, *([to_json(nearest)] if Decimal(repr(nearest)) == number else [])]
