"""Runs a bounded number of jobs at once, on threads or on the event loop.

Each slot in use has a *runner*: a thread for `def` functions, or a coroutine for `async def` ones. A runner takes jobs
from the front of the queue until it finds none of its kind. Whenever it takes one, it starts one more runner for the
rest, unless one is already on its way. So quick steps run back to back on one thread with no hand-over, because the
queue is empty before the new runner arrives, and slow steps spread over all the slots.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter
from queue import SimpleQueue
from typing import TypeAlias

from msgspec import Struct

from sagaops_engine.runtime.executor import Abandoned, Executed, JobExecutor, OnAbandoned
from sagaops_engine.runtime.jobs import Job, Result

Task: TypeAlias = Job | Result
"""A Result here is one that has to commit by itself."""


class _Queued(Struct, gc=False):
    is_async: bool
    since: float
    task: Task
    goes_first: bool


class Pool:
    """A queue of jobs, and the slots that run them.

    `deliver` is called once for each task, on any thread, with what came of it.
    `execute` stands in for the executor's own way to run a job on a thread.
    """

    def __init__(
        self,
        size: int,
        executor: JobExecutor,
        deliver: Callable[[Executed | BaseException], None],
        execute: Callable[[Job, OnAbandoned], Executed] | None = None,
    ) -> None:
        self._size, self._executor, self._deliver, self._execute = size, executor, deliver, execute or executor.execute
        self._lock = threading.Lock()
        self._queue: deque[_Queued] = deque()
        self._runners = 0
        """The slots in use, counting runners that are on their way."""
        self._threads = self._idle_threads = 0
        self._is_thread_starting = False
        self._coroutine_starting_on: asyncio.AbstractEventLoop | None = None
        self._moved_at = 0.0
        """When a runner was last started, or last came for a task."""
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()
        """Idle threads wait here. True makes one a runner, and False ends one."""
        self._coroutines: set[asyncio.Task[None]] = set()
        """Held because the event loop keeps only weak references to its tasks."""

    def submit(self, tasks: Iterable[Task], *, first: bool = False) -> None:
        """With `first`, they go ahead of all that were queued without it."""
        now = time.monotonic()
        # Grouped by kind, since a runner stops at the first task that is not of its kind.
        entries = sorted([_Queued(_is_async(task), now, task, first) for task in tasks], key=attrgetter("is_async"))
        with self._lock:
            if first:
                earlier = []
                while self._queue and self._queue[0].goes_first:
                    earlier.append(self._queue.popleft())
                self._queue.extendleft(reversed(earlier + entries))
            else:
                self._queue += entries
            self._add_runner()

    def withdraw(self, older_than: float) -> list[Job]:
        """Takes back the jobs that have waited for that many seconds."""
        latest, taken = time.monotonic() - older_than, []
        with self._lock:
            while self._queue and self._queue[0].since <= latest and isinstance(job := self._queue[0].task, Job):
                taken.append(job)
                self._queue.popleft()
            if taken:
                self._add_runner()
        return taken

    def withdraw_if_stuck(self, seconds: float) -> list[Job]:
        """Takes back every job, which keeps their order, if none has started for that long."""
        return self.withdraw(0) if self._queue and time.monotonic() - self._moved_at > seconds else []

    def take_next_if(self, is_wanted: Callable[[Job], bool]) -> Job | None:
        """For a runner that takes on a further job. It must see to that job's delivery."""
        with self._lock:
            if not (self._queue and isinstance(job := self._queue[0].task, Job) and is_wanted(job)):
                return None
            self._queue.popleft()
            self._moved_at = time.monotonic()
            return job

    @property
    def has_queued(self) -> bool:
        return bool(self._queue)

    def leave_retired_loop(self) -> None:
        """Stops waiting for a runner that was to start on an event loop that has since been replaced."""
        with self._lock:
            if self._coroutine_starting_on not in (None, self._executor.loops.current):
                self._coroutine_starting_on = None
                self._runners -= 1
                self._add_runner()

    @property
    def is_busy(self) -> bool:
        return self._runners > 0

    def close(self) -> None:
        with self._lock:
            self._queue.clear()
            for _ in range(self._threads):
                self._wake_ups.put(False)

    def _add_runner(self) -> None:
        """Starts a runner for the first task, if a slot is free and none is on its way. Call it with the lock held."""
        if not self._queue or self._runners >= self._size:
            return
        is_async = self._queue[0].is_async
        if self._coroutine_starting_on if is_async else self._is_thread_starting:
            return
        self._runners += 1
        self._moved_at = time.monotonic()
        if is_async:
            self._coroutine_starting_on = self._executor.loops.get()
            self._coroutine_starting_on.call_soon_threadsafe(self._start_coroutine)
            return
        self._is_thread_starting = True
        if self._idle_threads:
            self._idle_threads -= 1
        else:
            self._threads += 1
            threading.Thread(target=self._run_thread, name="sagaops-step", daemon=True).start()
        self._wake_ups.put(True)

    def _take_for_thread(self, has_just_started: bool) -> Task | None:
        """The thread's next task. With None, it has given up its slot."""
        with self._lock:
            self._moved_at = time.monotonic()
            if has_just_started:
                self._is_thread_starting = False
            task = self._queue.popleft().task if self._queue and not self._queue[0].is_async else None
            if task is None:
                self._runners -= 1
                self._idle_threads += 1
            self._add_runner()
            return task

    def _take_for_coroutine(self, loop: asyncio.AbstractEventLoop, has_just_started: bool) -> Task | None:
        """The coroutine's next task. With None, it has given up its slot."""
        with self._lock:
            if has_just_started:
                if self._coroutine_starting_on is not loop:
                    return None  # `leave_retired_loop` has taken its slot back already.
                self._coroutine_starting_on = None
            self._moved_at = time.monotonic()
            has_work = self._queue and self._queue[0].is_async and loop is self._executor.loops.current
            task = self._queue.popleft().task if has_work else None
            if task is None:
                self._runners -= 1
            self._add_runner()
            return task

    def _run_thread(self) -> None:
        execute, commit_alone, deliver = self._execute, self._executor.commit_alone, self._deliver
        replace_thread = self._replace_thread
        while self._wake_ups.get():
            task = self._take_for_thread(True)
            while task:
                try:
                    deliver(execute(task, replace_thread) if isinstance(task, Job) else commit_alone(task))
                except Abandoned:
                    return
                except BaseException as error:
                    deliver(error)
                task = self._take_for_thread(False)

    def _start_coroutine(self) -> None:
        coroutine = asyncio.get_running_loop().create_task(self._run_coroutine())
        self._coroutines.add(coroutine)
        coroutine.add_done_callback(self._coroutines.discard)

    async def _run_coroutine(self) -> None:
        loop = asyncio.get_running_loop()
        task = self._take_for_coroutine(loop, True)
        while isinstance(task, Job):
            try:
                self._deliver(await self._executor.execute_async(task, self._replace_runner))
            except Abandoned:
                return
            except BaseException as error:
                self._deliver(error)
            task = self._take_for_coroutine(loop, False)

    def _replace_thread(self, failure: Result) -> None:
        with self._lock:
            self._threads -= 1
        self._replace_runner(failure)

    def _replace_runner(self, failure: Result) -> None:
        """Frees the slot of a runner whose try was abandoned. If the runner ever comes back, it ends."""
        with self._lock:
            self._runners -= 1
            self._add_runner()
        self._deliver(failure)


def _is_async(task: Task) -> bool:
    return isinstance(task, Job) and task.function is not None and task.function.is_async and not task.needs_start_mark
