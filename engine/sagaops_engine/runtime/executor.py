"""Runs jobs. Workers, `dispatch` and the test harness all go through here."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, TypeAlias

from sqlalchemy import Connection

from sagaops_engine.decisions.outcomes import Done, NotStarted, Raised, RowOutcome
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import LedgerError, LedgerUnavailableError, PayloadError
from sagaops_engine.runtime.calling.attempts import CommandRun, QueryAttempt, RunningAttempt, note_offloaded
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.calling.connection_guard import KEEP_TRANSACTION, lend, take_back
from sagaops_engine.runtime.calling.event_loop import EventLoop
from sagaops_engine.runtime.calling.hooks import HookedCall
from sagaops_engine.runtime.calling.lifespan import Lifespan
from sagaops_engine.runtime.calling.step_attempts import StepAttempt
from sagaops_engine.runtime.calling.timekeeper import Timekeeper
from sagaops_engine.runtime.calling.tracebacks import raised
from sagaops_engine.runtime.committing import LeaseLost
from sagaops_engine.runtime.connection_limit import ConnectionLimit
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store.aborts import AbortableTransaction
from sagaops_engine.values.times import SECOND

Executed: TypeAlias = Result | list[Job]
"""A result that is still to be committed, or the jobs that follow one that had to commit by itself."""

OnAbandoned: TypeAlias = Callable[[Result], None]


class Abandoned(BaseException):
    """Raised in place of a result that came too late. The job's `on_abandoned` has been given its failure."""


