"""Keeps both planners to the index that a query was written for, whatever their statistics say.

Statistics mislead them here. They date from before the incident, or they suggest that the few failed instances are
spread evenly among the million healthy ones that came later.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, any_, func, null, select, text

from sagaops_engine.store.database import Database
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.sqlite import index_hint

_LAST_RESORTS = ("seqscan", "bitmapscan", "sort")
_DISCOURAGE = text("SELECT " + ", ".join(f"set_config('enable_{name}', 'off', true)" for name in _LAST_RESORTS))


def keep_to_indexes(snapshot: Snapshot) -> None:
    """Call it first in a transaction."""
    if snapshot.is_sqlite:
        snapshot.database.built(_pass_hints_on)
    else:
        snapshot.all(_DISCOURAGE)


def _pass_hints_on(database: Database) -> None:
    """SQLAlchemy drops a table's hint on SQLite. The dialect is that of the ledger's own engine."""
    dialect = database.engine.dialect
    passing = {"get_from_hint_text": lambda _self, _table, hint: hint}
    dialect.statement_compiler = type("HintingCompiler", (dialect.statement_compiler,), passing)


def along(query: Select[Any], table: Table, index: str) -> Select[Any]:
    """Names the index for SQLite. PostgreSQL has no way to be told."""
    return query.with_hint(table, index_hint(table, index), "sqlite")


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The column's value, in a form that no planner can look up in an index."""
    return func.coalesce(column, null())


def is_among(snapshot: Snapshot, column: ColumnElement[int], ids: Select[Any]) -> ColumnElement[bool]:
    """Looks each id up. Given IN, PostgreSQL would rather hash the whole table."""
    return column.in_(ids) if snapshot.is_sqlite else column == any_(func.array(ids.scalar_subquery()))


def hopping(next_after: Callable[[Any], Any]) -> Select[Any]:
    """The distinct texts in an index, with one lookup for each. `next_after` selects the least above a given one."""
    hops = select(next_after("").label("found")).cte(recursive=True)
    hops = hops.union_all(select(next_after(hops.c.found)).where(hops.c.found.is_not(None)))
    return select(hops.c.found).where(hops.c.found.is_not(None))
