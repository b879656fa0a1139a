"""Finds the work that is due."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection

from sagaops_engine.store import addressing
from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import instances, ledger, pauses, workers
from sagaops_engine.store.versions import stamp_sql
from sagaops_engine.values.times import Micros

DueRow: TypeAlias = tuple[Micros, int, str, str, int | None]
"""Due time, row id, saga, correlation id, and the instance's id if it has one."""

_NEVER = 2**62


@dataclass(slots=True)
class Conditions:
    """The state of the whole ledger, as one transaction finds it."""

    now: Micros
    pauses: dict[str, list[tuple[Micros, Micros | None]]]
    is_registered: bool
    routing_stamp: str
    has_unaddressed: bool


class Taker(NamedTuple):
    worker: str
    signatures: Mapping[str, str]
    """For each saga that it runs, what it writes on the rows that it passes over."""
    cascade_id: str | None


class _ClaimStatements:
    def __init__(self, database: Database) -> None:
        dialect, table = database.dialect, database.table
        self.conditions = Query(
            database,
            f"SELECT {dialect.now} AS now, (SELECT count(*) FROM {table(workers)} WHERE id = :worker) AS registered, "
            f"{stamp_sql(database)} AS stamp, {addressing.any_sql(database)} AS unaddressed, "
            f"p.saga AS saga, p.since AS since, p.until AS until FROM (SELECT 1) AS one "
            f"LEFT JOIN {table(pauses)} AS p ON true",
            ("now", "registered", "stamp", "unaddressed", "saga", "since", "until"),
        )
        of_instance = f"FROM {table(instances)} AS i WHERE i.correlation_id = t.correlation_id AND i.saga = t.saga"
        takeable = (
            "t.due_at <= :until "
            f"AND (t.passed_over_by IS NULL OR {dialect.position}(t.passed_over_by, r.signature) = 0) "
            f"AND r.saga NOT IN (SELECT saga FROM {table(pauses)} WHERE until IS NULL)"
        )
        unleased = (
            f"COALESCE((SELECT i.worker {of_instance}), '') "
            f"NOT IN (SELECT id FROM {table(workers)} UNION ALL SELECT :worker)"
        )
        columns = {name: f"t.{name}" for name in ("due_at", "id", "saga", "correlation_id")}
        columns["instance_id"] = f"(SELECT i.id {of_instance})"
        batch = dialect.batch({"saga": "text", "signature": "text"})

        def due(*conditions: str) -> Query:
            picked = [f"{sql} AS {name}" for name, sql in columns.items()]
            tail = "ORDER BY t.due_at, t.id LIMIT :limit"
            sql = dialect.for_each(batch, f"{table(ledger)} AS t", picked, " AND ".join(conditions), tail)
            return Query(database, sql, [*columns])

        anywhere = "t.saga = r.saga"
        # The concatenation keeps the planner from walking the saga's whole backlog instead of the cascade's few rows.
        in_cascade = "t.cascade_id = :cascade_id AND t.saga || '' = r.saga"
        self.due = {
            (False, False): due(anywhere, takeable, unleased),
            (False, True): due(anywhere, takeable),
            (True, False): due(in_cascade, takeable, unleased),
            (True, True): due(in_cascade, takeable),
        }


def read_conditions(database: Database, connection: Connection, worker: str) -> Conditions:
    rows = database.cached(_ClaimStatements).conditions(connection, now=database.given_time(), worker=worker)
    now, registered, stamp, unaddressed, *_ = rows[0]
    conditions = Conditions(now, {}, bool(registered), stamp, bool(unaddressed))
    for *_, saga, since, until in rows:
        if saga is not None:
            conditions.pauses.setdefault(saga, []).append((since, until))
    return conditions


def find_due(
    database: Database, connection: Connection, taker: Taker, until: Micros | None, limit: int, *, leased_too: bool
) -> Sequence[DueRow]:
    """Up to `limit` rows of each saga."""
    query = database.cached(_ClaimStatements).due[taker.cascade_id is not None, leased_too]
    sagas, until = list(taker.signatures.items()), _NEVER if until is None else until
    return query(connection, sagas, until=until, limit=limit, worker=taker.worker, cascade_id=taker.cascade_id)
