"""Runs a bounded number of jobs at once, on threads or on the event loop.

A runner takes jobs until there are none for it, and recruits one more as it starts each. So quick steps run
back to back on one thread with no hand-over, and slow ones spread over all the slots.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.performer import Performed, Performer

Task = Job | Result
"""A Result here is one that has to commit by itself."""


class Pool:
    def __init__(self, size: int, performer: Performer, deliver: Callable[[Performed | BaseException], None]) -> None:
        self._size, self._performer, self._deliver = size, performer, deliver
        self._queue: deque[tuple[bool, float, Task]] = deque()
        self._lock = threading.Lock()
        self._runners = self._idle_threads = self._threads = 0
        self._is_recruiting = False
        self._moved_at = 0.0
        self._summons: SimpleQueue[bool] = SimpleQueue()
        self._coroutines: set[asyncio.Task[None]] = set()

    def submit(self, tasks: Iterable[Task]) -> None:
        now = time.monotonic()
        entries = sorted(((_is_async(task), now, task) for task in tasks), key=lambda entry: entry[0])
        with self._lock:
            self._queue += entries
            self._recruit()

    def withdraw(self, older_than: float) -> list[Job]:
        """Takes back the jobs that have waited for that many seconds."""
        latest, taken = time.monotonic() - older_than, []
        with self._lock:
            while self._queue and self._queue[0][1] <= latest and isinstance(job := self._queue[0][2], Job):
                taken.append(job)
                self._queue.popleft()
        return taken

    def withdraw_if_stuck(self, seconds: float) -> list[Job]:
        """Takes back every job, which keeps their order, if none has started for that long."""
        return self.withdraw(0) if self._queue and time.monotonic() - self._moved_at > seconds else []

    @property
    def is_busy(self) -> bool:
        return self._runners > 0

    def close(self) -> None:
        with self._lock:
            self._queue.clear()
            for _ in range(self._threads):
                self._summons.put(False)

    def _recruit(self) -> None:
        if not self._queue or self._is_recruiting or self._runners >= self._size:
            return
        self._runners += 1
        self._moved_at = time.monotonic()
        self._is_recruiting = True
        if self._queue[0][0]:
            self._performer.loop.get().call_soon_threadsafe(self._start_coroutine)
            return
        if self._idle_threads:
            self._idle_threads -= 1
        else:
            self._threads += 1
            threading.Thread(target=self._serve_threaded, name="sagaops-step", daemon=True).start()
        self._summons.put(True)

    def _take(self, is_async: bool, is_new: bool) -> Task | None:
        with self._lock:
            self._moved_at = time.monotonic()
            if is_new:
                self._is_recruiting = False
            task = self._queue.popleft()[2] if self._queue and self._queue[0][0] == is_async else None
            if task is None:
                self._runners -= 1
                self._idle_threads += not is_async
            if not self._is_recruiting:
                self._recruit()
            return task

    def _serve_threaded(self) -> None:
        perform, commit_alone, deliver = self._performer.perform, self._performer.commit_alone, self._deliver
        while self._summons.get():
            task = self._take(False, True)
            while task:
                try:
                    deliver(perform(task) if isinstance(task, Job) else commit_alone(task))
                except BaseException as error:
                    deliver(error)
                task = self._take(False, False)

    def _start_coroutine(self) -> None:
        coroutine = asyncio.get_running_loop().create_task(self._serve_async())
        self._coroutines.add(coroutine)
        coroutine.add_done_callback(self._coroutines.discard)

    async def _serve_async(self) -> None:
        task = self._take(True, True)
        while isinstance(task, Job):
            try:
                self._deliver(await asyncio.create_task(self._performer.perform_async(task)))
            except BaseException as error:
                self._deliver(error)
            task = self._take(True, False)


def _is_async(task: Task) -> bool:
    return isinstance(task, Job) and task.function is not None and task.function.is_async and not task.needs_start_mark
