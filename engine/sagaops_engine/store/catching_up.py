"""Gives a `catch_up` row to each instance that a version of its definition leaves with nothing to wait for."""

from sqlalchemy import select

from sagaops_engine.decisions.catching_up import CatchUp, catch_ups
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import deliver
from sagaops_engine.store.records import decode_progress
from sagaops_engine.store.schema import instances

_BATCH = 1000


def hand_over(database: Database, old: Outline, new: Outline) -> None:
    """For when no worker runs `old` any more. It is safe to do twice."""
    for wanted in catch_ups(old, new):
        for state in (wanted.state, *new.old_names.get(wanted.state, ())):
            last_id: int | None = 0
            while last_id is not None:
                last_id = _hand_over_batch(database, new.name, state, wanted, last_id)


def _hand_over_batch(database: Database, saga: str, state: str, wanted: CatchUp, after_id: int) -> int | None:
    """Returns the last id that it looked at, or None if there are no more."""
    it = instances.c
    in_state = (it.saga == saga, it.state == state, it.pruned_at.is_(None), it.id > after_id)
    query = select(*it["id", "correlation_id", "version", "progress", "finished_at"]).where(*in_state)
    with database.write() as connection:
        found = connection.execute(query.order_by(it.id).limit(_BATCH)).all()
        rows = [
            wanted.as_row(saga, each.correlation_id, each.version)
            for each in found
            if each.finished_at is None and wanted.is_overdue(decode_progress(each.progress).stayed)
        ]
        deliver(database, connection, rows, database.now(connection))
    return found[-1].id if len(found) == _BATCH else None
