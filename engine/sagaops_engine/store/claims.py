"""Locks the instances that have due rows, and reads them. No claim waits for another.

An instance's lock is its record in `instances`. Until it has one, the lock is its oldest open row. If an older row
commits late, two claims can hold different rows of one new instance. Then the unique key of `instances` lets only one
of them commit, and the other starts again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.store import loading, queues
from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.queues import Queue, Taker
from sagaops_engine.store.records import INSTANCE_COLUMNS, to_instance
from sagaops_engine.store.schema import QUEUE, instances, ledger, workers
from sagaops_engine.values.times import Micros

# For EXPLAIN, fill in the three tables' names and give the parameters. The locks last until the transaction ends.
POSTGRES_CLAIM = """
SELECT wanted.saga, wanted.queue, due.correlation_id, due.instance_id, due.size
-- The queues to serve, in this order: [{{"saga": ..., "queue": ..., "signature": ..., "quota": ...}}, ...]
FROM jsonb_to_recordset(CAST(CAST(:rows AS text) AS jsonb))
    AS wanted (saga text, queue text, signature text, quota bigint)
CROSS JOIN LATERAL (
    SELECT t.correlation_id, i.id AS instance_id, COALESCE(octet_length(t.payload), 0) + COALESCE(i.size, 0) AS size
    FROM {ledger} AS t
    -- OFFSET 0 keeps this a lookup by key for each row, whatever the statistics say.
    LEFT JOIN LATERAL (
        SELECT id, worker, octet_length(context) AS size FROM {instances}
        WHERE correlation_id = t.correlation_id AND saga = t.saga OFFSET 0
    ) AS i ON true
    -- These three lines and the ORDER BY spell out the index sagaops_ledger_queue.
    WHERE t.saga = wanted.saga
        AND (t.name || COALESCE('\x1f' || substr(t.passed_over_by, 1, 400), '')) = wanted.queue
        AND t.due_at <= :now
        AND t.correlation_id <> ''
        AND (t.passed_over_by IS NULL OR strpos(t.passed_over_by, wanted.signature) = 0)
        -- The lock is part of the filter, so rows that another claim has do not count towards the limits.
        AND CASE
            WHEN i.id IS NULL THEN EXISTS (
                SELECT FROM {ledger} WHERE id = (
                    -- The instance's oldest open row. With = the planner might walk the primary key instead.
                    SELECT id FROM {ledger}
                    WHERE (correlation_id, saga) >= (t.correlation_id, t.saga) AND settled_at IS NULL
                    ORDER BY correlation_id, saga, shelf, id LIMIT 1
                ) FOR NO KEY UPDATE SKIP LOCKED
            )
            -- A lease lasts as long as its worker's record.
            WHEN i.worker = :worker THEN false
            WHEN i.worker IS NOT NULL AND EXISTS (SELECT FROM {workers} WHERE id = i.worker OFFSET 0) THEN false
            ELSE EXISTS (SELECT FROM {instances} WHERE id = i.id FOR NO KEY UPDATE SKIP LOCKED)
        END
    ORDER BY t.due_at, t.id
    LIMIT wanted.quota
) AS due
-- Rows are fetched one by one, so nothing beyond this limit is read or locked.
LIMIT :limit
"""


class Quota(NamedTuple):
    """How many rows of a queue a claim may take."""

    queue: Queue
    rows: int


Found: TypeAlias = tuple[str, str, str, int | None, int]
"""For a due row: its saga, its queue's key, its correlation id, the instance's id if it has one, and their size."""

_FOUND = ("saga", "queue", "correlation_id", "instance_id", "size")


class _ClaimStatements:
    def __init__(self, database: Database) -> None:
        dialect, table = database.dialect, database.table
        its = "correlation_id = t.correlation_id AND saga = t.saga"

        size = (
            f"COALESCE(length(payload), 0) + COALESCE((SELECT length(context) FROM {table(instances)} WHERE {its}), 0)"
        )

        def unleased(index: str, condition: str) -> Query:
            return Query(
                database,
                f"SELECT saga, {QUEUE} AS queue, correlation_id, (SELECT id FROM {table(instances)} WHERE {its}) "
                f"AS instance_id, {size} AS size FROM {table(ledger)} AS t {dialect.through(ledger, index)} "
                f"WHERE {condition} AND correlation_id <> '' AND {queues.is_unleased(database)} "
                "ORDER BY due_at, id LIMIT :limit",
                _FOUND,
            )

        self.in_cascade = unleased("cascade", f"{queues.in_cascade(database)} AND due_at <= :now")
        keys = dialect.batch({"saga": "text", "correlation_id": "text"})
        is_alive = f"(SELECT count(*) FROM {table(workers)} WHERE id = t.worker)"
        self.stored = Query(
            database,
            dialect.for_each(
                keys,
                f"{table(instances)} AS t",
                [
                    *(f"t.{name} AS {name}" for name in INSTANCE_COLUMNS),
                    f"CASE WHEN t.worker IS NULL THEN 0 ELSE {is_alive} END AS is_leased",
                ],
                "t.correlation_id = r.correlation_id AND t.saga = r.saga",
            ),
            (*INSTANCE_COLUMNS, "is_leased"),
        )
        if not dialect.has_row_locks:
            is_in_queue = f"saga = :saga AND {QUEUE} = :queue AND due_at <= :now"
            may_run = queues.is_not_passed_over(database, ":signature")
            self.in_queue = unleased("queue", f"{is_in_queue} AND {may_run}")
            return
        names = {"ledger": table(ledger), "instances": table(instances), "workers": table(workers)}
        self.claim = Query(database, POSTGRES_CLAIM.format(**names), _FOUND)
        oldest = (  # It must lock the same row as POSTGRES_CLAIM does.
            f"SELECT id FROM {table(ledger)} WHERE (correlation_id, saga) >= (t.correlation_id, t.saga) "
            "AND settled_at IS NULL ORDER BY correlation_id, saga, shelf, id LIMIT 1"
        )
        found = dialect.batch(dict(zip(_FOUND, ("text", "text", "text", "bigint", "bigint"), strict=True)))
        self.lock = Query(
            database,
            f"SELECT * FROM (SELECT * FROM {found}) AS t WHERE CASE WHEN t.instance_id IS NULL "
            f"THEN EXISTS (SELECT FROM {table(ledger)} WHERE id = ({oldest}) {dialect.skip_locked}) "
            f"ELSE EXISTS (SELECT FROM {table(instances)} WHERE id = t.instance_id {dialect.skip_locked}) END",
            _FOUND,
        )


def lock_in_queues(
    database: Database, connection: Connection, taker: Taker, quotas: Sequence[Quota], now: Micros, limit: int
) -> Sequence[Found]:
    """Serves the queues in order, each oldest first, until it has `limit` rows. Their instances are then locked."""
    statements = database.cached(_ClaimStatements)
    wanted: list[dict[str, Any]] = [
        {"saga": saga, "queue": key, "signature": taker.signatures[saga], "quota": rows} for (saga, key), rows in quotas
    ]
    if database.dialect.has_row_locks:
        return statements.claim(connection, wanted, now=now, limit=limit, worker=taker.worker) if wanted else ()
    found: list[Found] = []
    for each in wanted:  # The transaction has the only lock that there is, and a statement costs no round trip.
        if room := min(each["quota"], limit - len(found)):
            found += statements.in_queue(connection, **each, now=now, limit=room, worker=taker.worker)
    return found


def lock_in_cascade(
    database: Database, connection: Connection, taker: Taker, now: Micros, limit: int
) -> Sequence[Found]:
    """As `lock_in_queues`, for the oldest due rows of the taker's cascade."""
    statements, sagas = database.cached(_ClaimStatements), list(taker.signatures.items())
    found = statements.in_cascade(
        connection, sagas, now=now, limit=limit, worker=taker.worker, cascade_id=taker.cascade_id
    )
    return statements.lock(connection, found) if found and database.dialect.has_row_locks else found


