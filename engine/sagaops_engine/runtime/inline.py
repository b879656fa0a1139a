"""Works through jobs on the calling thread, one at a time."""

from collections import deque
from collections.abc import Iterable

from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.performer import Performer

CLAIM_LIMIT = 100


def perform_all(performer: Performer, jobs: Iterable[Job]) -> None:
    """Runs and commits the jobs, and those that follow them."""
    queue = deque(sorted(jobs, key=lambda job: job.row.id or 0))
    while queue:
        performed = performer.perform(queue.popleft())
        queue += performer.commit_alone(performed) if isinstance(performed, Result) else performed