class JobExecutor:
    """Turns a job into its result.

    `with_retry` calls a function that uses the database, and decides whether to wait out an outage. Users' code sees
    a copy of `context`, or else of the context variables of the thread that runs it.
    """

    def __init__(
        self,
        session: WorkerSession,
        with_retry: Callable[[Callable[[], Any]], Any] = lambda call: call(),
        context: Context | None = None,
    ) -> None:
        self.loops = EventLoop(note_offloaded)
        self.timekeeper = Timekeeper(self.loops)
        self.settings = settings = session.settings
        self.hooks = settings.around_step
        self.connections = ConnectionLimit(settings.connections)
        self._lifespan = Lifespan(settings, self.loops) if settings.lifespan else None
        self._has_deps = settings.deps is not None or self._lifespan is not None
        self._session, self._with_retry = session, with_retry
        # Each call has a copy of its own, so that no step sees the context variables of the one before it.
        self._copy_context = copy_context if context is None else context.copy

    def execute(self, job: Job, on_abandoned: OnAbandoned) -> Executed:
        """Runs the job on this thread. If its try is abandoned, this raises Abandoned once the user's code returns."""
        if job.permit:
            time.sleep(_seconds_until_turn(job))
        is_marked = job.needs_start_mark
        if is_marked:
            if misfit := self._check_arguments(job):
                return misfit
            following = self.commit_alone(Result(job, NotStarted(about_to=True)))
            if not following or following[0].row.id != job.row.id or following[0].needs_start_mark:
                return following
            job = following[0]
        if job.permit and _has_missed_turn(job):
            return Result(job, NotStarted())
        if job.is_local:
            executed: Executed = self._with_retry(lambda: self._execute_local(job, on_abandoned))
            return executed
        result = Result(job, self._call(self._new_call(job, on_abandoned)))
        # If a marked row's result waited in memory, it would be blamed for a crash that another row caused.
        return self.commit_alone(result) if is_marked else result

    async def execute_async(self, job: Job, on_abandoned: OnAbandoned) -> Result:
        """As `execute`, on the event loop, for an `async def` that needs no start mark."""
        if job.permit:
            await asyncio.sleep(_seconds_until_turn(job))
            if _has_missed_turn(job):
                return Result(job, NotStarted())
        call = self._new_call(job, on_abandoned)
        call.loop = asyncio.get_running_loop()
        # The clock starts before the task does, because another step may block the loop in between.
        self.timekeeper.running[call] = True
        error: BaseException | None
        try:
            _, error = await call.loop.create_task(call.as_task(call.run))
        except asyncio.CancelledError as cancelled:
            error = cancelled
        return Result(job, self._outcome_of(call, error))

    def commit_alone(self, result: Result) -> list[Job]:
        """Commits one result. If the database will not store it, that becomes the row's failure."""
        try:
            following: list[Job] = self._with_retry(lambda: self._commit(result))
        except LedgerUnavailableError:
            raise
        except Exception as error:
            failure = Result(result.job, raised(error, ()))
            following = self._with_retry(lambda: self._commit(failure))
        return following

    def time_limit_of(self, job: Job) -> float:
        """In seconds, and infinite if there is none."""
        return self.settings.time_limit if job.time_limit is None else job.time_limit

    def open(self, is_cancelled: Callable[[], bool] = bool) -> None:
        """Opens the app's lifespan, so that its error comes before any work is claimed. Call `close` even so."""
        if self._lifespan:
            self._lifespan.open(is_cancelled)

    def close(self) -> None:
        (self._lifespan or self.loops).close()

    def _check_arguments(self, job: Job) -> Result | None:
        """The failure of a command whose arguments do not fit, which must be known before it counts as started."""
        attempt = _attempt_for(job, self._session.catalog)
        try:
            if isinstance(attempt, CommandRun):
                attempt.bind()
        except Exception as error:
            return Result(job, attempt.end(error))
        return None

    def _new_call(self, job: Job, on_abandoned: OnAbandoned, connection: Connection | None = None) -> UserCall:
        attempt = _attempt_for(job, self._session.catalog, connection)
        if job.instance.progress.reached_at:
            job.started_at = job.clock()
        if not (self.hooks or self._has_deps):
            return UserCall(attempt, self.time_limit_of(job), on_abandoned, self.loops)
        call = HookedCall(attempt, self.time_limit_of(job), on_abandoned, self.loops)
        call.use(self.hooks, self.settings.deps, self._lifespan)
        return call

    def _call(self, call: UserCall) -> RowOutcome:
        call.thread, error = threading.current_thread(), None
        self.timekeeper.running[call] = True
        try:
            self._copy_context().run(call.run_on_this_thread)
        except BaseException as caught:
            if isinstance(caught, KeyboardInterrupt) and call.thread is threading.main_thread():
                self.timekeeper.running.pop(call, None)
                raise
            error = caught
        return self._outcome_of(call, error)

    def _outcome_of(self, call: UserCall, error: BaseException | None) -> RowOutcome:
        call.has_returned = True
        job = call.attempt.job
        if job.permit:
            job.permit.ended_at = job.clock()
        if not self.timekeeper.running.pop(call, False):
            raise Abandoned
        job.seconds = time.monotonic() - call.started
        if job.started_at:
            job.ended_at = job.clock()
        outcome: RowOutcome
        if call.interruption is None:
            outcome = call.attempt.end(error)
        else:
            outcome = self.timekeeper.failure_of(call, was_stopped=error is not None and not call.has_function_returned)
        call.report(outcome)
        return outcome

    def _commit(self, result: Result) -> list[Job]:
        with self.connections.taking_one():
            return self._session.commit([result])

    def _execute_local(self, job: Job, on_abandoned: OnAbandoned) -> Executed:
        with self.connections.taking_one() as give_back:

            def give_up(failure: Result) -> None:
                give_back()
                on_abandoned(failure)

            return self._execute_in_transaction(job, give_up)

    def _execute_in_transaction(self, job: Job, on_abandoned: OnAbandoned) -> Executed:
        """The user's writes commit with the result or not at all, so trying again after an outage is safe."""
        if job.version is None:
            return self._session.commit([Result(job, NotStarted())])
        result, database = Result(job, NotStarted()), self._session.database
        time_limit = limit if (limit := self.time_limit_of(job)) < math.inf else None
        try:
            with self._session.committing([result], for_user_code=True, time_limit=time_limit) as (connection, write):
                result.outcome = outcome = self.call_on_connection(job, on_abandoned, connection)
                if isinstance(outcome, Raised) and database.is_transient(outcome.error, connection):
                    raise LedgerUnavailableError(str(outcome.error).partition("\n")[0])
                if not isinstance(outcome, Done):
                    raise _RollBack
                return write()
        except LeaseLost:
            return []
        except _RollBack:
            return result
        except LedgerUnavailableError:
            raise
        except LedgerError as error:  # Such as a deferred constraint, or an error that the command swallowed.
            return Result(job, raised(error, job.retries))

    def call_on_connection(self, job: Job, on_abandoned: OnAbandoned, connection: Connection) -> RowOutcome:
        """Calls a local job's function in the open transaction. If it is abandoned, that is rolled back."""
        call = self._new_call(job, on_abandoned, connection)
        call.transaction = transaction = AbortableTransaction(self._session.database.dialect, connection)
        lend(connection, call.attempt)
        try:
            outcome = self._call(call)
        except Abandoned:
            transaction.discard()
            raise
        finally:
            take_back(connection)
        transaction.release()
        if isinstance(outcome, Done) and not connection.in_transaction():
            return raised(PayloadError(KEEP_TRANSACTION), job.retries, even_if_hopeless=True)
        return outcome


def _seconds_until_turn(job: Job) -> float:
    assert job.permit
    return max(0, job.permit.starts_at - job.clock()) / SECOND


def _has_missed_turn(job: Job) -> bool:
    permit = job.permit
    assert permit
    permit.was_on_time = permit.expires_at is None or job.clock() <= permit.expires_at
    return not permit.was_on_time


def _attempt_for(job: Job, catalog: Catalog, connection: Connection | None = None) -> RunningAttempt:
    kind = CommandRun if job.command else StepAttempt if job.function else QueryAttempt
    return kind(job, catalog, connection)


class _RollBack(Exception):
    pass
