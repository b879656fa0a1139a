"""The ledger rows that match some terms."""

from collections.abc import Iterator, Sequence

from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.row_search import search_rows
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot


class RowList:
    """The counterpart of `InstanceList`. A row's cursor is its id."""

    def __init__(self, snapshot: Snapshot, terms: Sequence[Term]) -> None:
        self._snapshot, self._search = snapshot, search_rows(snapshot, terms)

    def ids(self, limit: int, beyond: int | None = None, newest_first: bool = True) -> list[int]:
        return self._search.ids(limit, beyond, newest_first)

    def count(self, limit: int | None) -> int:
        return self._search.count(limit)

    def read(self, cursors: Sequence[int]) -> list[reading.Placed]:
        """Those that still match, newest first."""
        return reading.read_rows(self._snapshot, *self._search.among(cursors))[::-1]

    def keys(self, cursors: Sequence[int]) -> Sequence[tuple[int, str, str]]:
        return self._search.keys(cursors)

    def shown_texts(self, field: str, cursors: Sequence[int]) -> Iterator[tuple[int, str | None]]:
        """The masked `error` or `reason` of those that match."""
        for placed in self.read(cursors):
            yield placed.cursor, placed.row.error if field == "error" else placed.row.reason
