"""Running totals, kept by the commits that change them, so that counting costs the same on a ledger of any size.

A total is spread over shards. A transaction takes one that no other has, so none ever waits for another's totals.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Final, TypeAlias

from sqlalchemy import Connection

from sagaops_engine.store.batches import batch_of, to_json
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import tallies
from sagaops_engine.store.statement import Statement
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import MINUTE, Micros

SHARDS: Final = 16

MOVES: Final = "moves"
"""Labelled by `move_label`. The instances in a state are the moves into it less the moves out of it."""
FINISHED: Final = "finished"
"""Labelled by the state: how many instances have ever finished in it, pruned ones too."""
PROCESSED: Final = "processed"
FAILURES: Final = "failures"
"""These two are labelled by `minute_label`, and kept for a day. The kinds in `decisions.occurrences` are labelled
by `occurrence_label`, and `history` says how long they are kept."""

Totals: TypeAlias = Counter[tuple[str, str, str]]
"""By kind, saga and label."""


def local_shard(number: int) -> int:
    """One of the shards that are kept for `local` commands.

    Above READ COMMITTED, a command's transaction fails if another has changed its totals since the command began.
    On a shard that its own worker's commits use, a slow command would never get through.
    """
    return SHARDS + number % SHARDS


def move_label(source: str | None, target: str | None, name: str) -> str:
    """A move with no source is a start, and one with no target a pruning."""
    return SEPARATOR.join((source or "", target or "", name))


def minute_label(time: Micros) -> str:
    return f"{time // MINUTE:010}"


def occurrence_label(minute: str, parts: Iterable[str]) -> str:
    """The minute comes first, so that a span of time is a range of the key."""
    return SEPARATOR.join((minute, *(part.replace(SEPARATOR, " ") for part in parts)))


def _statement(database: Database) -> Statement:
    columns = ("kind", "saga", "label", "total")
    shard = database.dialect.free_shard("CAST(:shard AS integer)")
    return Statement(
        database,
        f"INSERT INTO {database.table(tallies)} AS t ({', '.join(columns)}, shard) "
        f"SELECT r.*, {shard} FROM {batch_of(database, tallies, columns)} WHERE true "
        "ON CONFLICT (kind, saga, label, shard) DO UPDATE SET total = t.total + excluded.total",
    )


def add(database: Database, connection: Connection, totals: Totals, shard: int) -> None:
    """Adds to the first free shard, from `shard` up."""
    if rows := [(*key, total) for key, total in sorted(totals.items()) if total]:
        database.cached(_statement).send(connection, {"rows": to_json(rows), "shard": shard})
