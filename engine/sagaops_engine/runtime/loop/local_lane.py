"""Runs a worker's `local` commands, in slots of their own, so that a backlog of them leaves the steps' slots free.

With row locks, each command has its own transaction and several run at once. One transaction for many would hold the
application's rows in no fixed order, and deadlock with it. SQLite has one writer, and so no such deadlock. There the
commands run one after another and share a commit, each inside a savepoint.
"""

import time
from collections import deque
from collections.abc import Callable

from sqlalchemy import Connection

from sagaops_engine.decisions.outcomes import Done, NotStarted, Raised
from sagaops_engine.errors import LedgerError
from sagaops_engine.runtime.committing import LeaseLost
from sagaops_engine.runtime.executor import Executed, JobExecutor, OnAbandoned
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.loop.pacing import WorkerPacing
from sagaops_engine.runtime.loop.pool import Pool
from sagaops_engine.runtime.session import WorkerSession

_SHARED_SECONDS = 0.008
"""A shared transaction takes no further command after this long."""
_TIME_FOR_STEPS = 2
"""While there are steps too, they get this many times as long with the write lock as a shared transaction took."""


class LocalLane:
    """The slots in which a worker runs `local` commands.

    `deliver` is called once for each job, on any thread. All but the running is for the worker's own thread.
    """

    def __init__(
        self,
        session: WorkerSession,
        executor: JobExecutor,
        deliver: Callable[[Executed | BaseException], None],
        has_steps: Callable[[], bool],
    ) -> None:
        self._session, self._executor, self._deliver_to_worker, self._has_steps = session, executor, deliver, has_steps
        database, slots = session.database, 1
        if database.dialect.has_row_locks:
            slots = min(session.registration.concurrency, executor.connections.for_local_commands)
        self.pool = Pool(slots, executor, self._deliver, self._execute if database.shares_user_transactions else None)
        self.held = 0
        self._pacing = WorkerPacing(slots)
        self._finished: deque[None] = deque()
        """An entry for each delivery that `collect` has not counted."""
        self._to_run_alone: set[int | None] = set()
        """The ids of the rows that were in a shared transaction which failed."""

    def room(self) -> int:
        return self._pacing.room(self.held)

    def submit(self, jobs: list[Job]) -> None:
        self.held += len(jobs)
        self.pool.submit(jobs)

    def collect(self, now: float) -> int:
        """Counts the jobs that have ended since the last call."""
        if count := len([self._finished.popleft() for _ in range(len(self._finished))]):
            self.held -= count
            self._pacing.finished(count, now)
        return count

    def withdraw(self, stuck_for: float | None) -> list[Job]:
        """Takes back the queued jobs, if none has started for `stuck_for` seconds. With None it always does."""
        if jobs := self.pool.withdraw(0) if stuck_for is None else self.pool.withdraw_if_stuck(stuck_for):
            self.held -= len(jobs)
            self._pacing.claimed_too_many()
        return jobs

    def _deliver(self, executed: Executed | BaseException) -> None:
        self._finished.append(None)
        self._deliver_to_worker(executed)

    def _may_share(self, job: Job) -> bool:
        is_plain = job.command is not None and not (job.needs_start_mark or job.permit)
        return is_plain and job.row.id not in self._to_run_alone

    def _execute(self, job: Job, on_abandoned: OnAbandoned) -> Executed:
        started = time.monotonic()
        if self._may_share(job) and self.pool.has_queued:
            executed: Executed = self._execute_with_others(job, on_abandoned)
        else:
            self._to_run_alone.discard(job.row.id)
            executed = self._executor.execute(job, on_abandoned)
        if self.pool.has_queued and self._has_steps():
            time.sleep(_TIME_FOR_STEPS * min(time.monotonic() - started, 2 * _SHARED_SECONDS))
        return executed

    def _execute_with_others(self, first: Job, on_abandoned: OnAbandoned) -> Executed:
        """Returns what came of the first job, and delivers what came of those that it takes from the queue."""
        results = [Result(first, NotStarted())]

        def give_back(others: list[Result]) -> None:
            for other in others:
                self._deliver(Result(other.job, NotStarted()))

        def on_last_abandoned(failure: Result) -> None:
            give_back(results[:-1])  # Their writes are rolled back with its own.
            on_abandoned(failure)

        try:
            with self._session.committing(results, for_user_code=True) as (connection, write):
                with self._session.database.dialect.refusing_commit(connection):
                    self._call_each(results, connection, on_last_abandoned)
                following = write()
        except (LedgerError, LeaseLost):
            # Nobody can tell whose fault it was, so each is claimed again, and then has a transaction to itself.
            self._to_run_alone.update(each.job.row.id for each in results)
            give_back(results[1:])
            return Result(first, NotStarted())
        for _ in results[1:]:
            self._deliver([])
        return following

    def _call_each(self, results: list[Result], connection: Connection, on_abandoned: OnAbandoned) -> None:
        """Runs the job of the one result, and adds those of further jobs for as long as there is time."""
        database, deadline = self._session.database, time.monotonic() + _SHARED_SECONDS
        while True:
            database.dialect.begin_savepoint(connection)
            outcome = results[-1].outcome = self._executor.call_on_connection(results[-1].job, on_abandoned, connection)
            is_outage = isinstance(outcome, Raised) and database.is_transient(outcome.error, connection)
            if is_outage or not connection.in_transaction():
                raise LedgerError("The shared transaction has ended.")
            database.dialect.end_savepoint(connection, keep=isinstance(outcome, Done))
            if time.monotonic() > deadline or not (job := self.pool.take_next_if(self._may_share)):
                return
            results.append(Result(job, NotStarted()))
