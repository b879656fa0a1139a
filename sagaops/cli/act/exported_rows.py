"""Reads the output of `sagaops events` as the events that were published."""

import json
from collections import Counter, OrderedDict
from typing import Any

from sagaops_engine.values.text import digest

_RECENT_EVENTS = 10_000
_ROW_KEYS = frozenset(("id", "saga", "kind", "name", "payload", "recorded_at"))


def is_exported_row(record: dict[str, Any]) -> bool:
    return record.keys() >= _ROW_KEYS and type(record["id"]) is int


class ExportedRows:
    """Turns exported rows into events. An event has a row for each consumer, and must still be published once."""

    def __init__(self) -> None:
        self.is_newest_first = False
        self._first_id: int | None = None
        self._consumers: OrderedDict[str, Counter[str]] = OrderedDict()

    def event_of(self, row: dict[str, Any]) -> tuple[str, Any, Any, Any] | None:
        """Returns None for a timer, a command or the like, and for another consumer's row of the same event."""
        if self._first_id is None:
            self._first_id = row["id"]
        self.is_newest_first = row["id"] < self._first_id
        # A policy's row is named after its command, and holds its event's name and payload.
        if row["kind"] != "event" and (row.get("event") is None or row.get("for_row") is not None):
            return None
        event = row["name" if row["kind"] == "event" else "event"], row["payload"], row.get("event_id")
        is_copy = self._is_copy(digest(json.dumps([row["recorded_at"], *event])), str(row["saga"]))
        return None if is_copy else (*event, row.get("headers") or None)

    def _is_copy(self, event: str, consumer: str) -> bool:
        """Equal events that one consumer got twice in one transaction were published twice."""
        consumers = self._consumers.setdefault(event, Counter())
        if len(self._consumers) > _RECENT_EVENTS:  # The rows of one event are written together.
            self._consumers.popitem(last=False)
        published = max(consumers.values(), default=0)
        consumers[consumer] += 1
        return consumers[consumer] <= published
