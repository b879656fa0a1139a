"""Finds the rows of a table that match some terms, newest first, by the best index that the terms allow.

A planner left to itself may sort a million rows to return fifty. So a term's test hides its columns, and the one term
that narrows the search most says which ranges of an index to walk.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, Select, Table, false, func, literal, or_, select, true

from sagaops_engine.store.operating.planning import along, unindexed
from sagaops_engine.store.operating.search_dialects import Test as Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import PRIMARY

LAST_CHARACTER = "\U0010ffff"
LAST_ID = 2**63 - 1
_SHORTCUT_LENGTH = 1000
"""How far along a shortcut a search looks for a full page."""
_MOST_TO_SORT = 50_000


class Term(Struct, frozen=True):
    """One checked condition of a filter. It holds if any of its values does."""

    field: str
    values: tuple[Any, ...]
    comparison: str = ""
    """Empty for the field's usual match, else one of = < <= > >=."""
    path: tuple[str | int, ...] = ()
    negated: bool = False

    @property
    def alternatives(self) -> list[Any]:
        """Whole ids are one alternative together, which a single query looks up."""
        return [self.values] if (self.field, self.comparison) == ("id", "=") else [*dict.fromkeys(self.values)]


class Lane(Struct, frozen=True):
    """A range of an index."""

    where: Test
    index: str | None = None
    """Its name, if it gives the range in the order of the list. Otherwise the whole range is read and sorted."""
    fixed: tuple[ColumnElement[str], str | None] | None = None
    """The column that comes just before the id in that index, and its value throughout the range."""


class Condition(Struct, frozen=True):
    """One term of a filter as SQL: a test, and the index ranges in which to look for what passes it."""

    test: Test
    lanes: Callable[[], list[Lane]] | None = None
    """Ranges that do not overlap, and together hold all that passes the test."""
    breadth: int = 0
    """Of a filter's conditions, the one with the least is searched by."""
    lanes_suffice: bool = False
    """They hold nothing that fails the test, so a search by them can spare it."""
    shortcut: tuple[Lane, ...] = ()
    """Other such ranges, mostly in id order. Where many match, their first entries fill a page with no sorting."""


def with_id(column: ColumnElement[str], term: Term, value: Any) -> Condition:
    """Some whole correlation ids, or the start of one."""

    def test(ids: ColumnElement[str]) -> Test:
        return ids.in_(value) if term.comparison else (ids >= value) & (ids <= value + LAST_CHARACTER * 2)

    return Condition(test(unindexed(column)), lambda: [Lane(test(column))], 0 if term.comparison else 5)


def contains(snapshot: Snapshot, column: ColumnElement[Any], part: Any) -> Test:
    found: Test = getattr(func, snapshot.database.dialect.position)(column, part) > 0
    return found


def mentions(snapshot: Snapshot, column: ColumnElement[Any], words: str) -> Test:
    """As `contains`, in any letter case. SQLite's `lower` knows only ASCII, and PostgreSQL's goes by its locale."""
    if words.isascii():
        return contains(snapshot, snapshot.dialect.lower_ascii(column), words.lower())
    return column.regexp_match("".join(f"(?:{'|'.join(map(re.escape, sorted(cases_of(c))))})" for c in words))


def cases_of(character: str) -> set[str]:
    return {character, character.lower(), character.upper()}


def compare(left: ColumnElement[Any], comparison: str, right: Any) -> Test:
    return left.bool_op(comparison or "=")(right)


def elapsed(snapshot: Snapshot, column: ColumnElement[int], term: Term, duration: int) -> Test:
    """Compares the time since a column's with a duration."""
    return compare(unindexed(column), term.comparison.translate(str.maketrans("<>", "><")), snapshot.now - duration)


