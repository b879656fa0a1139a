"""What a parent's timer must know of its children and theirs. It takes none of their locks."""

from collections.abc import Mapping
from typing import TypeAlias

from sqlalchemy import Connection

from sagaops_engine.decisions.children import is_same_place, place_under
from sagaops_engine.decisions.environment import LostTime
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.lag import is_behind, sent_at
from sagaops_engine.decisions.late_requests import lost_to_lag
from sagaops_engine.decisions.rows import Kind, Parent, Row
from sagaops_engine.store import addressing, children
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, to_row
from sagaops_engine.store.schema import ledger
from sagaops_engine.values.times import Micros

_KEY = ("saga", "correlation_id")
_Key: TypeAlias = tuple[str, str]


class _DescendantStatements:
    def __init__(self, database: Database) -> None:
        def open_rows(condition: str) -> Lookup:
            also = f"t.settled_at IS NULL AND {condition}"
            return Lookup(database, ledger, _KEY, OPEN_ROW_COLUMNS, also=also, index="open")

        is_queued = "t.service || '' IS NOT NULL"
        self.queued_rows = open_rows(is_queued)
        self.unparked_rows = open_rows(f"t.shelf IS NULL AND (t.due_at + 0 IS NOT NULL OR {is_queued})")


def lost_time(
    database: Database,
    connection: Connection,
    parent: Instance,
    positions: range,
    since: Micros,
    probes: Mapping[int, Micros],
) -> LostTime:
    """That of these children and their descendants.

    `probes` has, by instance id, the start of each call to a service that is down. Such a call is a part of the wait.
    """
    keys = [place[1:] for place in children.places(database, connection, parent, positions)]
    # Before the instances, so that a wait which ends between the two statements is seen by the second.
    rows = map(to_row, database.cached(_DescendantStatements).queued_rows(connection, keys))
    waiting_since = {(row.saga, row.correlation_id): row.detail.waiting_since for row in rows}
    waits: list[tuple[Micros, Micros | None]] = []
    to_lag = 0
    for child in children.read(database, connection, parent, positions):
        waits += child.progress.service_waits
        began = waiting_since.get((child.saga, child.correlation_id)) or probes.get(child.id or 0)
        if began and child.progress.parent:  # One that has begun a new run has none, and no longer counts.
            waits.append((began, None))
        below = LostTime([], 0)
        if child.progress.children:
            below = lost_time(database, connection, child, range(child.progress.children), since, probes)
        waits += below.service_waits
        to_lag = max(to_lag, lost_to_lag(child, since) + below.to_lag)
    return LostTime(waits, to_lag)


def are_behind(database: Database, connection: Connection, parent: Instance, deadline: Micros, now: Micros) -> bool:
    """Whether a descendant has work that belongs before the deadline, or has sent a report that is still unread.

    Other workers move such work from one instance to the next meanwhile. So one statement reads the rows of them all,
    the parent's too, and the instances are read on both sides of it. One that has changed in between may be behind.
    """
    started, running = _family(database, connection, parent, deadline)
    if addressing.any_by(database, connection, {saga for saga, _ in started}, deadline):
        return True
    own_key = parent.saga, parent.correlation_id
    for row in map(to_row, database.cached(_DescendantStatements).unparked_rows(connection, [own_key, *started])):
        key = row.saga, row.correlation_id
        if key == own_key:
            if row.kind == Kind.NOTICE and row.id not in parent.changes.rows and sent_at(row) <= deadline:
                return True
        elif key in running:
            if is_behind(running[key], row, deadline, now):
                return True
        elif _is_from_parent(row, started[key]) and sent_at(row) <= deadline:
            return True
    return any(
        each.version != running[key].version if key in running else _is_running(each, started[key], deadline)
        for key, each in children.stored(database, connection, list(started)).items()
    )


def _family(
    database: Database, connection: Connection, parent: Instance, deadline: Micros
) -> tuple[dict[_Key, list[Parent]], dict[_Key, Instance]]:
    """The places at which each descendant was started, and those of them that may yet finish by the deadline."""
    started: dict[_Key, list[Parent]] = {}
    running: dict[_Key, Instance] = {}
    generation = [(parent, parent.progress.gathered)]
    while generation:
        keys = []
        for owner, first in generation:
            positions = range(first, owner.progress.children)
            for position, saga, name in children.places(database, connection, owner, positions):
                started.setdefault((saga, name), []).append(place_under(owner, position))
                keys.append((saga, name))
        stored = children.stored(database, connection, keys)
        found = {key: each for key, each in stored.items() if _is_running(each, started[key], deadline)}
        generation = [(each, 0) for key, each in found.items() if each.progress.children and key not in running]
        running = found | running
    return started, running


def _is_running(instance: Instance, places: list[Parent], deadline: Micros) -> bool:
    """As the child at one of these places, and not yet past the deadline."""
    progress = instance.progress
    is_child = any(is_same_place(progress.parent, place) for place in places)
    return is_child and instance.finished_at is None and progress.reached_at <= deadline


def _is_from_parent(row: Row, places: list[Parent]) -> bool:
    """A start, or a request to undo a child that has finished."""
    return row.detail.child is None and any(is_same_place(row.detail.parent, place) for place in places)
