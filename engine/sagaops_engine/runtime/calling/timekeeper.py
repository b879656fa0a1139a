"""Knows which calls of users' code are under way, and cuts off those that pass their time limit.

A quick call costs one entry in a dict. A single thread looks through the entries a few times a second.

Python cannot stop a thread, so a call ends in one of two ways, and whoever removes its entry reports its result:
- It returns, and its own thread or task removes the entry. A cancelled `async def` usually ends this way.
- The timekeeper removes the entry, and the call is *abandoned*. It may run on, but nothing it returns is used.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType, TracebackType

from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.errors import InterruptedTryError, StepTimeout
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.calling.event_loop import EventLoop
from sagaops_engine.runtime.calling.tracebacks import raised
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.runtime.reporting import log
from sagaops_engine.store.running import MOST_LISTED, ListedTry
from sagaops_engine.values.times import Micros, to_micros

TICK_SECONDS = 0.05
CANCEL_SECONDS = 1.0
"""How long a cancelled `async def` has to clean up, before it is abandoned."""
_IDLE_LOOP_BLOCKED_SECONDS = 60
"""How long something that is no longer a step's may block the event loop, before the loop is replaced."""

_abandoned: dict[object, Callable[[], bool]] = {}
"""What was abandoned in this process, each with a test of whether it still runs."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandoned.clear)


def count_abandoned() -> int:
    """How many abandoned threads and tasks are still running in this process."""
    for key, is_running in _abandoned.copy().items():
        if not is_running():
            _abandoned.pop(key, None)
    return len(_abandoned)


class Timekeeper:
    """Watches the calls that are under way, and abandons those that pass their time limit.

    It calls `on_loop_replaced` when it replaces an event loop that a step has blocked.
    """

    def __init__(self, loops: EventLoop) -> None:
        self.running: dict[UserCall, bool] = {}
        """Changed only by single operations, which are atomic, so it needs no lock."""
        self.has_abandoned = False
        self.on_loop_replaced: Callable[[], None] = lambda: None
        self._loops = loops

    def calls(self) -> list[UserCall]:
        """The calls that are under way, oldest first."""
        return list(self.running.copy())

    def listed_tries(self, now: Micros) -> list[ListedTry]:
        """The calls as operators see them. `now` is the time by the ledger's clock."""
        tries = []
        for call in self.calls()[:MOST_LISTED]:
            if call.ledger_start is None:
                call.ledger_start = now - to_micros(time.monotonic() - call.started)
            row = call.attempt.job.row
            tries.append(ListedTry(row.id or 0, row.saga, row.correlation_id, row.name, call.ledger_start))
        return tries

    @contextmanager
    def watching(self, on_tick: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Calls `check` on a thread of its own, during the block and until the last call has ended."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(TICK_SECONDS):
                self.check()
                on_tick()
            while self.running:  # An error has ended the block, and left calls behind.
                self.check()
                time.sleep(TICK_SECONDS)

        threading.Thread(target=watch, name="sagaops-timekeeper", daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def check(self) -> None:
        """Cuts off what is overdue. It never waits for the database, which a hung call may have locked."""
        now, calls = time.monotonic(), self.calls()
        overdue = [call for call in calls if now - call.interrupted_at > CANCEL_SECONDS]
        self._check_loops(calls, overdue)
        for call in overdue:
            self._abandon(call)
        for call in calls:
            if call.interruption is None and now - call.started > call.time_limit:
                self.time_out(call)

    def time_out(self, call: UserCall) -> None:
        name = call.attempt.job.row.name
        self.interrupt(call, StepTimeout(f"{name} was still running after its time limit of {call.time_limit:g} s."))

    def interrupt(self, call: UserCall, error: InterruptedTryError) -> None:
        """Fails a call with `error`. It is cancelled if it is on the event loop, and otherwise abandoned."""
        call.interruption = error.with_traceback(_as_traceback(self._stack_of(call)))
        call.interrupted_at = time.monotonic()
        call.attempt.cut_off(error)
        if loop := call.loop:
            with suppress(RuntimeError):  # The loop has been closed, which cancelled everything on it.
                loop.call_soon_threadsafe(lambda: call.task and call.task.cancel())
        else:
            self._abandon(call)

    def failure_of(self, call: UserCall, *, was_stopped: bool) -> Raised:
        """The outcome of an interrupted call. `was_stopped` says that an error ended it, as a cancellation does."""
        assert call.interruption
        if offloaded := [future for future in call.attempt.offloaded if not future.done()]:
            _abandoned[call] = lambda: not all(future.done() for future in offloaded)
            self.has_abandoned = True
            if loop := self._loops.current:
                self._loops.replace_offload_threads(loop)
        # A local command's writes are rolled back, so it can have no effect.
        if (offloaded or not was_stopped) and not call.attempt.job.is_local:
            call.interruption.abandoned = True
            call.interruption.args = (f"{call.interruption} It was abandoned, and may still take effect.",)
        return raised(call.interruption, call.attempt.job.retries)

    def _abandon(self, call: UserCall) -> None:
        if not self.running.pop(call, False):
            return
        if call.transaction:
            threading.Thread(target=call.transaction.abort, name="sagaops-abort", daemon=True).start()
        failure = self.failure_of(call, was_stopped=False)
        call.attempt.job.seconds = time.monotonic() - call.started
        _abandoned[call] = lambda: not (call.has_returned and all(future.done() for future in call.attempt.offloaded))
        self.has_abandoned = True
        call.report(failure)
        call.on_abandoned(Result(call.attempt.job, failure))

    def _check_loops(self, calls: list[UserCall], overdue: list[UserCall]) -> None:
        """Replaces a loop that is too blocked to deliver a cancellation, and stops retired ones that nothing needs."""
        loops, in_use = self._loops, {call.loop for call in calls}
        blocked_for, current = loops.seconds_blocked(), loops.current
        is_in_the_way = blocked_for > CANCEL_SECONDS / 2 and any(call.loop is current for call in overdue)
        if is_in_the_way or (blocked_for > _IDLE_LOOP_BLOCKED_SECONDS and current not in in_use):
            log.warning("An async step has blocked the event loop for %.1f s. New steps get a new loop.", blocked_for)
            loops.retire()
            self.on_loop_replaced()
        in_use.update(loop for call in calls for loop in call.held_loops)
        for loop in list(loops.threads):
            if loop is not loops.current and loop not in in_use:
                loops.stop(loop)

    def _stack_of(self, call: UserCall) -> list[FrameType]:
        """Where a call is now, outermost frame first."""
        loop, task = call.loop, call.task
        thread = self._loops.threads.get(loop) if loop else call.thread
        innermost = sys._current_frames().get(thread.ident or 0) if thread else None
        frames = []
        while innermost:
            frames.append(innermost)
            innermost = innermost.f_back
        frames.reverse()
        if task:
            awaiting = _awaited_frames(task.get_coro())
            # A task that is suspended is not on its loop's stack, and one that blocks the loop is.
            return frames[frames.index(awaiting[0]) :] if awaiting and awaiting[0] in frames else awaiting
        entry = UserCall.run_on_this_thread.__code__
        starts = [position for position, frame in enumerate(frames) if frame.f_code is entry]
        return frames[starts[0] :] if starts else []


def _awaited_frames(coroutine: object) -> list[FrameType]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames


def _as_traceback(frames: list[FrameType]) -> TracebackType | None:
    traceback = None
    for frame in reversed(frames):
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
    return traceback
