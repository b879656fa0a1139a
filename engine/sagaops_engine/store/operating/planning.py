"""Keeps both planners to the index that a query was written for, whatever their statistics say.

Statistics mislead them here. They date from before the incident, or they suggest that the few failed instances are
spread evenly among the million healthy ones that came later.
"""

from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, Table, func, null, select

from sagaops_engine.store.dialects.sqlite import index_hint


def along(query: Select[Any], table: Table, index: str) -> Select[Any]:
    """Names the index for SQLite. PostgreSQL has no way to be told."""
    return query.with_hint(table, index_hint(table, index), "sqlite")


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The column's value, in a form that no planner can look up in an index."""
    return func.coalesce(column, null())


def same_instance(one: FromClause, other: FromClause) -> ColumnElement[bool]:
    """Joins two tables by saga and correlation id."""
    return (one.c.correlation_id == other.c.correlation_id) & (one.c.saga == other.c.saga)


def skip_scan(column: ColumnElement[str], *tests: ColumnElement[bool]) -> Select[Any]:
    """The distinct texts of an indexed column in the records that pass the tests, with one lookup for each."""

    def next_after(text: Any) -> Any:
        return select(column).where(*tests, column > text).order_by(column).limit(1).scalar_subquery()

    hops = select(next_after("").label("found")).cte(recursive=True)
    hops = hops.union_all(select(next_after(hops.c.found)).where(hops.c.found.is_not(None)))
    return select(hops.c.found).where(hops.c.found.is_not(None))