def load_locked(
    database: Database, connection: Connection, found: Sequence[Found], new: Callable[[InstanceKey], Instance]
) -> list[Instance]:
    """Reads the instances with their open rows. `new` makes one that is not stored yet.

    The statement that locked them saw the ledger as it was when that statement began. Another claim may have created
    or leased one and committed since then. This reading comes after the locks, so it shows that, and leaves it out.
    """
    ids = {(saga, correlation_id): instance_id for saga, _, correlation_id, instance_id, _ in found}
    if not ids:
        return []
    may_be_stored = [key for key, each in ids.items() if each is not None or database.dialect.has_row_locks]
    wait_for_stored = database.cached(_ClaimStatements).stored.send(connection, may_be_stored)
    open_rows = loading.read_open_rows(database, connection, list(ids))
    loaded, stored = {}, set()
    for *values, is_leased in wait_for_stored():
        instance = to_instance(values)
        stored.add(key := (instance.saga, instance.correlation_id))
        if instance.id == ids[key] and not is_leased:
            loaded[key] = instance
    loaded |= {key: new(key) for key in ids if key not in stored}
    for row in open_rows:
        if owner := loaded.get((row.saga, row.correlation_id)):
            owner.attach(row)
    return [loaded[key] for key in ids if key in loaded]
