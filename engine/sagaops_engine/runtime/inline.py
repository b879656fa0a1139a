"""Works through what is due on the calling thread, one job at a time."""

from collections import deque
from collections.abc import Iterable, Iterator

from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.performer import Performer

CLAIM_LIMIT = 100


def perform_all(performer: Performer, jobs: Iterable[Job]) -> Iterator[Result]:
    """Runs the jobs and those that follow them. Yields each result that it had to commit, once it has."""
    queue = deque(sorted(jobs, key=lambda job: job.row.id or 0))
    while queue:
        performed = performer.perform(queue.popleft())
        if isinstance(performed, Result):
            queue += performer.commit_alone(performed)
            yield performed
        else:
            queue += performed
