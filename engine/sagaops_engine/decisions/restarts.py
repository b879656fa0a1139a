"""An operator's restart: a new run of a rolled-back instance, from copies of events that it has had.

The earlier runs' rows keep their keys, so a redelivery is still a duplicate. An event that an instance can have only
once is keyed by its bare name, which those rows hold. So they are marked as superseded, and the new run's event of
that name gets a `rerun_key`.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Final

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Attention, Discard, Kind, Row, event_key, own_key
from sagaops_engine.values import documents
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import Micros

RESTART: Final = "restart"
"""The name of the request. Until a worker takes it, the instance stays as it finished."""


def rerun_prefix(name: str) -> str:
    return own_key("rerun", name, "")


def rerun_key(name: str, earlier: int) -> str:
    """`earlier` is how many events have been stored under the name or under such a key."""
    return f"{rerun_prefix(name)}{earlier}"


def holds_its_name(row: Row) -> bool:
    """Whether the row keeps another event of its name from running."""
    return row.kind == Kind.EVENT and (row.key == row.name or row.key.startswith(rerun_prefix(row.name)))


def is_of_another_run(stored: Row, new: Row) -> bool:
    """Whether a stored event leaves room for a new one of its name. An alias says which run an event is for."""
    old, alias = stored.detail.alias, new.detail.alias
    return bool(stored.detail.superseded_by or (old and alias and old.run != alias.run and old.value != alias.value))


def split_into_runs(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows that an instance has settled, by run, oldest first. A run begins with a row that found no state."""
    settled = sorted((row for row in rows if row.sequence is not None), key=lambda row: row.sequence or 0)
    runs = [settled[:1]]
    for before, row in pairwise(settled):
        if row.source is None and (before.target or before.source):
            runs.append([])
        runs[-1].append(row)
    return runs


def replayable_events(run: Sequence[Row], own_ids: set[int | None]) -> list[Row]:
    """In the order recorded. It leaves out what the instance sent to itself, which a new run sends again."""
    set_aside = (Discard.CONFLICT, Discard.IGNORED, Discard.SKIPPED, Discard.DROPPED)
    events = (row for row in run if row.kind == Kind.EVENT and row.reason not in set_aside)
    from_outside = (row for row in events if row.detail.replayed or row.cause_id not in own_ids)
    return sorted(from_outside, key=lambda row: row.id or 0)


def request_restart(
    instance: Instance, history: Sequence[Row], events: Sequence[Row], now: Micros, reason: str | None
) -> Row:
    """Adds the request and a copy of each of `events`. `history` is all of the instance's rows."""
    run = instance.progress.run + 1
    holders = [row for row in history if holds_its_name(row)]
    for row in holders:
        if not row.detail.superseded_by:
            row.detail.superseded_by = run
            instance.touch(row)
    # A late event that now gets its turn must not also be reconciled by hand.
    no_longer_late = [row for row in events if row.attention == Attention.LATE]
    for row in no_longer_late:
        row.attention = None
        instance.touch(row)
    payload = documents.to_text({"acknowledged_rows": [row.id for row in no_longer_late]})
    request = instance.own_row(Kind.REQUEST, RESTART, RESTART, payload=payload)
    request.detail.note = reason
    instance.add(request, now)
    for event in events:
        instance.add(_copy(event, run, sum(row.name == event.name for row in holders)), now)
    return request


def _copy(event: Row, run: int, holders_of_name: int) -> Row:
    # The ledger takes each event_id once.
    event_id = event.event_id and f"replay-{digest(event.event_id, str(run))}"
    key = rerun_key(event.name, holders_of_name) if holds_its_name(event) else event_key(event.name, event_id)
    copy = Row(event.saga, event.correlation_id, key, Kind.EVENT, event.name, event.payload)
    copy.event_id, copy.cause_id = event_id, event.id
    copy.detail.replayed, copy.detail.origin, copy.detail.headers = True, event.detail.origin, event.detail.headers
    copy.detail.secrets = event.detail.secrets
    return copy


def withdraw_restart(instance: Instance, request: Row, history: Iterable[Row]) -> None:
    """Takes back all that `request_restart` did."""
    acknowledged = documents.decode(request.payload or "")["acknowledged_rows"]
    for row in (request, *(row for row in instance.waiting if row.detail.replayed)):
        instance.remove(row)
    for row in history:
        if row.detail.superseded_by > instance.progress.run:
            row.detail.superseded_by = 0
            instance.touch(row)
        if row.id in acknowledged:
            row.attention = Attention.LATE
            instance.touch(row)
