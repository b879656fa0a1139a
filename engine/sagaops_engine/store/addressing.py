"""Finds the events that came with no instance, and that a worker has yet to address or park."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection

from sagaops_engine.decisions.rows import Row
from sagaops_engine.store.batches import Lookup, Query, Update
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, detail_text, to_row, to_rows
from sagaops_engine.store.schema import IS_UNADDRESSED, ledger
from sagaops_engine.values.times import Micros

BATCH = 200


def any_sql(database: Database) -> str:
    """SQL that counts up to one of them."""
    source = f"{database.table(ledger)} AS t {database.dialect.through(ledger, 'unaddressed')}"
    return f"(SELECT count(*) FROM (SELECT 1 FROM {source} WHERE {IS_UNADDRESSED} ORDER BY saga, id LIMIT 1) AS one)"


class _AddressingStatements:
    def __init__(self, database: Database) -> None:
        dialect = database.dialect
        batch, table = dialect.batch({"name": "text", "signature": "text"}), f"{database.table(ledger)} AS t"
        unaddressed = "t.saga = r.name AND t.correlation_id = '' AND t.settled_at IS NULL AND t.stalls_at IS NULL"

        def oldest(columns: Sequence[str], condition: str, tail: str) -> Query:
            picked = [f"t.{name} AS {name}" for name in columns]
            where = f"{unaddressed} AND {condition}"
            return Query(database, dialect.for_each(batch, table, picked, where, f"ORDER BY t.id {tail}"), columns)

        is_new = f"{dialect.position}(COALESCE(t.passed_over_by, ''), r.signature) = 0"
        # Only the worker that can lock a saga's oldest takes any, or a later event could win a key from an earlier one.
        first = f"SELECT t.id FROM {table} WHERE {unaddressed} AND {is_new} ORDER BY t.id LIMIT 1"
        has_first = f"EXISTS (SELECT 1 FROM {table} WHERE t.id = ({first}) {dialect.skip_locked})"
        may_take = f"{is_new} AND {has_first}" if dialect.has_row_locks else is_new
        self.take = oldest(OPEN_ROW_COLUMNS, may_take, f"LIMIT {BATCH} {dialect.skip_locked}")
        self.any_new, self.any_left = (
            oldest(["saga"], f"t.recorded_at <= :now AND {test}", "LIMIT 1") for test in (is_new, "true")
        )
        self.causes = Lookup(database, ledger, ["id"], OPEN_ROW_COLUMNS)
        self.leave = Update(database, ledger, ("due_at", "stalls_at", "passed_over_by", "detail"))


def take(database: Database, connection: Connection, signatures: Mapping[str, str]) -> list[tuple[Row, Row | None]]:
    """Locks the oldest of each saga that this code has not passed over. Each comes with its cause."""
    statements = database.cached(_AddressingStatements)
    rows = to_rows(statements.take(connection, list(signatures.items())))
    cause_ids = list({(row.cause_id,) for row in rows if row.cause_id})
    causes = {row.id: row for row in map(to_row, statements.causes(connection, cause_ids))} if cause_ids else {}
    return [(row, causes.get(row.cause_id)) for row in rows]


def save_waiting(database: Database, connection: Connection, rows: Sequence[Row]) -> None:
    changes = [(row.id, row.due_at, row.stalls_at, row.passed_over_by, detail_text(row)) for row in rows]
    database.cached(_AddressingStatements).leave(connection, changes)


def sagas_left(
    database: Database, connection: Connection, signatures: Mapping[str, str], now: Micros
) -> tuple[set[str], set[str]]:
    """The sagas that still have some from before `now`: those that this code has yet to look at, and all."""
    statements, batch = database.cached(_AddressingStatements), list(signatures.items())
    new, left = (
        {saga for (saga,) in query(connection, batch, now=now)} for query in (statements.any_new, statements.any_left)
    )
    return new, left


def any_by(database: Database, connection: Connection, sagas: Collection[str], time: Micros) -> bool:
    """Whether one of the sagas has any that were recorded by that time."""
    return bool(database.cached(_AddressingStatements).any_left(connection, [(saga, "") for saga in sagas], now=time))
