"""Statements that read or write a whole batch at once. The batch travels as one JSON parameter."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec
from sqlalchemy import Connection, Integer, Table

from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import PRIMARY, index_columns
from sagaops_engine.store.statement import Answer, Statement

Columns: TypeAlias = Mapping[str, Sequence[Any]]
"""A batch by its columns' names. A statement takes those that it writes."""

_LARGE_BATCH = 32
_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


def _sql_type(table: Table, column: str) -> str:
    return "bigint" if column in table.c and isinstance(table.c[column].type, Integer) else "text"


def batch_of(database: Database, table: Table, columns: Sequence[str]) -> str:
    return database.dialect.batch({name: _sql_type(table, name) for name in columns})


class Query:
    """A SELECT that may read a batch. Its rows come back as sequences, in the order of `columns`.

    `by_index_order` is for one whose ORDER BY spells out the index to use, where a planner might take another and sort.
    """

    def __init__(self, database: Database, sql: str, columns: Sequence[str], by_index_order: bool = False) -> None:
        self._dialect, self._by_index_order = database.dialect, by_index_order
        self.statement = Statement(database, self._dialect.fetchable(sql, columns), has_rows=True)

    def __call__(self, connection: Connection, rows: Sequence[Any] = (), **parameters: Any) -> Sequence[Any]:
        return self.send(connection, rows, **parameters)()

    def send(self, connection: Connection, rows: Sequence[Any] = (), **parameters: Any) -> Callable[[], Sequence[Any]]:
        """Lets it share a round trip with the statements that follow. The returned function waits for its rows."""
        answers: list[Sequence[Any]] = []
        with self._dialect.without_sorting(connection) if self._by_index_order else nullcontext():
            self.statement.send(connection, {"rows": to_json(rows), **parameters}, answers.append)

        def wait() -> Sequence[Any]:
            if not answers:
                self._dialect.flush(connection)
            return self._dialect.fetched(answers[0])

        return wait


class Lookup(Query):
    """For each key in a batch, the table's rows with that key. Name an `index` if several begin with the key.

    With an `index`, a `tail` that limits the rows takes them in its order.
    """

    def __init__(
        self,
        database: Database,
        table: Table,
        by: Sequence[str],
        columns: Sequence[str],
        also: str = "",
        tail: str = "",
        index: str = "",
    ) -> None:
        dialect = database.dialect
        condition = " AND ".join([*(f"t.{name} = r.{name}" for name in by), *([also] if also else [])])
        picked = [f"t.{name} AS {name}" for name in columns]
        hint = dialect.through(table, index) if index and not tail else ""
        # Where there is no hint, the order leads to the index.
        order = [f"t.{name}" for name in index_columns(table, index) if name not in by] if index else []
        if order and not hint:
            tail = f"ORDER BY {', '.join(order)} {tail}"
        sql = dialect.for_each(
            batch_of(database, table, by), f"{database.table(table)} AS t {hint}", picked, condition, tail
        )
        super().__init__(database, sql, columns, by_index_order=bool(order))


