"""Reads the identities of stored events, in flat memory however large their payloads are."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from sagaops_engine.decisions.identity import Identity, identity_of
from sagaops_engine.store.batches import Lookup, Query, batch_of
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import CHUNK_CHARACTERS
from sagaops_engine.store.records import OPEN_ROW_COLUMNS, to_row
from sagaops_engine.store.schema import ledger


class _IdentityStatements:
    def __init__(self, database: Database) -> None:
        columns = ["t.id AS id", "COALESCE(length(t.payload), 0) AS size"]
        batch, table = batch_of(database, ledger, ["id"]), f"{database.table(ledger)} AS t"
        self.sizes = Query(database, database.dialect.for_each(batch, table, columns, "t.id = r.id"), ("id", "size"))
        self.rows = Lookup(database, ledger, ["id"], OPEN_ROW_COLUMNS)


def read_identities(database: Database, connection: Connection, ids: Sequence[int]) -> dict[int, Identity]:
    statements = database.cached(_IdentityStatements)
    sizes = statements.sizes(connection, [(each,) for each in ids]) if ids else ()
    rows = (row for chunk in _chunks(sizes) for row in map(to_row, statements.rows(connection, chunk)))
    return {row.id or 0: identity_of(row) for row in rows}


def _chunks(sizes: Sequence[tuple[int, int]]) -> Iterator[list[tuple[int]]]:
    chunk: list[tuple[int]] = []
    total = 0
    for row_id, size in sizes:
        chunk.append((row_id,))
        total += size
        if total > CHUNK_CHARACTERS:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
