"""The digests of what has been erased. `decisions.erasure` says how they are made."""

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
        self.find = Lookup(database, erasures, ["digest"], ("digest", "erased_at"))
        new = f"SELECT digest, CAST(:now AS bigint) FROM {batch} WHERE true"
        self.add = Statement(database, f"INSERT INTO {table} (digest, erased_at) {new} ON CONFLICT DO NOTHING")
        among = database.dialect.among("digest", f"SELECT digest FROM {batch}")
        self.remove = Statement(database, f"DELETE FROM {table} WHERE {among}")


def is_not_erased_sql(database: Database, digest: str) -> str:
    """A scalar subquery, since a planner could turn NOT EXISTS into a join that reorders a batch."""
    return f"(SELECT e.erased_at FROM {database.table(erasures)} AS e WHERE e.digest = {digest}) IS NULL"


def find(database: Database, connection: Connection, digests: Iterable[str | None]) -> dict[str | None, Micros]:
    """When each of those that the ledger has was erased."""
    wanted = [(each,) for each in digests if each]
    return dict(database.cached(_ErasureStatements).find(connection, wanted)) if wanted else {}


def add(database: Database, connection: Connection, digests: Iterable[str], now: Micros) -> None:
    if rows := [(each,) for each in sorted(digests)]:
        versions.outdate_routes(database, connection)  # Publishers look for digests only once they know of any.
        database.cached(_ErasureStatements).add(connection, {"rows": to_json(rows), "now": now})


def remove(database: Database, connection: Connection, digests: Iterable[str]) -> None:
    database.cached(_ErasureStatements).remove(connection, {"rows": to_json([(each,) for each in digests])})