class _Write:
    """A statement that writes a batch of rows.

    In a large batch, a column whose value is the same in every row is bound once. Most are, and the database spends
    more time on taking values out of the JSON than on writing them.
    """

    def __init__(self, database: Database, table: Table, columns: Sequence[str]) -> None:
        self._database, self._table, self._columns = database, table, tuple(columns)
        self._statement = lru_cache(maxsize=64)(self._build)

    def _sql(self, values: Mapping[str, str], varying: tuple[str, ...]) -> str:
        raise NotImplementedError

    def _rows(self, varying: Columns) -> object:
        return list(zip(*varying.values(), strict=True))

    def _build(self, varying: tuple[str, ...]) -> Statement:
        values = {
            name: f"r.{name}" if name in varying else f"CAST(:{name} AS {_sql_type(self._table, name)})"
            for name in self._columns
        }
        sql = self._sql(values, varying)
        return Statement(self._database, sql, has_rows=" RETURNING " in sql)

    def _bind(self, rows: Sequence[tuple[Any, ...]], **parameters: Any) -> tuple[Statement, dict[str, Any]]:
        if len(rows) < _LARGE_BATCH:
            return self._statement(self._columns), {"rows": to_json(rows), **parameters}
        return self._bind_columns(self._as_columns(rows), **parameters)

    def _as_columns(self, rows: Sequence[tuple[Any, ...]]) -> Columns:
        return dict(zip(self._columns, zip(*rows, strict=True), strict=True))

    def _bind_columns(self, columns: Columns, **parameters: Any) -> tuple[Statement, dict[str, Any]]:
        first, *others = self._columns
        varying, size = {first: columns[first]}, len(columns[first])
        for name in others:
            values = columns[name]
            if size >= _LARGE_BATCH and values[0] == values[-1] and values.count(values[0]) == size:
                parameters[name] = values[0]
            else:
                varying[name] = values
        return self._statement(tuple(varying)), {"rows": to_json(self._rows(varying)), **parameters}