class Search:
    """Finds the records of a table that match a filter, by way of its narrowest condition."""

    def __init__(
        self,
        snapshot: Snapshot,
        table: Table,
        terms: Iterable[Term],
        condition_for: Callable[[Term, Any], Condition],
        always: Condition,
    ) -> None:
        self._snapshot, self._table, self._id = snapshot, table, table.c.id
        self.tests = [always.test]
        self._narrowest = [always] if always.lanes else []
        self._spared: Test | None = None
        for term in terms:
            options = [condition_for(term, value) for value in term.alternatives]
            test = or_(false(), *(option.test for option in options))
            self.tests.append(test.is_not(true()) if term.negated else test)
            if options and not term.negated and all(o.lanes for o in options) and self._is_narrower(options):
                self._narrowest = options
                self._spared = test if all(option.lanes_suffice for option in options) else None

    def _is_narrower(self, options: list[Condition]) -> bool:
        return not self._narrowest or max(o.breadth for o in options) < max(o.breadth for o in self._narrowest)

    @cached_property
    def _lanes(self) -> list[Lane]:
        if not self._narrowest:
            return [Lane(true(), PRIMARY)]
        return [lane for option in self._narrowest if option.lanes for lane in option.lanes()]

    def _entries(self, lane: Lane) -> Select[Any]:
        query = select(self._id).where(lane.where)
        if lane.fixed:
            column, value = lane.fixed
            is_fixed = column.is_(None) if value is None else self._snapshot.dialect.equals_in_order(column, value)
            query = query.where(is_fixed)
        return along(query, self._table, lane.index) if lane.index else query

    def _in_lane(self, lane: Lane) -> Select[Any]:
        return self._entries(lane).where(*(test for test in self.tests if test is not self._spared))

    def _onwards(self, query: Select[Any], lane: Lane, beyond: int | None, newest_first: bool) -> Select[Any]:
        key = self._id if lane.index else unindexed(self._id)
        if beyond is not None:
            bound = literal(min(beyond, LAST_ID), BigInteger)
            query = query.where(key < bound if newest_first else key > bound)
        order = (lane.fixed[0], key) if lane.fixed else (key,)
        return query.order_by(*(column.desc() if newest_first else column for column in order))

    def ids(self, limit: int | None, beyond: int | None = None, newest_first: bool = True) -> list[int]:
        """The first ones past the id `beyond`, in the order asked for."""
        found = self._by_shortcut(limit, beyond, newest_first) if limit and limit < _SHORTCUT_LENGTH else None
        if found is None:
            queries = (self._onwards(self._in_lane(lane), lane, beyond, newest_first) for lane in self._lanes)
            found = {each for query in queries for each in self._snapshot.column(query.limit(limit))}
        return sorted(found, reverse=newest_first)[:limit]

    def _by_shortcut(self, limit: int, beyond: int | None, newest_first: bool) -> set[int] | None:
        """None unless a short read along each of its lanes fills the page or reaches the lane's end."""
        if not (self._narrowest and all(option.shortcut for option in self._narrowest)):
            return None
        found: set[int] = set()
        for lane in (lane for option in self._narrowest for lane in option.shortcut):
            entries = self._onwards(self._entries(lane), lane, beyond, newest_first)
            edge = self._snapshot.scalar(entries.offset(_SHORTCUT_LENGTH).limit(1)) if lane.index else None
            if edge is not None:
                entries = entries.where(self._id > edge if newest_first else self._id < edge)
            matches = self._snapshot.column(entries.where(*self.tests).limit(limit))
            if edge is not None and len(matches) < limit:
                return None
            found.update(matches)
        return found

    def count(self, limit: int | None) -> int:
        """It stops counting at `limit`."""
        if len(self._narrowest) > 1:  # The lanes of different values may overlap.
            return len(self.ids(limit))
        total = 0
        for lane in self._lanes:
            total += self._snapshot.count(self._in_lane(lane).limit(limit and limit - total))
            if total == limit:
                break
        return total

    def for_sorting(self, ordered: Lane, *others: Lane) -> list[tuple[Select[Any], bool]]:
        """Queries that together find every match, each with whether it goes along the `ordered` lane.

        The `others` have what that lane lacks. A few matches are quicker to read and sort than to come upon along it.
        """
        if self._narrowest and self._is_narrow():
            return [(self._in_lane(lane), False) for lane in self._lanes]
        return [(self._entries(lane).where(*self.tests), lane is ordered) for lane in (ordered, *others)]

    def _is_narrow(self) -> bool:
        left = _MOST_TO_SORT
        for lane in self._lanes:
            left -= self._snapshot.count(self._entries(lane).limit(left))
            if not left:
                return False
        return True

    def among(self, ids: Sequence[int]) -> list[Test]:
        """Tests for those of the ids that match."""
        return [self._id.in_(ids), *self.tests]

    def keys(self, cursors: Sequence[int]) -> Sequence[tuple[int, str, str]]:
        """Id, saga and correlation id of those that match, oldest first."""
        columns = self._table.c["id", "saga", "correlation_id"]
        return sorted(map(tuple, self._snapshot.all(select(*columns).where(*self.among(cursors)))))
