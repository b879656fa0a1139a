"""Searches the ids that no worker has looked at yet. They have no record among the instances, only due events.

The first open row of such an id stands for it. Its cursor is made of that row's due time and id, which is the order
of an index, and lies above the id of any instance.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, False_, and_, false, literal, select, true, tuple_

from sagaops_engine.decisions.rows import UNADDRESSED, Kind
from sagaops_engine.store.operating import children, due_rows, json_paths
from sagaops_engine.store.operating.planning import same_instance, unindexed
from sagaops_engine.store.operating.row_search import of_owner
from sagaops_engine.store.operating.searching import LAST_ID, Condition, Lane, Search, Term, Test, elapsed, with_id
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger
from sagaops_engine.values.times import Micros

_IDS = LAST_ID + 1
_BY_SAGA = 9
_sibling = ledger.alias("sibling")
_OWNER_ID = of_owner(instances.c.id)
_due_at = unindexed(ledger.c.due_at)


def is_arrival(cursor: int) -> bool:
    return cursor > LAST_ID


def _cursor(due_at: Micros, row_id: int) -> int:
    return (due_at + 1) * _IDS + row_id


def cursor_of(snapshot: Snapshot, saga: str, correlation_id: str) -> int:
    """0 if all of the id's rows are settled, so that no list has it."""
    its = (ledger.c.correlation_id == correlation_id, ledger.c.saga == saga, ledger.c.settled_at.is_(None))
    first = snapshot.all(select(ledger.c.due_at, ledger.c.id).where(*its).order_by(unindexed(ledger.c.id)).limit(1))
    return _cursor(*first[0]) if first else 0


class Arrivals(Search):
    def __init__(self, snapshot: Snapshot, terms: Sequence[Term]) -> None:
        sagas = [
            saga
            for saga in snapshot.workflows
            if all((saga in term.values) != term.negated for term in terms if term.field == "saga")
        ]
        # The first two spare timers and retries the search for an owner.
        is_unseen = (unindexed(ledger.c.kind) == Kind.EVENT) & ledger.c.error.is_(None) & _OWNER_ID.is_(None)
        is_first = ~_has_sibling(_sibling.c.settled_at.is_(None), unindexed(_sibling.c.id) < ledger.c.id)
        is_addressed = unindexed(ledger.c.correlation_id) != UNADDRESSED
        is_listed = unindexed(ledger.c.saga).in_(sagas) & is_addressed & (_due_at <= snapshot.now)
        always = Condition(is_listed & is_unseen & is_first, partial(_lanes, snapshot, sagas), _BY_SAGA)
        super().__init__(snapshot, ledger, terms, partial(_condition, snapshot), always)
        if isinstance(and_(*self.tests), False_):
            self._lanes = []

    def ids(self, limit: int | None, beyond: int | None = None, newest_first: bool = True) -> list[int]:
        found: list[int] = []
        for lane in self._lanes:
            order = (ledger.c.due_at if lane.index else _due_at, ledger.c.id)
            query = self._in_lane(lane).with_only_columns(*order)
            if beyond is not None:
                query = query.where(_is_past(order, beyond, newest_first))
            if found and len(found) == limit:  # The page is full, so this lane need not be read past its end.
                query = query.where(_is_past(order, found[-1], not newest_first))
            query = query.order_by(*(column.desc() if newest_first else column for column in order))
            cursors = {_cursor(*first) for first in self._snapshot.all(query.limit(limit))}
            found = sorted(cursors.union(found), reverse=newest_first)[:limit]
        return found

    def read(self, cursors: Sequence[int]) -> list[tuple[int, str, str, Micros]]:
        """Of those that still match: the cursor, the saga, the correlation id and the time of its first event."""
        query = select(*ledger.c["due_at", "id", "saga", "correlation_id", "recorded_at"])
        found = self._snapshot.all(query.where(*self.among([each % _IDS for each in cursors]))) if cursors else ()
        return [(_cursor(due_at, row_id), saga, name, since) for due_at, row_id, saga, name, since in found]


def _lanes(snapshot: Snapshot, sagas: Sequence[str]) -> list[Lane]:
    """Starts come first and mostly fill the page, since another event is seldom the first of its id."""
    queues = due_rows.queues_of(snapshot, sagas)
    queues.sort(key=lambda queue: queue.name != snapshot.outline(queue.saga).start_event)
    return [Lane(due_rows.is_due_in(snapshot, queue), "queue") for queue in queues]


def _is_past(order: Sequence[ColumnElement[Any]], cursor: int, newest_first: bool) -> Test:
    due_at, row_id = divmod(cursor, _IDS)
    edge = tuple_(literal(min(due_at - 1, LAST_ID), BigInteger), literal(row_id, BigInteger))
    return tuple_(*order) < edge if newest_first else tuple_(*order) > edge


def taken_since(snapshot: Snapshot, cursors: Sequence[int]) -> Sequence[int]:
    """The ids of the instances that some of these arrivals have become."""
    owners = select(_OWNER_ID).select_from(ledger).where(ledger.c.id.in_([each % _IDS for each in cursors]))
    return [*filter(None, snapshot.column(owners))] if cursors else []


def _has_sibling(*tests: Test) -> Test:
    siblings = select(_sibling.c.id).where(same_instance(_sibling, ledger), *tests).correlate(ledger)
    return siblings.limit(1).scalar_subquery().is_not(None)


def _condition(snapshot: Snapshot, term: Term, value: Any) -> Condition:
    """It has no state, context, failure or reason yet. Whether an event is early, only a worker's code can say."""
    match term.field:
        case "id":
            return with_id(ledger.c.correlation_id, term, value)
        case "saga":
            return Condition(unindexed(ledger.c.saga) == value)
        case "is" if value == "unacknowledged":
            return Condition(_has_sibling(unindexed(_sibling.c.attention).is_not(None)))
        case "is" if value in ("active", "unstarted"):
            return Condition(true())
        case "parent":
            return Condition(children.is_child_of(snapshot, ledger.c.detail, value))
        case "parent_saga":
            return children.has_parent_of_saga(snapshot, ledger.c.detail, value)
        case "event":
            return Condition(_has_sibling(_sibling.c.name == value))
        case "payload":
            return Condition(_has_sibling(json_paths.document_holds(snapshot, _sibling, term, value)))
        case "context" if value == "null":
            return Condition(true())
        case "age" | "idle":
            return Condition(elapsed(snapshot, ledger.c.recorded_at, term, value))
    return Condition(false())
