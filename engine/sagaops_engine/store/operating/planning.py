"""Keeps both planners to the index that a query was written for, whatever their statistics say.

Statistics mislead them here. They date from before the incident, or they suggest that the few failed instances are
spread evenly among the million healthy ones that came later.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, func, null, select

from sagaops_engine.store.dialects.sqlite import index_hint


def along(query: Select[Any], table: Table, index: str) -> Select[Any]:
    """Names the index for SQLite. PostgreSQL has no way to be told."""
    return query.with_hint(table, index_hint(table, index), "sqlite")


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The column's value, in a form that no planner can look up in an index."""
    return func.coalesce(column, null())


def skip_scan(next_after: Callable[[Any], Any]) -> Select[Any]:
    """The distinct texts in an index, with one lookup for each. `next_after` selects the least above a given one."""
    hops = select(next_after("").label("found")).cte(recursive=True)
    hops = hops.union_all(select(next_after(hops.c.found)).where(hops.c.found.is_not(None)))
    return select(hops.c.found).where(hops.c.found.is_not(None))
