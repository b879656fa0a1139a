"""A set of instances in another order than newest first. It pages by key, as the set itself does."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, TypeAlias

from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.operating.queries.records import SagaInstance
from sagaops_engine.operating.shared.paging import Page, Window
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.store.operating.arrivals import is_arrival
from sagaops_engine.store.operating.instance_order import ORDERS, OrderedList, cursor_at, usual_cursor
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import from_datetime

SortOrder: TypeAlias = Literal["deadline", "idle"]

_AT_ONCE = 250


def sorted_cursor(instance: SagaInstance, order: SortOrder) -> int:
    """Its place in a sorted list, for paging. It changes with the time that it is sorted by."""
    is_idle = not (instance.finished or is_arrival(instance.cursor))
    time = instance.deadline if order == "deadline" else instance.active_at if is_idle else None
    return instance.cursor if time is None else cursor_at(from_datetime(time), instance.cursor)


class SortedInstances:
    """The nearest deadline or the longest idle first. Those with no deadline, or that have finished, come last."""

    def __init__(
        self,
        session: OperatorSession,
        terms: Callable[[Snapshot], Sequence[Term]],
        read: Callable[[Snapshot, Sequence[int]], list[SagaInstance]],
        order: SortOrder,
    ) -> None:
        if order not in ORDERS:
            raise InputError(f"Instances cannot be sorted by {order!r:.40}. {suggestion(str(order), ORDERS)}")
        self._session, self._terms, self._read, self._order = session, terms, read, order

    def cursor_of(self, instance: SagaInstance) -> int:
        return sorted_cursor(instance, self._order)

    def page(
        self, limit: int = 50, *, older_than: int | None = None, newer_than: int | None = None
    ) -> Page[SagaInstance]:
        """The first ones, or those after (`older_than`) or before (`newer_than`) a `cursor_of`."""
        window = Window(limit, older_than, newer_than)
        with self._session.reading() as snapshot:
            return window.cut(partial(self._fetch, snapshot))

    def __iter__(self) -> Iterator[SagaInstance]:
        """In flat memory and short transactions. One whose time changes meanwhile may come again at its new place."""
        beyond, limit = None, _AT_ONCE
        while True:
            with self._session.reading() as snapshot:
                found = self._fetch(snapshot, limit, beyond, downwards=True)
            yield from found
            if len(found) < limit:
                return
            beyond, limit = self.cursor_of(found[-1]), 4 * _AT_ONCE

    def _fetch(self, snapshot: Snapshot, limit: int, beyond: int | None, downwards: bool) -> list[SagaInstance]:
        ordered = OrderedList(snapshot, self._terms(snapshot), self._order)
        found: list[SagaInstance] = []
        while True:
            cursors = ordered.cursors(limit, beyond, downwards)
            for start in range(0, len(cursors), _AT_ONCE):
                found += self._read(snapshot, [*map(usual_cursor, cursors[start : start + _AT_ONCE])])
            if len(found) >= limit or len(cursors) < limit:
                return sorted(found, key=self.cursor_of, reverse=downwards)[:limit]
            beyond = cursors[-1]
