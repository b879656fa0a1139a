"""The instances that match some terms: first those that no worker has looked at yet, and then the stored ones."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from sagaops_engine.store.operating import arrivals, json_paths, reading
from sagaops_engine.store.operating.arrivals import Arrivals, is_arrival
from sagaops_engine.store.operating.instance_search import search_instances
from sagaops_engine.store.operating.row_list import RowList
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger


class InstanceList:
    """As `Search`, with cursors for ids. An arrival's cursor still finds it after a worker has taken it."""

    def __init__(self, snapshot: Snapshot, terms: Sequence[Term]) -> None:
        self._snapshot = snapshot
        self._arrivals, self._stored = Arrivals(snapshot, terms), search_instances(snapshot, terms)

    def ids(self, limit: int, beyond: int | None = None, newest_first: bool = True) -> list[int]:
        found: list[int] = []
        for search in (self._arrivals, self._stored) if newest_first else (self._stored, self._arrivals):
            if len(found) < limit:
                found += search.ids(limit - len(found), beyond, newest_first)
        return found

    def count(self, limit: int | None) -> int:
        stored = self._stored.count(limit)
        return stored if stored == limit else stored + self._arrivals.count(limit and limit - stored)

    def read(self, cursors: Sequence[int]) -> list[reading.StoredInstance]:
        """Those that still match, newest first."""
        unseen, ids = self._split(cursors)
        found = [reading.unseen(self._snapshot, *each) for each in self._arrivals.read(unseen)]
        found += reading.read_instances(self._snapshot, *self._stored.among(ids)) if ids else ()
        return sorted(found, key=lambda each: -each.cursor)

    def keys(self, cursors: Sequence[int]) -> Sequence[tuple[int, str, str]]:
        unseen, ids = self._split(cursors)
        return [*self._stored.keys(ids), *sorted(each[:3] for each in self._arrivals.read(unseen))]

    def shown_texts(self, field: str, cursors: Sequence[int]) -> Iterator[tuple[int, str | None]]:
        """The masked `reason` of those that match, or the `error` of each of their failing rows."""
        found = {(each.instance.saga, each.instance.correlation_id): each for each in self.read(cursors)}
        if field == "reason":
            yield from ((each.cursor, each.instance.reason) for each in found.values())
            return
        unwound = [row for row in reading.marked_rows(self._snapshot, list(found)) if row.failure]
        for row in (*(each.failing for each in found.values() if each.failing), *unwound):
            yield found[row.saga, row.correlation_id].cursor, row.error

    def documents(self, term: Term, cursors: Sequence[int]) -> Sequence[tuple[int, str | None, str | None]]:
        """As `RowList.documents`. An instance comes once for each of its payloads that matches."""
        snapshot = self._snapshot
        if term.field == "context":
            unseen, ids = self._split(cursors)
            query = select(instances.c.id, *json_paths.with_copies(snapshot, instances, term))
            without_context = [(each[0], None, None) for each in self._arrivals.read(unseen)]
            return [*snapshot.all(query.where(*self._stored.among(ids))), *without_context]
        cursor_of = {(saga, correlation_id): cursor for cursor, saga, correlation_id in self.keys(cursors)}
        are_theirs = ledger.c.correlation_id.in_({correlation_id for _, correlation_id in cursor_of})
        query = select(*ledger.c["saga", "correlation_id"], *json_paths.with_copies(snapshot, ledger, term))
        found = snapshot.all(query.where(are_theirs, *RowList(snapshot, [term]).tests))
        return [
            (cursor_of[saga, name], text, detail) for saga, name, text, detail in found if (saga, name) in cursor_of
        ]

    def _split(self, cursors: Sequence[int]) -> tuple[list[int], list[int]]:
        unseen = [*filter(is_arrival, cursors)]
        stored = [each for each in cursors if not is_arrival(each)]
        return unseen, [*stored, *arrivals.taken_since(self._snapshot, unseen)]
