"""Copies a ledger into an empty one, on either database.

One snapshot is read, and one transaction creates the tables and fills them. So a copy that fails leaves no ledger.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from sqlalchemy import Connection, Table, func, select

from sagaops_engine.errors import InputError, LedgerError
from sagaops_engine.store import schema
from sagaops_engine.store.database import Database

OnProgress: TypeAlias = Callable[[str, int, int], object]
"""Is given the table that is being copied, the records done so far and the total."""

_REPORT_EVERY = 2000
_LONGEST_COUNT_SECONDS = 3600
_REPLACED = (schema.definitions, schema.routing, schema.secret_words)
"""`migrate` fills these, and the ledger is still empty."""


def tables() -> list[Table]:
    """All but `workers`. A lease with no worker is a dead worker's, so its work is taken up as after a crash."""
    return [table for table in schema.metadata.sorted_tables if table is not schema.workers]


def short_name(table: Table) -> str:
    return table.name.removeprefix(schema.PREFIX)


def rehearse(source: Database, target: Database) -> dict[str, int]:
    """The records in each table. It raises what `copy` would for a target that is not empty, and writes nothing."""
    _check_target(source, target)
    with source.read(_LONGEST_COUNT_SECONDS) as reader:
        return _count(source, reader)


def copy(
    source: Database, target: Database, on_progress: OnProgress, before_commit: Callable[[Connection], object]
) -> dict[str, int]:
    """Returns the records in each table, which it has counted on both sides."""
    _check_target(source, target)
    with source.read(_LONGEST_COUNT_SECONDS) as reader:
        counts = _count(source, reader)
        progress = _CopiedRecords(sum(counts.values()), on_progress)
        with target.creating() as writer:
            _require_empty(target, writer)
            for table in _REPLACED:
                writer.exec_driver_sql(f"DELETE FROM {target.table(table)}")
            for table in tables():
                with source.dialect.streaming(reader, table) as records:
                    target.dialect.load(writer, table, progress.counting(table, records))
                if table.autoincrement_column is not None:
                    target.dialect.set_last_id(writer, table, _last_id(source, reader, table))
            if (copied := _count(target, writer)) != counts:
                differing = ", ".join(name for name in counts if copied[name] != counts[name])
                raise LedgerError(f"The copy's counts differ in {differing}, so it was not kept.")
            before_commit(writer)
    return counts


class _CopiedRecords:
    def __init__(self, total: int, on_progress: OnProgress) -> None:
        self._done, self._total, self._on_progress = 0, total, on_progress

    def counting(self, table: Table, records: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        for record in records:
            yield record
            self._done += 1
            if self._done % _REPORT_EVERY == 0:
                self._on_progress(short_name(table), self._done, self._total)
        self._on_progress(short_name(table), self._done, self._total)


def _count(database: Database, connection: Connection) -> dict[str, int]:
    database.dialect.allow_long_statements(connection)
    counting = "SELECT count(*) FROM {}".format
    return {
        short_name(table): connection.exec_driver_sql(counting(database.table(table))).scalar_one()
        for table in tables()
    }


def _last_id(database: Database, connection: Connection, table: Table) -> int:
    """The highest that was ever given out. Its record may have been deleted, while others still refer to it."""
    highest: int | None = connection.execute(select(func.max(table.c.id))).scalar()
    return max(highest or 0, database.dialect.last_id(connection, table))


def _check_target(source: Database, target: Database) -> None:
    """It takes no lock, in case the target is a ledger in use."""
    _require_two(source, target)
    if target.revision() is not None:
        with target.read() as connection:
            _require_empty(target, connection)


def _require_two(source: Database, target: Database) -> None:
    if str(source.address) == str(target.address):
        raise InputError(f"{target.address} is the ledger itself. Name another place for the copy.")


def _require_empty(database: Database, connection: Connection) -> None:
    for table in schema.metadata.sorted_tables:
        any_record = f"SELECT 1 FROM {database.table(table)} LIMIT 1"
        if table not in _REPLACED and connection.exec_driver_sql(any_record).all():
            raise InputError(
                f"The ledger at {database.address} is not empty: it has records in {table.name}. Nothing was changed. "
                "Copy to a new file, database or schema, which no worker uses."
            )
