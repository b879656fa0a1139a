"""The digests of what has been erased. `decisions.erasure` says how they are made.

Where publishers write side by side, an erasure is first announced, as a digest with no time. That refuses nothing, as
the erasure may yet be refused itself. It is a lock: an insert that meets it either commits before the erasure looks at
the instance, or waits and sees how that ended.
"""

from collections.abc import Iterable

from sqlalchemy import Connection

from sagaops_engine.store import versions
from sagaops_engine.store.batches import Lookup, batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import erasures
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.times import Micros


class _ErasureStatements:
    def __init__(self, database: Database) -> None:
        table, batch = database.table(erasures), batch_of(database, erasures, ["digest"])
        self.find = Lookup(database, erasures, ["digest"], ("digest", "erased_at"), "t.erased_at IS NOT NULL")
        new = f"SELECT digest, CAST(:now AS bigint) FROM {batch} WHERE true"
        first_time = "erased_at = COALESCE(t.erased_at, excluded.erased_at)"
        self.add = Statement(
            database,
            f"INSERT INTO {table} AS t (digest, erased_at) {new} ON CONFLICT (digest) DO UPDATE SET {first_time}",
        )
        among = database.dialect.among("digest", f"SELECT digest FROM {batch}")
        self.call_off = Statement(database, f"DELETE FROM {table} WHERE {among} AND erased_at IS NULL")


def is_not_erased_sql(database: Database, digest: str) -> str:
    """A scalar subquery, since a planner could turn NOT EXISTS into a join that reorders a batch."""
    lock = "FOR SHARE" if database.dialect.has_row_locks else ""
    return f"(SELECT e.erased_at FROM {database.table(erasures)} AS e WHERE e.digest = {digest} {lock}) IS NULL"


def find(database: Database, connection: Connection, digests: Iterable[str | None]) -> dict[str | None, Micros]:
    """When each of those that the ledger has was erased."""
    wanted = [(each,) for each in digests if each]
    return dict(database.cached(_ErasureStatements).find(connection, wanted)) if wanted else {}


def announce(database: Database, connection: Connection, digests: Iterable[str]) -> None:
    """It also locks those that are announced already."""
    add(database, connection, digests, None)


def add(database: Database, connection: Connection, digests: Iterable[str], now: Micros | None) -> None:
    if rows := [(each,) for each in sorted(set(digests))]:
        versions.outdate_routes(database, connection)  # Publishers look for digests only once they know of any.
        database.cached(_ErasureStatements).add(connection, {"rows": to_json(rows), "now": now})


def call_off(database: Database, connection: Connection, digests: Iterable[str]) -> None:
    database.cached(_ErasureStatements).call_off(connection, {"rows": to_json([(each,) for each in digests])})
