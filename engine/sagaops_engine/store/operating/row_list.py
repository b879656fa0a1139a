"""The ledger rows that match some terms."""

from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import select

from sagaops_engine.store.operating import json_paths, reading
from sagaops_engine.store.operating.row_search import IS_SHOWN, row_condition
from sagaops_engine.store.operating.searching import Condition, Search, Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger


class RowList(Search):
    """The counterpart of `InstanceList`. A row's cursor is its id."""

    def __init__(self, snapshot: Snapshot, terms: Sequence[Term]) -> None:
        super().__init__(snapshot, ledger, terms, partial(row_condition, snapshot), Condition(IS_SHOWN))

    def read(self, cursors: Sequence[int]) -> list[reading.StoredRow]:
        """Those that still match, newest first."""
        return reading.read_rows(self._snapshot, *self.among(cursors))[::-1]

    def shown_texts(self, field: str, cursors: Sequence[int]) -> Iterator[tuple[int, str | None]]:
        """The masked `error` or `reason` of those that match."""
        for stored in self.read(cursors):
            yield stored.cursor, stored.row.error if field == "error" else stored.row.reason

    def documents(self, term: Term, cursors: Sequence[int]) -> Sequence[tuple[int, str | None, str | None]]:
        """For a list of this one term on a path: the cursor of each match, and `json_paths.with_copies`."""
        query = select(ledger.c.id, *json_paths.with_copies(self._snapshot, ledger, term))
        return self._snapshot.all(query.where(*self.among(cursors)))
