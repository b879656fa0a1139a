"""What a stopping worker does about the steps that are still running."""

import math
import time

from sagaops_engine.errors import WorkerLostError
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.calling.timekeeper import Timekeeper
from sagaops_engine.runtime.reporting import log

_FIRST_REPORT_SECONDS, _REPORT_GAP_SECONDS = 0.1, 10
_MOST_NAMED = 5


class Shutdown:
    """Says what the worker waits for, and cuts it off once `grace` seconds have passed."""

    def __init__(self, timekeeper: Timekeeper, grace: float | None) -> None:
        self._timekeeper, self._grace = timekeeper, grace
        self._began_at: float | None = None
        self._next_report = _FIRST_REPORT_SECONDS
        """In seconds since it began."""

    def begin(self) -> None:
        """Only notes the time, so it is safe in a signal handler."""
        if self._began_at is None:
            self._began_at = time.monotonic()

    def check(self) -> None:
        """Call it regularly."""
        if self._began_at is None:
            return
        calls = [call for call in self._timekeeper.calls() if call.interruption is None]
        waited = time.monotonic() - self._began_at
        if not calls:
            return
        if self._grace is not None and waited >= self._grace:
            log.warning("The grace of %g s is over. Giving up on %s", self._grace, _describe(calls))
            for call in calls:
                error = WorkerLostError(f"The worker was stopped, and left after its grace of {self._grace:g} s.")
                self._timekeeper.interrupt(call, error)
        elif waited >= self._next_report:
            self._next_report = waited + _REPORT_GAP_SECONDS
            how_long = "" if self._grace is None else f" up to {math.ceil(self._grace - waited)} s more"
            log.info("Stopping. Waiting%s for %s", how_long, _describe(calls))


def _describe(calls: list[UserCall]) -> str:
    def describe(call: UserCall) -> str:
        row = call.attempt.job.row
        return f"{row.saga} {row.correlation_id!r} {row.name} (running for {time.monotonic() - call.started:.0f} s)"

    rest = f" and {len(calls) - _MOST_NAMED} more" if len(calls) > _MOST_NAMED else ""
    return ", ".join(map(describe, calls[:_MOST_NAMED])) + rest
