"""Reads the contexts of a saga's unfinished instances."""

from collections.abc import Iterator

from sqlalchemy import select

from sagaops_engine.decisions.instances import InstanceProgress
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import decode_progress
from sagaops_engine.store.schema import instances


def live_contexts(database: Database, saga: str) -> Iterator[tuple[str, str, InstanceProgress]]:
    """The correlation id, context and progress of each. They are streamed, so memory stays flat."""
    query = select(*instances.c["correlation_id", "context", "progress"])
    query = query.where(instances.c.saga == saga, instances.c.pruned_at.is_(None), instances.c.finished_at.is_(None))
    with database.read(silence_limit=600) as connection:
        for correlation_id, context, progress in connection.execute(query.execution_options(yield_per=200)):
            yield correlation_id, context, decode_progress(progress)
