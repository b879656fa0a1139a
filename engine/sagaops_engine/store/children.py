"""Which instances are the children of which, by their position among those that the parent has started."""

from collections.abc import Sequence

from sqlalchemy import Connection

from sagaops_engine.decisions.children import Notice, as_child_at, notice_to_parent, place_under, undo_request
from sagaops_engine.decisions.erasure import ERASED, erasure_digest
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.store import deliveries, erasures
from sagaops_engine.store.batches import Lookup, Query, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import INSTANCE_COLUMNS, to_instance
from sagaops_engine.store.schema import children, instances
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
    by_key = stored(database, connection, [each[1:] for each in found])
    its = []
    for position, saga, correlation_id in found:
        place = place_under(parent, position)
        if (instance := by_key.get((saga, correlation_id))) and (child := as_child_at(instance, place)):
            its.append(child)
    return its


def stored(
    database: Database, connection: Connection, keys: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], Instance]:
    """The instances that have these sagas and ids, whether or not they are children, without their rows."""
    records = database.cached(_ChildStatements).instances(connection, keys) if keys else ()
    return {(each.saga, each.correlation_id): each for each in map(to_instance, records)}
