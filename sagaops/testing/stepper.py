"""A worker without threads: it runs one step at a time on the caller's, and can die after one."""

import random
from collections.abc import Callable

from sagaops_engine.app import App
from sagaops_engine.decisions.outcomes import RowOutcome
from sagaops_engine.runtime.admission import Admitter
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.executor import Executed, JobExecutor, OnAbandoned
from sagaops_engine.runtime.inline import InlineRunner
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.runtime.session import Claim, WorkerSession
from sagaops_engine.store import aliases, registry


class _Crash(BaseException):
    pass


class _CrashingExecutor(JobExecutor):
    def __init__(self, session: WorkerSession, stepper: "Stepper") -> None:
        super().__init__(session)
        self._stepper = stepper
        self._dies = False

    def execute(self, job: Job, on_abandoned: OnAbandoned) -> Executed:
        """A `once` command is spared: it would be in doubt whatever the application does."""
        detail, step = job.row.detail, f"{job.row.saga}.{job.row.name}"
        self._stepper.on_step(step)
        self._dies = not (detail.once or detail.crashes) and self._stepper.dies_after(step)
        return super().execute(job, on_abandoned)

    def _outcome_of(self, call: UserCall, error: BaseException | None) -> RowOutcome:
        outcome = super()._outcome_of(call, error)  # It raises for an abandoned attempt, which has no commit to lose.
        if self._dies:
            raise _Crash
        return outcome


class Stepper:
    """`on_step` is called before each attempt, with the step's name as `Saga.event`."""

    def __init__(self, app: App, on_step: Callable[[str], None]) -> None:
        self._app, self._random, self.on_step = app, random.Random(0), on_step
        self.dies_after: Callable[[str], bool] = lambda step: False
        """Asked before the first attempt of each step. If so, the step runs and its commit is lost."""
        self._start()

    def _start(self) -> None:
        app = self._app
        self.session = WorkerSession(app.database, app.catalog, app.settings, randomness=self._random)
        self._admitter = Admitter(self.session)
        executor = _CrashingExecutor(self.session, self)
        self._runner = InlineRunner(executor)
        try:
            executor.open()
        except BaseException:
            self.close()
            raise

    def run_due(self) -> None:
        """Until nothing is due, or the session is ending."""
        aliases.give_up_unclaimed(self._app.database)
        while not self.session.is_ending and (claim := self._claim()).found_any:
            try:
                self._runner.run_all(claim.jobs)
            except _Crash:
                self.restart()

    def seconds_until_due(self) -> float | None:
        return self._admitter.seconds_until_due()

    def _claim(self) -> Claim:
        for prospect in self._admitter.look():
            if min(prospect.review_in, prospect.admit_in) <= 0:
                admission = self._admitter.admit(prospect.service, 1)
                if admission.has_changed:
                    return Claim(admission.jobs, found_any=True, may_be_more=True)
        return self.session.claim(1)

    def restart(self) -> None:
        """Whatever it held is free to take, as after a dead worker's lease has run out."""
        with self._app.database.write() as connection:
            registry.deregister(self.session.database, connection, self.session.id)
        self.close()
        self._start()

    def close(self) -> None:
        self._runner.close()
