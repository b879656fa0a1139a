"""A worker without threads: it runs one step at a time on the caller's, and can die after one."""

import random
from collections.abc import Callable

from sagaops_engine.app import App
from sagaops_engine.runtime.inline import perform_all
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.runtime.performer import Performed, Performer
from sagaops_engine.runtime.shift import Shift
from sagaops_engine.store import registry


class _Crash(BaseException):
    pass


class _MortalPerformer(Performer):
    def __init__(self, shift: Shift, dies_after: Callable[[str], bool]) -> None:
        super().__init__(shift)
        self._dies_after = dies_after

    def perform(self, job: Job) -> Performed:
        """A `once` command is spared: it would be in doubt whatever the application does."""
        row = job.row
        dies = not (row.detail.once or row.detail.crashes) and self._dies_after(f"{row.saga}.{row.name}")
        self.observer = _die if dies else None
        return super().perform(job)


def _die(*_: object) -> None:
    raise _Crash


class Stepper:
    def __init__(self, app: App) -> None:
        self._app, self._chance = app, random.Random(0)
        self.dies_after: Callable[[str], bool] = lambda step: False
        """Asked before the first try of each step. If so, the step runs and its commit is lost."""
        self._start()

    def _start(self) -> None:
        app = self._app
        self.shift = Shift(app.database, app.catalog, app.settings, chance=self._chance)
        self._performer = _MortalPerformer(self.shift, lambda step: self.dies_after(step))

    def run_due(self) -> None:
        """Until nothing is due, or the shift is ending."""
        while not self.shift.is_ending and (claim := self.shift.claim(1)).found_any:
            try:
                perform_all(self._performer, claim.jobs)
            except _Crash:
                self.restart()

    def restart(self) -> None:
        """Whatever it held is free to take, as after a dead worker's lease has run out."""
        with self._app.database.write() as connection:
            registry.deregister(connection, self.shift.id)
        self.close()
        self._start()

    def close(self) -> None:
        self._performer.loop.close()
