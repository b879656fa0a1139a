"""Finds the queues that have work, and when the next row is due. Nothing here takes a lock.

A *queue* is the scheduled rows of one saga that have the same name and were passed over by the same code. It has no
record of its own: it is a stretch of the index `ledger_queue`. So a claim can serve one queue, or leave it out,
without reading any row of another.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.store.batches import Query
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import QUEUE, instances, ledger, pauses, workers
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import Micros


class Queue(NamedTuple):
    """The due rows of one saga that have the same name, and that the same code has passed over."""

    saga: str
    key: str

    @property
    def name(self) -> str:
        """That of its rows."""
        return self.key.partition(SEPARATOR)[0]


class Taker(NamedTuple):
    """A worker, as the queries that find its work need to know it."""

    worker: str
    signatures: Mapping[str, str]
    """For each saga that it runs, what it writes on the rows that it passes over."""
    cascade_id: str | None
    """Limits it to the rows that follow from one `dispatch`."""


def is_unleased(database: Database) -> str:
    """SQL that is true if neither `:worker` nor any live worker has the instance of the row `t`."""
    is_alive = f"SELECT count(*) FROM {database.table(workers)} AS w WHERE w.id = i.worker"
    is_held = f"CASE WHEN i.worker IS NULL THEN 0 WHEN i.worker = :worker THEN 1 ELSE ({is_alive}) END"
    its = "i.correlation_id = t.correlation_id AND i.saga = t.saga"
    return f"COALESCE((SELECT {is_held} FROM {database.table(instances)} AS i WHERE {its}), 0) = 0"


def is_not_passed_over(database: Database, signature: str) -> str:
    return f"(t.passed_over_by IS NULL OR {database.dialect.position}(t.passed_over_by, {signature}) = 0)"


def in_cascade(database: Database) -> str:
    """SQL that is true if the row `t` is in the taker's cascade, and the taker may run it."""
    may_run = f"SELECT count(*) FROM ({_running_sagas(database)}) AS r WHERE r.saga = t.saga"
    return f"t.cascade_id = :cascade_id AND ({may_run} AND {is_not_passed_over(database, 'r.signature')}) > 0"


def _running_sagas(database: Database) -> str:
    batch = database.dialect.batch({"saga": "text", "signature": "text"})
    paused = f"SELECT saga FROM {database.table(pauses)} WHERE until IS NULL"
    return f"SELECT r.saga AS saga, r.signature AS signature FROM {batch} WHERE r.saga NOT IN ({paused})"


def _along_index(database: Database) -> str:
    source = f"{database.table(ledger)} AS t {database.dialect.through(ledger, 'queue')}"
    return f"FROM {source} WHERE t.saga = r.saga AND t.due_at IS NOT NULL"


def with_queues(database: Database, sagas: str) -> str:
    """A WITH clause that lists `queues`. `sagas` is a query for names, each with a signature or null.

    It jumps from each queue to the next, with one look into the index for each. A saga's last `queue` is null.
    """

    def key_after(key: str) -> str:
        return f"(SELECT {QUEUE} {_along_index(database)} AND {QUEUE} > {key} ORDER BY {QUEUE} LIMIT 1)"

    before_all = "''"
    return (
        "WITH RECURSIVE queues (saga, signature, queue) AS ("
        f"SELECT saga, signature, {key_after(before_all)} FROM ({sagas}) AS r UNION ALL "
        f"SELECT saga, signature, {key_after('r.queue')} FROM queues AS r WHERE r.queue IS NOT NULL)"
    )


class _QueueStatements:
    def __init__(self, database: Database) -> None:
        dialect, rows = database.dialect, f"{database.table(ledger)} AS t"

        def first_due(condition: str, sagas: str) -> Query:
            first = f"SELECT due_at {_along_index(database)} AND {QUEUE} = r.queue AND {condition}"
            return Query(
                database,
                f"{with_queues(database, sagas)} SELECT saga, queue, ({first} ORDER BY due_at, id LIMIT 1) AS due_at "
                "FROM queues AS r "
                f"WHERE r.queue IS NOT NULL AND COALESCE({dialect.position}(r.queue, r.signature), 0) = 0",
                ("saga", "queue", "due_at"),
            )

        def first_due_in_cascade(condition: str) -> Query:
            source = f"{rows} {dialect.through(ledger, 'cascade')}"
            where = f"{in_cascade(database)} AND t.due_at IS NOT NULL AND {condition}"
            first = f"SELECT saga, name, due_at FROM {source} WHERE {where} ORDER BY t.due_at, t.id LIMIT 1"
            return Query(database, first, ("saga", "name", "due_at"))

        may_run, unleased = is_not_passed_over(database, "r.signature"), is_unleased(database)
        named = f"SELECT r.saga AS saga, CAST(NULL AS text) AS signature FROM {dialect.batch({'saga': 'text'})}"
        self.first_due_for_anyone = first_due("true", named)
        self.first_due = {
            (False, True): first_due(may_run, _running_sagas(database)),
            (False, False): first_due(f"{may_run} AND {unleased}", _running_sagas(database)),
            (True, True): first_due_in_cascade("true"),
            (True, False): first_due_in_cascade(unleased),
        }


def send_for_queues(
    database: Database, connection: Connection, taker: Taker, *, leased_too: bool
) -> Callable[[], dict[Queue, Micros]]:
    """Asks for the taker's queues, each with the time at which its first row is due. The function waits for them.

    Of a cascade, only the first is given. Without `leased_too`, the rows of leased instances do not count.
    """
    query = database.cached(_QueueStatements).first_due[taker.cascade_id is not None, leased_too]
    batch: Sequence[object] = list(taker.signatures.items())
    wait = query.send(connection, batch, worker=taker.worker, cascade_id=taker.cascade_id)
    return lambda: {Queue(saga, key): due_at for saga, key, due_at in wait() if due_at is not None}


def due_queues(database: Database, connection: Connection, sagas: Sequence[str], now: Micros) -> list[Queue]:
    """Those of the sagas' queues that have a due row, whoever may run it. No index has a saga's due rows as a whole."""
    query = database.cached(_QueueStatements).first_due_for_anyone
    found = query(connection, [(saga,) for saga in sagas]) if sagas else ()
    return [Queue(saga, key) for saga, key, due_at in found if due_at is not None and due_at <= now]
