"""Works through jobs one at a time, for a caller that waits: `dispatch` and the test harness."""

import math
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from sagaops_engine.errors import WorkerLostError
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.calling.timekeeper import TICK_SECONDS
from sagaops_engine.runtime.executor import Abandoned, Executed, JobExecutor
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.loop.alarm import Alarm
from sagaops_engine.runtime.loop.pool import Pool

CLAIM_LIMIT = 100


class InlineRunner:
    """Runs each job in a way that lets the caller go on if the job hangs.

    That takes another thread, except where there is no time limit, or where the settings allow a signal.
    """

    def __init__(self, executor: JobExecutor) -> None:
        self._executor = executor
        self._pool = Pool(1, executor, self._receive)
        self._inbox: deque[Executed | BaseException] = deque()
        self._alarm = Alarm()
        executor.timekeeper.on_loop_replaced = self._pool.leave_retired_loop

    def run_all(self, jobs: Iterable[Job]) -> None:
        """Runs and commits the jobs, and those that follow them."""
        queue = deque(sorted(jobs, key=lambda job: job.row.id or 0))
        while queue:
            executed = self._run(queue.popleft())
            queue += self._executor.commit_alone(executed) if isinstance(executed, Result) else executed

    def close(self) -> None:
        self._pool.close()
        self._executor.close()

    def _run(self, job: Job) -> Executed:
        if self._executor.time_limit_of(job) == math.inf:
            return self._run_here(job)
        can_signal = hasattr(signal, "SIGURG") and threading.current_thread() is threading.main_thread()
        if can_signal and self._executor.settings.interrupts_by_signal:
            with _raising_on_signal(), self._executor.timekeeper.watching():
                return self._run_here(job, wake_by_signal=True)
        try:
            self._pool.submit([job])
            return self._wait_for_result()
        except BaseException:  # Such as Ctrl-C, or what another signal's handler raises.
            self._give_up()
            raise

    def _run_here(self, job: Job, wake_by_signal: bool = False) -> Executed:
        thread_id = threading.get_ident()

        def on_abandoned(failure: Result) -> None:
            if wake_by_signal:
                signal.pthread_kill(thread_id, signal.SIGURG)
            self._receive(failure)

        try:
            return self._executor.execute(job, on_abandoned)
        except Abandoned:
            return self._wait_for_result()

    def _receive(self, executed: Executed | BaseException) -> None:
        self._inbox.append(executed)
        self._alarm.ring()

    def _wait_for_result(self) -> Executed:
        while not self._inbox:
            self._alarm.wait(TICK_SECONDS)
            if not self._inbox:
                self._executor.timekeeper.check()
        executed = self._inbox.popleft()
        if isinstance(executed, BaseException):
            raise executed
        return executed

    def _give_up(self) -> None:
        """The caller is leaving, so the job must not commit afterwards, nor keep its transaction open."""
        timekeeper = self._executor.timekeeper
        self._pool.withdraw(0)
        while self._pool.is_busy:
            for call in timekeeper.calls():
                if call.interruption is None:
                    timekeeper.interrupt(call, WorkerLostError("Its caller was interrupted."))
            timekeeper.check()
            self._alarm.wait(TICK_SECONDS / 10)
        self._inbox.clear()


@contextmanager
def _raising_on_signal() -> Iterator[None]:
    """Has SIGURG break the main thread out of users' code. Few programs use it, and it is ignored by default."""

    def handle(_: int, frame: FrameType | None) -> None:
        while frame and frame.f_code is not UserCall.run_on_this_thread.__code__:
            frame = frame.f_back
        if frame:  # Otherwise the code has returned meanwhile, and the engine must not be interrupted.
            raise Abandoned

    earlier = signal.signal(signal.SIGURG, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL if earlier is None else earlier)
