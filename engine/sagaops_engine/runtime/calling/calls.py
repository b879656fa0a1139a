"""The one path by which users' code is called: steps, compensations, commands and `for_each`."""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from sagaops_engine.decisions.outcomes import RowOutcome
from sagaops_engine.errors import DefinitionError, InterruptedTryError
from sagaops_engine.runtime.calling.attempts import RunningAttempt, current_attempt
from sagaops_engine.runtime.calling.event_loop import EventLoop
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.store.aborts import AbortableTransaction
from sagaops_engine.values.times import Micros


class UserCall:
    """One call of a user's function, with what is needed to watch it and to cut it off.

    `on_abandoned` gets the result if the timekeeper stops waiting for the call. It runs on the timekeeper's thread.
    """

    # These are class attributes until they are set, since most calls never need them.
    thread: threading.Thread | None = None
    """The thread that runs it, or waits for it. None if it only uses the event loop."""
    loop: asyncio.AbstractEventLoop | None = None
    """Set once it has been handed to the event loop, from when it can be cancelled."""
    task: "asyncio.Task[Any] | None" = None
    transaction: AbortableTransaction | None = None
    interruption: InterruptedTryError | None = None
    """Why it was cut off. This becomes its failure, however it then ends."""
    interrupted_at = math.inf
    has_returned = False
    has_function_returned = False
    """The function ran to its end inside hooks, so an error that follows did not stop it."""
    held_loops: tuple[asyncio.AbstractEventLoop, ...] = ()
    """A loop that holds its lifespan or one of its hooks open, and so must not be stopped."""
    ledger_start: Micros | None = None
    """When it started by the ledger's clock, once a heartbeat has seen it."""

    def __init__(
        self, attempt: RunningAttempt, time_limit: float, on_abandoned: Callable[[Result], None], loops: EventLoop
    ) -> None:
        self.attempt, self.time_limit, self.on_abandoned = attempt, time_limit, on_abandoned
        self.started = time.monotonic()
        self._loops = loops

    async def run(self) -> None:
        """Calls the function. `HookedCall` wraps the application's hooks around this.

        For an `async def` this is a task on the event loop. For a `def`, `run_on_this_thread` steps through it with
        no loop. So it may await only through `_wait_for`, which works in both places.
        """
        current_attempt.set(self.attempt)
        returned = self.attempt.start()
        if returned is None:
            return
        if inspect.isawaitable(returned):
            returned = await self._wait_for(returned)
        while inspect.iscoroutine(returned):  # From an async decorator that did not await the function.
            returned = await self._wait_for(returned)
        if isinstance(returned, GeneratorType | AsyncGeneratorType):
            raise DefinitionError(f"{returned.__name__} yields, so calling it ran none of its code. Remove the yield.")

    def report(self, outcome: RowOutcome) -> None:
        """Told the outcome once, on whichever thread settles it."""

    def run_on_this_thread(self) -> None:
        """Blocks until the function has ended, and raises what it raised."""
        function = self.attempt.job.function
        if function and function.is_async:
            self._block_on(self.run)
            return
        # Nothing in `run` suspends when there is no loop, so one step takes it to its end.
        for _ in self.run().__await__():
            raise AssertionError("run awaited something other than _wait_for")

    async def as_task(self, start: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
        """The body of the call's task. It returns its error, because a SystemExit would otherwise end the loop."""
        self.task = asyncio.current_task()
        try:
            # The loop may have been blocked for so long that the call was cut off before it began.
            return (None, self.interruption) if self.interruption else (await start(), None)
        except BaseException as error:
            return None, error

    async def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        return await awaitable if self.task else self._block_on(lambda: awaitable)

    def _block_on(self, start: Callable[[], Awaitable[Any]]) -> Any:
        self.loop = self._loops.get()
        try:
            value, error = asyncio.run_coroutine_threadsafe(self.as_task(start), self.loop).result()
        finally:
            self.loop = self.task = None
        if error is not None:
            raise error
        return value
