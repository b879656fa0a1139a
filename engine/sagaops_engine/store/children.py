"""Which instances are the children of which, by their position among those that the parent has started."""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection

from sagaops_engine.decisions.children import Notice, as_child_at, notice_to_parent, place_under, undo_request
from sagaops_engine.decisions.erasure import ERASED, erasure_digest
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.store import deliveries, erasures
from sagaops_engine.store.batches import Lookup, Query, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import INSTANCE_COLUMNS, OPEN_ROW_COLUMNS, to_instance, to_row
from sagaops_engine.store.schema import children, instances, ledger
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros

_KEY = ("saga", "correlation_id")
_COLUMNS = ("parent_id", "run", "position", *_KEY)


class _ChildStatements:
    def __init__(self, database: Database) -> None:
        table = database.table(children)
        batch = batch_of(database, children, _COLUMNS)
        self.insert = Statement(database, f"INSERT INTO {table} ({', '.join(_COLUMNS)}) SELECT * FROM {batch}")
        within = "parent_id = :parent AND run = :run AND position >= :first AND position < :end"
        self.between = Query(database, f"SELECT {', '.join(_COLUMNS[2:])} FROM {table} WHERE {within}", _COLUMNS[2:])
        self.instances = Lookup(database, instances, _KEY, INSTANCE_COLUMNS)
        is_queued = "t.settled_at IS NULL AND t.service || '' IS NOT NULL"
        self.queued_rows = Lookup(database, ledger, _KEY, OPEN_ROW_COLUMNS, also=is_queued, index="open")


def start(database: Database, connection: Connection, parent: Instance, now: Micros) -> list[Row]:
    """Stores the starts that a step has staged. Returns a notice for the parent about each id that was taken."""
    starts = [(row, row.detail.parent) for row in parent.changes.child_starts if row.detail.parent]
    records = [(parent.id, place.run, place.position, row.saga, row.correlation_id) for row, place in starts]
    database.cached(_ChildStatements).insert(connection, {"rows": to_json(records)})
    chunks = deliveries.chunks(parent.changes.child_starts)
    taken = {row for chunk in chunks for row in deliveries.insert(database, connection, chunk, now)}
    return [
        notice_to_parent(place, Notice.TAKEN, row.saga, row.correlation_id).caused_by(row)
        for row, place in starts
        if row in taken
    ]


def undo_requests(database: Database, connection: Connection, parent: Instance, positions: range) -> list[Row]:
    """The ledger takes no row for an erased id, so the parent gets the answer in place of that request."""
    requests = [undo_request(parent, *child) for child in places(database, connection, parent, positions)]
    digests = {row: erasure_digest(row) for row in requests}
    erased = erasures.find(database, connection, digests.values())
    return [_answer_to(row) if digests[row] in erased else row for row in requests]


def _answer_to(request: Row) -> Row:
    assert request.detail.parent
    return notice_to_parent(request.detail.parent, Notice.UNDONE, request.saga, ERASED)


def places(
    database: Database, connection: Connection, parent: Instance, positions: range
) -> list[tuple[int, str, str]]:
    """The position, saga and id of each child, in the order started."""
    found = database.cached(_ChildStatements).between(
        connection, parent=parent.id, run=parent.progress.run, first=positions.start, end=positions.stop
    )
    return sorted((position, saga, name) for position, saga, name in found)


def read(database: Database, connection: Connection, parent: Instance, positions: range) -> list[Instance]:
    """Without their rows. It leaves out one that no worker has looked at yet, and one whose id was taken."""
    found = places(database, connection, parent, positions)
    records: Sequence[Sequence[object]] = database.cached(_ChildStatements).instances(
        connection, [each[1:] for each in found]
    )
    by_key = {(each.saga, each.correlation_id): each for each in map(to_instance, records)}
    its = []
    for position, saga, correlation_id in found:
        place = place_under(parent, position)
        if (stored := by_key.get((saga, correlation_id))) and (child := as_child_at(stored, place)):
            its.append(child)
    return its


def service_waits(
    database: Database, connection: Connection, parent: Instance, positions: range, probes: Mapping[int, Micros]
) -> Iterator[tuple[Micros, Micros | None]]:
    """When these children and their descendants have waited for a service: from, and until.

    `probes` has, by instance id, the start of each call to a service that is down. Such a call is a part of the wait.
    """
    keys = [place[1:] for place in places(database, connection, parent, positions)]
    # Before the instances, so that a wait which ends between the two statements is seen by the second.
    rows = map(to_row, database.cached(_ChildStatements).queued_rows(connection, keys))
    waiting_since = {(row.saga, row.correlation_id): row.detail.waiting_since for row in rows}
    for child in read(database, connection, parent, positions):
        yield from child.progress.service_waits
        since = waiting_since.get((child.saga, child.correlation_id)) or probes.get(child.id or 0)
        if since and child.progress.parent:  # One that has begun a new run has none, and no longer counts.
            yield since, None
        if child.progress.children:
            yield from service_waits(database, connection, child, range(child.progress.children), probes)
