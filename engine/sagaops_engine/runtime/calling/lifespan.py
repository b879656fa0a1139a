"""The application's `lifespan`, which is open once on each event loop that runs steps."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from contextvars import Context
from typing import Any

from sagaops_engine.errors import ConfigurationError
from sagaops_engine.runtime.calling.event_loop import EventLoop
from sagaops_engine.runtime.reporting import log
from sagaops_engine.settings import Settings

CLOSING_SECONDS = 10.0
"""How long a worker that is leaving waits for its lifespan to close."""
_POLL_SECONDS = 0.05


class Lifespan:
    """Gives each event loop its own `deps`, because an async client works only on the loop that opened it."""

    def __init__(self, settings: Settings, loops: EventLoop) -> None:
        self._settings, self._loops = settings, loops
        self._entries: dict[asyncio.AbstractEventLoop, _LifespanEntry] = {}
        self._lock = threading.Lock()
        loops.before_closing = self._close_on_this_loop

    def open(self, is_cancelled: Callable[[], bool]) -> None:
        """Waits until it is open on the current loop, and raises what it raised."""
        opened, limit = self.deps_on(self._loops.get()), self._settings.time_limit
        deadline = time.monotonic() + limit
        while not wait([opened], _POLL_SECONDS).done:
            if is_cancelled():
                return
            if time.monotonic() > deadline:
                raise ConfigurationError(f"The lifespan had not reached its yield after the time limit of {limit:g} s.")
        opened.result()

    def deps_on(self, loop: asyncio.AbstractEventLoop) -> Future[Any]:
        """What the lifespan yields there. It is opened anew on a new loop, and after it has failed."""
        with self._lock:
            entry = self._entries.get(loop)
            if entry is None or entry.has_ended.is_set():
                entry = self._entries[loop] = _LifespanEntry(self._settings, loop)
            return entry.deps

    def close(self) -> None:
        """Stops the loops. It waits only for the current one, since a retired one may be blocked for good."""
        entry = self._entries.get(self._loops.current) if self._loops.current else None
        self._loops.close()
        if entry and not entry.has_ended.wait(CLOSING_SECONDS):
            log.error("The lifespan had not closed after %g s, so it is left behind.", CLOSING_SECONDS)

    async def _close_on_this_loop(self) -> None:
        with self._lock:
            entry = self._entries.pop(asyncio.get_running_loop(), None)
        if entry:
            await entry.close()


class _LifespanEntry:
    """One pass through the lifespan. A single task enters and leaves it, as task groups and cancel scopes require."""

    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop) -> None:
        self._settings = settings
        self.deps: Future[Any] = Future()
        self.deps.set_running_or_notify_cancel()  # Or cancelling one step that waits for it would cancel it for all.
        self.has_ended = threading.Event()
        self._should_close = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        # In an empty context, or it would keep the context variables of whichever step asked first.
        loop.call_soon_threadsafe(self._start, context=Context())

    async def close(self) -> None:
        assert self._task
        self._should_close.set()
        if not self.deps.done():
            self._task.cancel()
        await asyncio.wait([self._task])

    def _start(self) -> None:
        self._task = asyncio.create_task(self._hold_open())
        self._task.add_done_callback(lambda _: self.has_ended.set())

    async def _hold_open(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                yielded = await self._enter(stack)
                self.deps.set_result(self._settings.deps if yielded is None else yielded)
                with suppress(asyncio.CancelledError):  # A task group whose task has failed says why as it closes.
                    await self._should_close.wait()
        except BaseException as error:
            self.has_ended.set()  # Before anyone hears of the error, so that their next try opens it again.
            if self.deps.done():
                log.exception("The lifespan raised")
            else:
                self.deps.set_exception(error)

    async def _enter(self, stack: AsyncExitStack) -> object:
        assert self._settings.lifespan
        manager = self._settings.lifespan(self._settings.deps)
        if isinstance(manager, AbstractAsyncContextManager):
            return await stack.enter_async_context(manager)
        if isinstance(manager, AbstractContextManager):
            return stack.enter_context(manager)
        raise ConfigurationError(f"The lifespan must return a context manager, not {type(manager).__name__}.")
