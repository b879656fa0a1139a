"""Each service's state, its calls that are under way, and the rows that wait for it.

A waiting row has no `due_at`, so no claim reads it. It is found only through the index `ledger_service`.
"""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec
from sqlalchemy import Connection, select, update

from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.services.rows import queue_name
from sagaops_engine.decisions.services.state import CallReport, ServiceCall, ServiceState
from sagaops_engine.store.batches import Lookup, Query, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, to_row
from sagaops_engine.store.schema import instances, ledger, service_calls, services, workers
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros

Queue: TypeAlias = tuple[str, str]
"""A `queue_name` and a saga."""

_CALL = ("row_id", "lease_token", "instance_id", "started_at")
_call_values = attrgetter(*_CALL)
_decode_state = msgspec.json.Decoder(ServiceState).decode
_decode_report = msgspec.json.Decoder(CallReport).decode


class StoredService(NamedTuple):
    state: ServiceState
    calls: list[ServiceCall]
    is_work_waiting: bool
    """In any saga."""
    exists: bool


class WaitingRow(NamedTuple):
    id: int
    instance_id: int
    size: int
    """Of its payload and its instance's context."""


class _ServiceStatements:
    def __init__(self, database: Database) -> None:
        dialect, table = database.dialect, database.table
        states, calls, rows = table(services), table(service_calls), table(ledger)
        self.create = Statement(database, f"INSERT INTO {states} VALUES (:name, '{{}}') ON CONFLICT DO NOTHING")
        locking = f"SELECT name FROM {states} WHERE name = :name"
        self.lock = Query(database, f"{locking} {dialect.for_update}", ["name"])
        self.try_lock = Query(database, f"{locking} {dialect.skip_locked}", ["name"])
        self.write = Statement(database, f"UPDATE {states} SET state = :state WHERE name = :name")

        # Ranges in place of equalities leave the index as the only way to get this order, whatever the statistics.
        in_queues = f"SELECT id FROM {rows} WHERE service >= :name AND service <= :once ORDER BY service, saga, id"
        self.count = Query(database, f"SELECT count(*) AS total FROM ({in_queues}) AS waiting", ["total"])
        holder = f"FROM {table(instances)} AS i WHERE i.id = c.instance_id AND i.lease_token = c.lease_token"
        is_leased = f"(SELECT (SELECT count(*) FROM {table(workers)} AS w WHERE w.id = i.worker) {holder})"
        # One statement, so that an operator's or a worker's look without the lock is consistent too.
        self.read = Query(
            database,
            f"SELECT NULL AS state, NULL AS waiting, {', '.join(_CALL)}, {is_leased} AS leased, report "
            f"FROM {calls} AS c WHERE service = :name UNION ALL "
            f"SELECT (SELECT state FROM {states} WHERE name = :name), ({in_queues} LIMIT 1){', NULL' * 6}",
            ("state", "waiting", *_CALL, "leased", "report"),
        )

        def waiting(direction: str) -> Query:
            its = "i.correlation_id = t.correlation_id AND i.saga = t.saga"
            owner, length = f"FROM {table(instances)} AS i WHERE {its}", dialect.length
            size = f"COALESCE({length}(t.payload), 0) + (SELECT {length}(i.context) {owner})"
            sql = dialect.for_each(
                batch_of(database, ledger, ("service", "saga")),
                f"{rows} AS t",
                ["t.id AS id", f"(SELECT i.id {owner}) AS instance_id", f"{size} AS size"],
                "t.service = r.service AND t.saga >= r.saga AND t.saga <= r.saga",
                f"ORDER BY t.saga {direction}, t.id {direction} LIMIT :limit",
            )
            return Query(database, sql, WaitingRow._fields)

        self.waiting = {False: waiting("ASC"), True: waiting("DESC")}
        self.rows = Lookup(database, ledger, ["id"], OPEN_ROW_COLUMNS)
        self.instance_ids = Lookup(database, instances, ["id"], ["id"])
        new_calls = f"SELECT :name, r.* FROM {batch_of(database, service_calls, _CALL)}"
        self.add_calls = Statement(database, f"INSERT INTO {calls} (service, {', '.join(_CALL)}) {new_calls}")
        # A report that has come since the call was read stays for the next review.
        as_read = dialect.batch(dict.fromkeys(("row_id", "lease_token", "has_report"), "bigint"))
        ended = f"(row_id, lease_token, CASE WHEN report IS NULL THEN 0 ELSE 1 END) IN (SELECT * FROM {as_read})"
        self.delete_calls = Statement(database, f"DELETE FROM {calls} WHERE service = :name AND {ended}")
        # A worker that was taken for dead can still commit, after a review has deleted the record of its call.
        reported = ("service", *_CALL, "report")
        self.report = Statement(
            database,
            f"INSERT INTO {calls} ({', '.join(reported)}) SELECT * FROM {batch_of(database, service_calls, reported)} "
            "WHERE true ON CONFLICT (service, row_id, lease_token) DO UPDATE SET report = excluded.report",
        )


