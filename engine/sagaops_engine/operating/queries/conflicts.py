"""How a conflicting event differs from the earlier one that counts."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from sagaops_engine.decisions.restarts import holds_its_name
from sagaops_engine.decisions.rows import Discard, Row
from sagaops_engine.operating.queries.records import LedgerRow
from sagaops_engine.store.operating import reading
from sagaops_engine.values import documents
from sagaops_engine.values.text import SEPARATOR, digest

_ABSENT = object()


class Difference(Struct, frozen=True):
    path: str
    """`event_id`, or a path such as `payload.lines[2].price`."""
    first: str | None
    """The value as JSON text, or None where the event has no such path."""
    conflicting: str | None


class Conflict(Struct, frozen=True):
    first_row_id: int
    differences: list[Difference]
    differs_under_mask: bool


def conflict_of(shown_row: LedgerRow) -> Conflict | None:
    """Returns None for a row that is no conflict, or if the event that counts has been pruned."""
    if shown_row.reason != Discard.CONFLICT:
        return None
    session = shown_row._session
    with session.reading() as snapshot:
        rows = {
            stored.row.id: stored.row for stored in reading.history(snapshot, shown_row.saga, shown_row.correlation_id)
        }
    if (row := rows.get(shown_row.id)) is None:
        return None
    earlier = [each for each in rows.values() if each.name == row.name and each.reason != Discard.CONFLICT]
    first = min(earlier, key=lambda each: _distance(row, each), default=None)
    if first is None or first.payload is None:
        return None
    payloads = (session.masker.decode(each.payload, each.detail.secrets) for each in (first, row))
    shown = list(_differences("payload", *payloads))
    stored = list(_differences("payload", documents.decode(first.payload), documents.decode(row.payload or "{}")))
    ids = _differences("event_id", first.event_id or _ABSENT, row.event_id or _ABSENT)
    return Conflict(first.id or 0, [*ids, *shown], len(stored) > len(shown))


def _distance(conflict: Row, earlier: Row) -> tuple[bool, ...]:
    """Ranks the candidates. A conflict's key holds a digest of the key that it was to be stored under.

    No row has that key if the step has since begun or ceased to repeat. The event_id or the payload tells then.
    """
    has_key = digest(earlier.name if holds_its_name(earlier) else earlier.key) in conflict.key.split(SEPARATOR)
    other_id = earlier.event_id != conflict.event_id
    return not has_key, other_id, bool(earlier.detail.superseded_by), earlier.payload != conflict.payload


def _differences(path: str, first: Any, second: Any) -> Iterator[Difference]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _differences(f"{path}.{key}", first.get(key, _ABSENT), second.get(key, _ABSENT))
    elif isinstance(first, list) and isinstance(second, list):
        for index in range(max(len(first), len(second))):
            one, other = (each[index] if index < len(each) else _ABSENT for each in (first, second))
            yield from _differences(f"{path}[{index}]", one, other)
    elif first != second or isinstance(first, bool) != isinstance(second, bool):
        yield Difference(path, _as_json(first), _as_json(second))


def _as_json(value: object) -> str | None:
    return None if value is _ABSENT else json.dumps(value, ensure_ascii=False)
