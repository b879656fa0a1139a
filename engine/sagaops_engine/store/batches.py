"""Statements that read or write a whole batch at once. The batch travels as one JSON parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Integer, Table, text

from sagaops_engine.store.database import Database

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


def batch_of(database: Database, table: Table, columns: Sequence[str]) -> str:
    return database.dialect.batch([(name, isinstance(table.c[name].type, Integer)) for name in columns])


class Query:
    """Its rows come back as sequences, in the order of `columns`."""

    def __init__(self, database: Database, sql: str, columns: Sequence[str]) -> None:
        self._dialect = database.dialect
        self.statement = text(self._dialect.fetchable(sql, columns))

    def __call__(self, connection: Connection, rows: Sequence[Any] = (), **parameters: Any) -> Sequence[Any]:
        return self._dialect.fetch(connection, self.statement, {"rows": to_json(rows), **parameters})


class Lookup(Query):
    """For each key in a batch, the table's rows with that key."""

    def __init__(
        self,
        database: Database,
        table: Table,
        by: Sequence[str],
        columns: Sequence[str],
        also: str = "",
        tail: str = "",
    ) -> None:
        condition = " AND ".join([*(f"t.{name} = r.{name}" for name in by), *([also] if also else [])])
        picked = [f"t.{name} AS {name}" for name in columns]
        sql = database.dialect.for_each(batch_of(database, table, by), database.table(table), picked, condition, tail)
        super().__init__(database, sql, columns)


class Update:
    """Each row of the batch is an id and then the `columns`. Null leaves a column that is `kept` as it is."""

    def __init__(self, database: Database, table: Table, columns: Sequence[str], kept: Sequence[str] = ()) -> None:
        changes = (f"{c} = COALESCE(r.{c}, t.{c})" if c in kept else f"{c} = r.{c}" for c in columns)
        self.statement = text(
            f"UPDATE {database.table(table)} AS t SET {', '.join(changes)} "
            f"FROM {batch_of(database, table, ['id', *columns])} WHERE {database.dialect.by_id('t.id', 'r.id')}"
        )

    def __call__(self, connection: Connection, rows: Sequence[Any]) -> None:
        if rows:
            connection.execute(self.statement, {"rows": to_json(rows)})


class Delete:
    def __init__(self, database: Database, table: Table) -> None:
        ids = f"SELECT id FROM {batch_of(database, table, ['id'])}"
        among = f"= ANY(ARRAY({ids}))" if database.dialect.name == "postgresql" else f"IN ({ids})"
        self.statement = text(f"DELETE FROM {database.table(table)} WHERE id {among}")

    def __call__(self, connection: Connection, ids: Sequence[int | None]) -> None:
        if ids:
            connection.execute(self.statement, {"rows": to_json([(each,) for each in ids])})


class Insert:
    """Inserts in order, and passes over a row whose key is taken. The first `key_length` columns are the key."""

    def __init__(
        self, database: Database, table: Table, columns: Sequence[str], key_length: int, computed: Mapping[str, str]
    ) -> None:
        self._database, self._key_length = database, key_length
        name, key = database.table(table), columns[:key_length]
        values = [*(f"r.{column}" for column in columns), *computed.values()]
        sql = (
            f"INSERT INTO {name} ({', '.join([*columns, *computed])}) SELECT {', '.join(values)} "
            f"FROM {batch_of(database, table, columns)} WHERE true ON CONFLICT ({', '.join(key)}) DO NOTHING"
        )
        self._newest: Query | None = None
        if database.dialect.name == "sqlite":
            # RETURNING cannot be gathered into one value. With the write lock held, the newest rows are these.
            newest = f"SELECT id, {', '.join(key)} FROM {name} ORDER BY id DESC LIMIT :count"
            self._newest = Query(database, newest, ["id", *key])
        else:
            sql += f" RETURNING id, {', '.join(key)}"
        self.statement = text(sql)

    def __call__(self, connection: Connection, rows: Sequence[tuple[Any, ...]], now: int | None) -> list[int | None]:
        """The new id of each row, or None where it was passed over."""
        if not rows:
            return []
        result = connection.execute(self.statement, {"rows": to_json(rows), "now": now})
        if self._newest and result.rowcount == len(rows):
            return list(range(result.lastrowid - len(rows) + 1, result.lastrowid + 1))
        inserted = self._newest(connection, count=result.rowcount) if self._newest else result.all()
        if len(inserted) == len(rows):
            return sorted(row[0] for row in inserted)
        ids = {tuple(row[1:]): row[0] for row in inserted}
        return [ids.pop(row[: self._key_length], None) for row in rows]
