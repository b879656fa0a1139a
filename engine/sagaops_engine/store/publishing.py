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
    database: Database, connection: Connection, publications: Sequence[Publication], now: Micros | None
) -> list[Delivered]:
    """It routes by the routes that this process last read. An insert stores nothing once they are out of date."""
    routes = versions.known_routes(database, connection)
    try:
        routed = [rows_for(routes, each) for each in publications]  # All at once, so a refusal comes before any write.
    except InputError:  # No insert will check these routes, and a deploy may have lifted the rule that was broken.
        routes = versions.current_routes(database, connection)
        routed = [rows_for(routes, each) for each in publications]
    outcomes: dict[Row, DeliveryOutcome] = {}
    start, seen_stamp = 0, None
    while start < len(publications):
        end = _end_of_chunk(publications, start)
        rows = [row for its_rows in routed[start:end] for row in its_rows]
        if by_alias := aliases.address_if_bound(database, connection, rows):
            aliases.remember_recipients(database, connection, by_alias)
        if routes.changed_repeats:
            outcomes |= deliveries.hold_back_lookalikes(database, connection, rows, routes.changed_repeats, now)
            rows = [row for row in rows if row not in outcomes]
        left_out = deliveries.insert(database, connection, rows, now, routes)
        if len(left_out) == len(rows):
            stamp_before, seen_stamp = seen_stamp, versions.read_stamp(database, connection)
            if seen_stamp != routes.stamp:
                routes = versions.known_routes(database, connection, seen_stamp)
                routed[start:] = [rows_for(routes, each) for each in publications[start:]]
                continue
            # The routes may have been too new: read by another thread, in a transaction that committed only after the
            # insert. A stamp never comes back, so only one that was seen on both sides of the insert has let it pass.
            if seen_stamp != stamp_before and "accepted" in deliveries.foresee(database, connection, rows).values():
                continue
        if left_out:
            outcomes |= deliveries.sort_out(database, connection, left_out, now)
        start = end
    return _delivered(routed, outcomes)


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

    return _delivered(routed, await asyncio.to_thread(sort_out) if left_out else {})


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
