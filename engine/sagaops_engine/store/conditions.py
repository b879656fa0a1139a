"""Reads what a worker's transaction must know about the ledger as a whole, in one statement."""

from dataclasses import dataclass

from sqlalchemy import Connection

from sagaops_engine.store import addressing
from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import pauses, workers
from sagaops_engine.store.versions import stamp_sql
from sagaops_engine.values.times import Micros


@dataclass(slots=True)
class Conditions:
    """The state of the whole ledger, as one transaction finds it."""

    now: Micros
    pauses: dict[str, list[tuple[Micros, Micros | None]]]
    is_registered: bool
    routing_stamp: str
    has_unaddressed: bool


def _query(database: Database) -> Query:
    return Query(
        database,
        f"SELECT {database.dialect.now} AS now, "
        f"(SELECT count(*) FROM {database.table(workers)} WHERE id = :worker) AS registered, "
        f"{stamp_sql(database)} AS stamp, {addressing.any_sql(database)} AS unaddressed, "
        "p.saga AS saga, p.since AS since, p.until AS until FROM (SELECT 1) AS one "
        f"LEFT JOIN {database.table(pauses)} AS p ON true",
        ("now", "registered", "stamp", "unaddressed", "saga", "since", "until"),
    )


def read_conditions(database: Database, connection: Connection, worker: str) -> Conditions:
    rows = database.cached(_query)(connection, now=database.given_time(), worker=worker)
    now, registered, stamp, unaddressed, *_ = rows[0]
    conditions = Conditions(now, {}, bool(registered), stamp, bool(unaddressed))
    for *_, saga, since, until in rows:
        if saga is not None:
            conditions.pauses.setdefault(saga, []).append((since, until))
    return conditions
