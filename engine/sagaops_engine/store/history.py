"""The totals that reports read: occurrences by the minute for a day, and after that by the hour."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from sqlalchemy import Connection, delete, func, select

from sagaops_engine.decisions.occurrences import KINDS
from sagaops_engine.store import schema, tallies
from sagaops_engine.store.database import Database
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import MINUTE, Micros

HOUR: Final = 60 * MINUTE
KEPT_DAYS: Final = 90

_totals = schema.tallies


def hourly(kind: str) -> str:
    return f"hourly_{kind}"


def first_minute(now: Micros) -> Micros:
    """Totals from before this time may have been merged into hours."""
    return (now // HOUR - 24) * HOUR


def first_hour(now: Micros) -> Micros:
    """Totals from before this time may have been deleted."""
    return (now // HOUR - 24 * KEPT_DAYS) * HOUR


def prune(database: Database, now: Micros) -> Iterator[None]:
    """One short transaction for each step of the iterator."""
    with database.autocommit() as connection:
        sagas = connection.execute(select(schema.definitions.c.name).distinct()).scalars().all()
    while True:
        with database.write() as connection:
            if not _merge_oldest_hour(database, connection, list(sagas), first_minute(now)):
                expired = _totals.c.label < tallies.minute_label(first_hour(now))
                in_hours = _totals.c.kind.in_([hourly(kind) for kind in KINDS])
                connection.execute(delete(_totals).where(in_hours, _totals.c.saga.in_(sagas), expired))
                return
        yield


def _merge_oldest_hour(database: Database, connection: Connection, sagas: list[str], before: Micros) -> bool:
    """Returns whether there was one. It adds only what it has deleted itself, so two workers may do this at once."""
    # With the sagas named, each search is a range of the key.
    in_minutes = (_totals.c.kind.in_(KINDS), _totals.c.saga.in_(sagas))
    old = select(func.min(_totals.c.label)).where(*in_minutes, _totals.c.label < tallies.minute_label(before))
    if (oldest := connection.execute(old).scalar()) is None:
        return False
    hour = int(oldest.partition(SEPARATOR)[0]) * MINUTE // HOUR * HOUR
    removal = delete(_totals).where(*in_minutes, _totals.c.label < tallies.minute_label(hour + HOUR))
    merged: tallies.Totals = Counter()
    for kind, saga, label, total in connection.execute(removal.returning(*_totals.c["kind", "saga", "label", "total"])):
        _, *parts = label.split(SEPARATOR)
        merged[hourly(kind), saga, tallies.occurrence_label(tallies.minute_label(hour), parts)] += total
    tallies.add(database, connection, merged, shard=0)
    return True
