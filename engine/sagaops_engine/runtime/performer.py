"""Runs jobs. Workers, `dispatch` and test harnesses all go through here."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, TypeAlias

from sqlalchemy import Connection, event

from sagaops_engine.decisions.outcomes import Done, NotStarted, Outcome, Raised
from sagaops_engine.errors import LedgerError, LedgerUnavailableError, PayloadError
from sagaops_engine.runtime.event_loop import EventLoop
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.runs import CommandRun, Run, current_run, run_for
from sagaops_engine.runtime.shift import LeaseLost, Shift
from sagaops_engine.runtime.tracebacks import raised

Performed: TypeAlias = Result | list[Job]
"""A result that is still to be committed, or what follows one that had to commit by itself."""

StepObserver: TypeAlias = Callable[[str, str, bool, float], object]
"""Told each try's saga and row name, whether it raised, and its seconds. Called on the step's own thread."""

_KEEP_TRANSACTION = "A local command must not commit, roll back or close its connection: the engine does that."


class Performer:
    """`persist` calls a function that uses the database, and decides whether to wait out trouble."""

    def __init__(self, shift: Shift, persist: Callable[[Callable[[], Any]], Any] = lambda call: call()) -> None:
        self.loop = EventLoop()
        self.observer: StepObserver | None = None
        self._shift, self._persist = shift, persist

    def perform(self, job: Job) -> Performed:
        is_marked = job.needs_start_mark
        if is_marked:
            if misfit := self._misfit(job):
                return misfit
            following = self.commit_alone(Result(job, NotStarted(about_to=True)))
            if not following or following[0].row.id != job.row.id or following[0].needs_start_mark:
                return following
            job = following[0]
        if job.is_local:
            performed: Performed = self._persist(lambda: self._perform_locally(job))
            return performed
        result = Result(job, self._call(job))
        # While a marked row's result waited in memory, another row's crash would be laid at its door.
        return self.commit_alone(result) if is_marked else result

    async def perform_async(self, job: Job) -> Result:
        """For an `async def` that needs no start mark. It must be a task of its own."""
        run, started, error = run_for(job, self._shift.catalog), time.perf_counter(), None
        current_run.set(run)
        try:
            await run.start()
        except BaseException as caught:
            error = caught
        return Result(job, self._ended(job, run, error, started))

    def commit_alone(self, result: Result) -> list[Job]:
        """If the database will not store the result, that becomes the row's failure."""
        try:
            following: list[Job] = self._persist(lambda: self._shift.commit([result]))
        except LedgerUnavailableError:
            raise
        except Exception as error:
            failure = Result(result.job, raised(error, ()))
            following = self._persist(lambda: self._shift.commit([failure]))
        return following

    def _misfit(self, job: Job) -> Result | None:
        run = run_for(job, self._shift.catalog)
        try:
            if isinstance(run, CommandRun):
                run.bind()
        except Exception as error:
            return Result(job, run.ended(error))
        return None

    def _call(self, job: Job, connection: Connection | None = None) -> Outcome:
        run, started, error = run_for(job, self._shift.catalog, connection), time.perf_counter(), None
        try:
            # In a context of its own, so that no step sees the context variables of the one before it.
            copy_context().run(self._start, run)
        except BaseException as caught:
            if isinstance(caught, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            error = caught
        return self._ended(job, run, error, started)

    def _start(self, run: Run) -> None:
        current_run.set(run)
        returned = run.start()
        if returned is not None and inspect.isawaitable(returned):
            self._await(returned)

    def _await(self, awaitable: Awaitable[Any]) -> None:
        async def error_of() -> BaseException | None:
            try:
                await awaitable
            except BaseException as error:  # SystemExit would otherwise end the loop.
                return error
            return None

        if (error := asyncio.run_coroutine_threadsafe(error_of(), self.loop.get()).result()) is not None:
            raise error

    def _ended(self, job: Job, run: Run, error: BaseException | None, started: float) -> Outcome:
        outcome = run.ended(error)
        if self.observer:
            self.observer(job.row.saga, job.row.name, isinstance(outcome, Raised), time.perf_counter() - started)
        return outcome

    def _perform_locally(self, job: Job) -> Performed:
        """The user's writes commit with the result or not at all, so trying again after trouble is safe."""
        if job.version is None:
            return self._shift.commit([Result(job, NotStarted())])
        result, database = Result(job, NotStarted()), self._shift.database
        try:
            with self._shift.committing([result], for_user_code=True) as (connection, write):
                result.outcome = outcome = self._call_guarded(job, connection)
                if isinstance(outcome, Raised) and database.is_passing(outcome.error, connection):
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

    def _call_guarded(self, job: Job, connection: Connection) -> Outcome:
        def forbid(_: Connection) -> None:
            raise PayloadError(_KEEP_TRANSACTION)

        # After a rollback, the command's next statement would begin a transaction of its own.
        for moment in ("commit", "begin"):
            event.listen(connection, moment, forbid)
        outcome = self._call(job, connection)
        for moment in ("commit", "begin"):
            event.remove(connection, moment, forbid)
        if isinstance(outcome, Done) and not connection.in_transaction():
            return raised(PayloadError(_KEEP_TRANSACTION), job.retries, even_if_hopeless=True)
        return outcome


class _RollBack(Exception):
    pass
