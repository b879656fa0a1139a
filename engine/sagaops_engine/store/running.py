"""The tries that each worker has under way. Its heartbeat writes them, so that no step costs a write."""

from collections.abc import Sequence

from msgspec import Struct, json
from sqlalchemy import Connection, update

from sagaops_engine.store.schema import workers
from sagaops_engine.values.times import Micros

MOST_LISTED = 1000
"""A worker lists no more than this many, the oldest."""


class ListedTry(Struct, frozen=True):
    row_id: int
    saga: str
    correlation_id: str
    name: str
    started_at: Micros


def write_running(connection: Connection, worker: str, tries: Sequence[ListedTry]) -> None:
    listed = json.encode(tries).decode() if tries else None
    connection.execute(update(workers).where(workers.c.id == worker).values(running=listed))


def parse_running(stored: str | None) -> list[ListedTry]:
    return json.decode(stored, type=list[ListedTry]) if stored else []
