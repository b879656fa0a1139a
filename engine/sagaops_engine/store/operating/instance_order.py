"""The instances that match some terms, in the order of a time: the nearest deadline, or the longest idle.

Those that have no such time follow, in the usual order. As in every list, a higher cursor comes earlier.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, and_, literal, literal_column, tuple_

from sagaops_engine.store.operating.instance_list import InstanceList
from sagaops_engine.store.operating.instance_search import search_instances
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.screening import candidate_terms
from sagaops_engine.store.operating.searching import LAST_ID, Lane, Term, Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import IS_UNFINISHED_WORKFLOW, instances
from sagaops_engine.values.times import Micros

_IDS = LAST_ID + 1
_TOP = 2**128
"""Cursors count down from here, which keeps them far above those of the usual order."""
_LOWEST = _TOP // 2


class Order(NamedTuple):
    time: ColumnElement[int]
    indexed_time: ColumnElement[int]
    lanes: tuple[Lane, ...]
    """All that have a place in the order. The first is along `indexed_time`, and any other is short."""


_DEADLINE, _ACTIVE_AT = instances.c["deadline", "indexed_active_at"]
# A partial index needs its own condition, word for word.
_IDLE_LANES = tuple(
    Lane(and_(literal_column(IS_UNFINISHED_WORKFLOW), test), "idle")
    for test in (_ACTIVE_AT.is_not(None), _ACTIVE_AT.is_(None))
)
ORDERS: Final = {
    "deadline": Order(_DEADLINE, _DEADLINE, (Lane(_DEADLINE.is_not(None), "deadline"),)),
    "idle": Order(instances.c.active_at, _ACTIVE_AT, _IDLE_LANES),
}


def cursor_at(time: Micros, instance_id: int) -> int:
    return _TOP - (time * _IDS + instance_id)


def usual_cursor(cursor: int) -> int:
    return (_TOP - cursor) % _IDS if cursor > _LOWEST else cursor


class OrderedList:
    """The instances that match a filter, in a chosen order.

    It finds candidates, which `Screened.read` still has to check against terms on masked text.
    """

    def __init__(self, snapshot: Snapshot, terms: Sequence[Term], order: str) -> None:
        terms = candidate_terms(snapshot, terms)
        self._snapshot, self._order = snapshot, ORDERS[order]
        self._ordered = search_instances(snapshot, [*terms, Term("ordered_by", (order,))])
        self._others = InstanceList(snapshot, [*terms, Term("ordered_by", (order,), negated=True)])

    def cursors(self, limit: int, beyond: int | None, downwards: bool) -> list[int]:
        found: list[int] = []
        for part in (self._in_order, self._in_usual_order)[:: 1 if downwards else -1]:
            if len(found) < limit:
                found += part(limit - len(found), beyond, downwards)
        return found

    def _in_usual_order(self, limit: int, beyond: int | None, downwards: bool) -> list[int]:
        if beyond is not None and beyond > _LOWEST:
            return self._others.ids(limit) if downwards else []
        return self._others.ids(limit, beyond, downwards)

    def _in_order(self, limit: int, beyond: int | None, downwards: bool) -> list[int]:
        if beyond is not None and beyond <= _LOWEST:
            if downwards:
                return []
            beyond = None
        found: set[int] = set()
        time, indexed_time, lanes = self._order
        for query, is_in_order in self._ordered.for_sorting(*lanes):
            key = (indexed_time, instances.c.id) if is_in_order else (unindexed(time), unindexed(instances.c.id))
            query = query.with_only_columns(*key).order_by(*(each if downwards else each.desc() for each in key))
            if beyond is not None:
                query = query.where(_past(key, beyond, downwards))
            found.update(cursor_at(*each) for each in self._snapshot.all(query.limit(limit)))
        return sorted(found, reverse=downwards)[:limit]


def _past(key: Sequence[Any], cursor: int, downwards: bool) -> Test:
    time, instance_id = divmod(_TOP - cursor, _IDS)
    edge = tuple_(literal(max(-LAST_ID, min(time, LAST_ID)), BigInteger), literal(instance_id, BigInteger))
    return tuple_(*key) > edge if downwards else tuple_(*key) < edge
