"""Keeps claims quick while events pile up for an instance whose step is running."""

from collections.abc import Sequence

from sagaops_engine.decisions.parking import park_crowd
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.runtime.session_state import SessionState
from sagaops_engine.store import loading
from sagaops_engine.store.saving import save


def park_crowds(session: SessionState, jobs: Sequence[Job]) -> None:
    """Parks the events that have piled up behind running jobs, over each of which every claim would step.

    Saving changes the instance's version, so the job's commit reads it again, and finds them.
    """
    by_key = {(job.row.saga, job.row.correlation_id): job for job in jobs}
    with session.database.autocommit() as connection:
        if not (crowded := loading.find_crowded(session.database, connection, list(by_key))):
            return
    with session.database.write() as connection:
        ids = [by_key[key].instance.id or 0 for key in crowded]
        for instance in loading.load(session.database, connection, ids, wait=False, whole=False):
            running = instance.running_row
            if running and instance.lease_token == by_key[instance.saga, instance.correlation_id].lease_token:
                park_crowd(instance, running)
                save(session.database, connection, [instance], session.database.now(connection), session.shard)
