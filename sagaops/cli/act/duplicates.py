"""Finds the rows that duplicates repeat, by which `publish --wait` judges them."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagaops_engine.operating import Operator, Receipt, RowSet

_IDS_AT_ONCE, _BYTES_IN_MEMORY = 500, 2**20


class Duplicates:
    """Those of a file. They wait on disk, so that memory does not grow with it."""

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, "w+")  # noqa: SIM115 (`close` does it)

    def close(self) -> None:
        self._spool.close()

    def add(self, receipts: "Iterable[Receipt]") -> None:
        found: dict[tuple[str, str], set[str]] = {}
        for each in receipts:
            if each.outcome == "duplicate":
                found.setdefault((each.saga, each.event), set()).add(each.correlation_id)
        for (saga, event), ids in found.items():
            self._spool.write(json.dumps([saga, event, sorted(ids)]) + "\n")

    def repeated(self, operator: "Operator", newest_row: int) -> "Iterator[RowSet]":
        """In batches, the rows up to `newest_row` that have the saga, name and id of a duplicate."""
        self._spool.seek(0)
        earlier = operator.rows().having("row:<=", newest_row).having("kind", "event", "command")
        for saga, event, ids in map(json.loads, self._spool):
            rows = earlier.of(saga).having("name", *row_names(operator, event, [saga])).where("-reason:conflict")
            if "" in ids:  # An event for an alias that nobody holds has no id yet.
                ids.remove("")
                yield rows.having("is", "open")
            for start in range(0, len(ids), _IDS_AT_ONCE):
                yield rows.having("id:=", *ids[start : start + _IDS_AT_ONCE])


def row_names(operator: "Operator", event: str, sagas: Iterable[str]) -> list[str]:
    """What the event's rows are called. A policy's row is named after its command."""
    outlines = operator.outlines()
    return [event, *(trigger for saga in sagas if (trigger := outlines[saga].trigger))]