class Update(_Write):
    """Updates rows by id. Each is an id and then the `columns`. Null leaves a column that is `kept` as it is."""

    def __init__(self, database: Database, table: Table, columns: Sequence[str], kept: Sequence[str] = ()) -> None:
        super().__init__(database, table, ("id", *columns))
        self._kept = kept

    def _sql(self, values: Mapping[str, str], varying: tuple[str, ...]) -> str:
        table, dialect = self._database.table(self._table), self._database.dialect
        if len(varying) == 2:
            values = {**values, varying[1]: f"CAST({dialect.keyed_value} AS {_sql_type(self._table, varying[1])})"}
        changes = ", ".join(
            f"{name} = COALESCE({values[name]}, t.{name})" if name in self._kept else f"{name} = {values[name]}"
            for name in self._columns[1:]
        )
        update = f"UPDATE {table} AS t {dialect.through(self._table, PRIMARY)} SET {changes}"
        # In most of a backlog the rows differ in one column or in none, and there are quicker ways for those.
        if len(varying) == 2:
            return dialect.for_keyed_ids(update)
        if len(varying) == 1:
            return f"{update} WHERE {dialect.among('t.id', dialect.listed_ids)}"
        return f"{update} FROM {batch_of(self._database, self._table, varying)} WHERE {dialect.by_id('t.id', 'r.id')}"

    def _rows(self, varying: Columns) -> object:
        if len(varying) == 2:
            return dict(zip(*varying.values(), strict=True))
        return varying["id"] if len(varying) == 1 else super()._rows(varying)

    def __call__(self, connection: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
        if rows:
            self.by_columns(connection, self._as_columns(rows))

    def by_columns(self, connection: Connection, columns: Columns) -> None:
        statement, parameters = self._bind_columns(columns)
        statement.send(connection, parameters)


class Delete:
    """Deletes rows by id."""

    def __init__(self, database: Database, table: Table) -> None:
        among = database.dialect.among("id", database.dialect.listed_ids)
        self.statement = Statement(database, f"DELETE FROM {database.table(table)} WHERE {among}")

    def __call__(self, connection: Connection, ids: Sequence[int | None]) -> None:
        if ids:
            self.statement.send(connection, {"rows": to_json(ids)})


class InsertNew(_Write):
    """Inserts in order. A row that a unique index refuses is an error.

    Neither database promises to keep the batch's order, but both do, as the query has no join and nothing to sort.
    """

    def _sql(self, values: Mapping[str, str], varying: tuple[str, ...]) -> str:
        sql = _insert_sql(self._database, self._table, values, varying)
        return f"{sql} RETURNING id" if self._database.dialect.returns_inserted_rows else sql

    def send(self, connection: Connection, columns: Columns, on_ids: Callable[[Sequence[int]], object]) -> None:
        """It does not wait. See `Statement.send`."""
        statement, parameters = self._bind_columns(columns)
        if self._database.dialect.returns_inserted_rows:
            statement.send(connection, parameters, lambda inserted: on_ids(_returned_ids(inserted)))
        else:
            on_ids(_last_ids(statement(connection, parameters)))


class Insert(_Write):
    """As `InsertNew`, but it passes over a row that a unique index refuses. Its first `key_length` columns identify it.

    `computed` columns are SQL, in which `{name}` stands for a column of the batch. `only_if` is such SQL too.
    A column that the table lacks is only for that SQL.
    """

    def __init__(
        self,
        database: Database,
        table: Table,
        columns: Sequence[str],
        key_length: int,
        computed: Mapping[str, str],
        only_if: str = "true",
    ) -> None:
        super().__init__(database, table, columns)
        self._key, self._computed, self._only_if = columns[:key_length], computed, only_if
        self._newest: Query | None = None
        if not database.dialect.returns_inserted_rows:
            # With the write lock held, the newest rows are the ones that were just inserted.
            source = f"{database.table(table)} {database.dialect.through(table, PRIMARY)}"
            newest = f"SELECT id, {', '.join(self._key)} FROM {source} ORDER BY id DESC LIMIT :count"
            self._newest = Query(database, newest, ["id", *self._key])

    def _sql(self, values: Mapping[str, str], varying: tuple[str, ...]) -> str:
        everything = {**values, **{name: sql.format_map(values) for name, sql in self._computed.items()}}
        everything = {name: sql for name, sql in everything.items() if name in self._table.c}
        sql = _insert_sql(self._database, self._table, everything, varying)
        sql += f" WHERE {self._only_if.format_map(values)} ON CONFLICT DO NOTHING"
        # The keys tell which rows were passed over.
        return sql if self._newest else f"{sql} RETURNING id, {', '.join(self._key)}, {self._database.dialect.waking}"

    def __call__(
        self,
        connection: Connection,
        rows: Sequence[tuple[Any, ...]],
        now: int | None,
        wake: bool = False,
        **parameters: Any,
    ) -> list[int | None]:
        """The new id of each row, or None where it was passed over. With `wake`, a new row wakes the workers."""
        if not rows:
            return []
        statement, parameters = self._bind(rows, now=now, wake=wake, **parameters)
        result = statement(connection, parameters)
        if self._newest and result.rowcount == len(rows):
            return [*_last_ids(result)]
        return self._ids(rows, self._newest(connection, count=result.rowcount) if self._newest else result.rows)

    def send(
        self,
        connection: Connection,
        rows: Sequence[tuple[Any, ...]],
        now: int | None,
        on_ids: Callable[[list[int | None]], object],
        wake: bool = False,
        **parameters: Any,
    ) -> None:
        """As a call, but it does not wait. See `Statement.send`."""
        if self._newest or not rows:
            on_ids(self(connection, rows, now, wake, **parameters))
        else:
            statement, parameters = self._bind(rows, now=now, wake=wake, **parameters)
            statement.send(connection, parameters, lambda inserted: on_ids(self._ids(rows, inserted)))

    def _ids(self, rows: Sequence[tuple[Any, ...]], inserted: Sequence[Any]) -> list[int | None]:
        if len(inserted) == len(rows):
            return [*_returned_ids(inserted)]
        ids = {tuple(row[1 : 1 + len(self._key)]): row[0] for row in inserted}
        return [ids.pop(row[: len(self._key)], None) for row in rows]


def _insert_sql(database: Database, table: Table, values: Mapping[str, str], varying: tuple[str, ...]) -> str:
    batch = batch_of(database, table, varying)
    return f"INSERT INTO {database.table(table)} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {batch}"


def _returned_ids(inserted: Sequence[Any]) -> Sequence[int]:
    return sorted([row[0] for row in inserted])


def _last_ids(answer: Answer) -> Sequence[int]:
    return range(answer.lastrowid - answer.rowcount + 1, answer.lastrowid + 1)
