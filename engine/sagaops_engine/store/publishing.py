"""Stores events for every consumer that the ledger knows at that moment."""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct
from sqlalchemy import Connection

from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.routing import rows_for
from sagaops_engine.decisions.rows import Row
from sagaops_engine.errors import InputError
from sagaops_engine.store import aliases, deliveries, versions
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import CHUNK_CHARACTERS, CHUNK_ROWS, DeliveryOutcome
from sagaops_engine.store.nonblocking import WouldBlock
from sagaops_engine.values.times import Micros

Delivered: TypeAlias = list[tuple[Row, DeliveryOutcome]]
"""What became of one event, for each of its consumers."""


class Receipt(Struct, frozen=True, gc=False):
    saga: str
    correlation_id: str
    """Empty if only the saga's `correlate_by` function can find it, and the publisher lacks that."""
    outcome: DeliveryOutcome
    event: str


def publish(
    database: Database,
    connection: Connection,
    publications: Sequence[Publication],
    now: Micros | None,
    *,
    is_autocommit: bool = False,
) -> list[Delivered]:
    """It routes by the routes that this process last read. An insert stores nothing once they are out of date."""
    routes = versions.known_routes(database, connection)
    try:
        routed = [rows_for(routes, each) for each in publications]  # All at once, so a refusal comes before any write.
    except InputError:  # No insert will check these routes, and a deploy may have lifted the rule that was broken.
        routes = versions.current_routes(database, connection)
        routed = [rows_for(routes, each) for each in publications]
    outcomes: dict[Row, DeliveryOutcome] = {}
    start = 0
    while start < len(publications):
        end = _end_of_chunk(publications, start)
        rows = [row for its_rows in routed[start:end] for row in its_rows]
        aliases.address_if_bound(database, connection, rows)
        aliases.remember_recipients(database, connection, rows)
        if routes.changed_repeats:
            outcomes |= deliveries.hold_back_lookalikes(database, connection, rows, routes.changed_repeats, now)
            rows = [row for row in rows if row not in outcomes]
        left_out = deliveries.insert(database, connection, rows, now, routes)
        if len(left_out) == len(rows) and (stamp := versions.read_stamp(database, connection)) != routes.stamp:
            routes = versions.known_routes(database, connection, stamp)
            routed[start:] = [rows_for(routes, each) for each in publications[start:]]
            continue
        if left_out:
            if is_autocommit:
                _note_stored(publications, routed, {*left_out, *outcomes})
            outcomes |= deliveries.sort_out(database, connection, left_out, now)
        start = end
    return _delivered(routed, _without_own_duplicates(publications, routed, outcomes))


async def publish_on_loop(database: Database, publications: Sequence[Publication]) -> list[Delivered]:
    """As `publish`, in the usual case that needs only the insert. In any other it raises WouldBlock."""
    routes = versions.last_read_routes(database) if database.dialect.has_row_locks and database.is_checked else None
    if routes is None or routes.changed_repeats or not is_one_statement(publications):
        raise WouldBlock
    try:
        routed = [rows_for(routes, each) for each in publications]
    except InputError:
        raise WouldBlock from None
    rows, now = [row for its_rows in routed for row in its_rows], database.given_time()
    if any(row.detail.alias for row in rows):
        raise WouldBlock
    with database.autocommit_at_once() as connection:
        left_out = deliveries.send_insert(database, connection, rows, now, routes)
        await database.dialect.flush_async(connection)
    if len(left_out) == len(rows):  # The routes may be out of date.
        raise WouldBlock

    def sort_out() -> dict[Row, DeliveryOutcome]:
        with database.autocommit(writes=True) as connection:
            return deliveries.sort_out(database, connection, left_out, now)

    if left_out:
        _note_stored(publications, routed, set(left_out))
    return _delivered(routed, await asyncio.to_thread(sort_out) if left_out else {})


def _note_stored(publications: Sequence[Publication], routed: list[list[Row]], not_stored: set[Row]) -> None:
    """The insert has committed. If what follows meets a lock, the events are published again."""
    for publication, rows in zip(publications, routed, strict=True):
        publication.stored_for += tuple(row.saga for row in rows if row not in not_stored)


def _without_own_duplicates(
    publications: Sequence[Publication], routed: list[list[Row]], outcomes: dict[Row, DeliveryOutcome]
) -> dict[Row, DeliveryOutcome]:
    """A row that an earlier try of the same call has stored counts as accepted."""
    if not outcomes:
        return outcomes
    own = {row for each, rows in zip(publications, routed, strict=True) for row in rows if row.saga in each.stored_for}
    return {row: outcome for row, outcome in outcomes.items() if not (outcome == "duplicate" and row in own)}


def _delivered(routed: list[list[Row]], outcomes: dict[Row, DeliveryOutcome]) -> list[Delivered]:
    return [[(row, outcomes.get(row, "accepted")) for row in rows] for rows in routed]


def foresee(database: Database, connection: Connection, rows: Sequence[Row]) -> Delivered:
    """What would become of one event's rows. It writes nothing."""
    aliases.address_if_bound(database, connection, rows)
    return list(deliveries.foresee(database, connection, rows).items())


def is_one_statement(publications: Sequence[Publication]) -> bool:
    """Whether `publish` inserts them all at once. What follows, for duplicates, loses nothing if it is cut short."""
    return len(publications) == 1 or _end_of_chunk(publications, 0) == len(publications)


def _end_of_chunk(publications: Sequence[Publication], start: int) -> int:
    end, size = start, 0
    while end < len(publications) and end - start < CHUNK_ROWS and size <= CHUNK_CHARACTERS:
        size += len(publications[end].payload) * (len(publications[end].rows) or 1)
        end += 1
    return end


def receipts_of(delivered: list[Delivered]) -> list[Receipt]:
    return [
        Receipt(row.saga, row.correlation_id, outcome, row.detail.event or row.name)
        for event in delivered
        for row, outcome in event
        if row.reason is None
    ]
