"""Finds due rows by way of their queues, without reading the rows that are set for later."""

from collections.abc import Collection

from sqlalchemy import Text, bindparam, literal, literal_column

from sagaops_engine.store.operating.searching import Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.queues import Queue
from sagaops_engine.store.schema import QUEUE, ledger

QUEUE_KEY = literal_column(QUEUE, Text)
"""Compare it with a parameter that is already bound, as SQLAlchemy would name one after this SQL."""


def queues_of(snapshot: Snapshot, sagas: Collection[str]) -> list[Queue]:
    return [queue for queue in snapshot.due_queues if queue.saga in sagas]


def is_due_in(snapshot: Snapshot, queue: Queue) -> Test:
    """A range of the index `queue`, in the order of due times."""
    return (ledger.c.saga == queue.saga) & (literal(queue.key) == QUEUE_KEY) & (ledger.c.due_at <= snapshot.now)


def is_due(snapshot: Snapshot, sagas: Collection[str]) -> Test:
    queues = queues_of(snapshot, sagas)
    names, keys = sorted({queue.saga for queue in queues}), sorted({queue.key for queue in queues})
    has_key = QUEUE_KEY.in_(bindparam(None, keys, expanding=True))
    return ledger.c.saga.in_(names) & has_key & (ledger.c.due_at <= snapshot.now)