def create(database: Database, name: str) -> None:
    with database.write() as connection:
        database.cached(_ServiceStatements).create.send(connection, {"name": name})


def lock(database: Database, connection: Connection, name: str, *, wait: bool = False) -> bool:
    """Says whether it got the lock. Workers never wait for it, since their other work would wait with them."""
    statements = database.cached(_ServiceStatements)
    return bool((statements.lock if wait else statements.try_lock)(connection, name=name))


def send_for_service(database: Database, connection: Connection, name: str) -> Callable[[], StoredService]:
    """The function waits for the answer."""
    wait = database.cached(_ServiceStatements).read.send(connection, name=name, once=queue_name(name, once=True))

    def parse() -> StoredService:
        rows = wait()
        state, waiting = next(row[:2] for row in rows if row[2] is None)
        calls = [
            ServiceCall(row_id, token, instance_id, started_at, bool(leased), report and _decode_report(report))
            for _, _, row_id, token, instance_id, started_at, leased, report in rows
            if row_id is not None
        ]
        return StoredService(_decode_state(state or "{}"), calls, waiting is not None, state is not None)

    return parse


def read_waiting(
    database: Database, connection: Connection, queues: Sequence[Queue], limit: int, *, newest_first: bool = False
) -> list[WaitingRow]:
    """Up to `limit` rows of each queue, in one order."""
    found = database.cached(_ServiceStatements).waiting[newest_first](connection, queues, limit=limit)
    return sorted((WaitingRow(*row) for row in found), reverse=newest_first)


def count_all_waiting(database: Database, connection: Connection, name: str) -> int:
    found = database.cached(_ServiceStatements).count(connection, name=name, once=queue_name(name, once=True))
    return int(found[0][0])


def existing_instances(database: Database, connection: Connection, ids: Collection[int]) -> set[int]:
    found = database.cached(_ServiceStatements).instance_ids(connection, [(each,) for each in ids]) if ids else ()
    return {instance_id for (instance_id,) in found}


def read_rows(database: Database, connection: Connection, ids: Sequence[int]) -> list[Row]:
    """In the order of `ids`."""
    found = {
        row.id: row
        for row in map(to_row, database.cached(_ServiceStatements).rows(connection, [(each,) for each in ids]))
    }
    return [found[each] for each in ids if each in found]


def write(
    database: Database,
    connection: Connection,
    name: str,
    state: ServiceState,
    ended: Collection[ServiceCall],
    admitted: Collection[ServiceCall] = (),
) -> None:
    """Needs the lock."""
    statements = database.cached(_ServiceStatements)
    statements.write.send(connection, {"name": name, "state": to_json(state)})
    if ended:
        rows = to_json([(call.row_id, call.lease_token, int(call.report is not None)) for call in ended])
        statements.delete_calls.send(connection, {"name": name, "rows": rows})
    if admitted:
        rows = to_json([_call_values(call) for call in admitted])
        statements.add_calls.send(connection, {"name": name, "rows": rows})


def add_reports(database: Database, connection: Connection, ended: Sequence[tuple[str, ServiceCall]]) -> None:
    """Each call comes after its service. It takes no lock that others need, and no round trip."""
    rows = to_json([(service, *_call_values(call), to_json(call.report)) for service, call in ended])
    database.cached(_ServiceStatements).report.send(connection, {"rows": rows})


def release_waiting(connection: Connection, dropped: Collection[tuple[str, str]], now: Micros) -> None:
    """Makes due the rows that wait for a service which their saga no longer uses. Each pair is those two."""
    for service, saga in dropped:
        queues = [queue_name(service, once=once) for once in (False, True)]
        waiting = select(ledger.c.id).where(ledger.c.service.in_(queues), ledger.c.saga == saga)
        connection.execute(update(ledger).where(ledger.c.id.in_(waiting)).values(service=None, due_at=now))
