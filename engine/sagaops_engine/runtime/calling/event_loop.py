"""The one event loop on which a worker runs its `async def` steps."""

import asyncio
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


class EventLoop:
    """Starts its thread at the first use, and another after `retire`.

    `on_offload` is told of each function that is sent to the loop's threads, in the context of the sender.
    """

    def __init__(self, on_offload: Callable[[Future[Any]], None]) -> None:
        self.current: asyncio.AbstractEventLoop | None = None
        self.threads: dict[asyncio.AbstractEventLoop, threading.Thread] = {}
        """The thread of each loop that has not been stopped: the current one, and retired ones."""
        self.before_closing: Callable[[], Awaitable[None]] | None = None
        """Awaited on a loop that has been stopped, before its remaining tasks are cancelled."""
        self._on_offload = on_offload
        self._pinged_at: dict[asyncio.AbstractEventLoop, float] = {}
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.current is None:
                self.current = loop = _new_loop()
                self.replace_offload_threads(loop)
                self.threads[loop] = threading.Thread(target=self._run, args=[loop], name="sagaops-loop", daemon=True)
                self.threads[loop].start()
            return self.current

    def replace_offload_threads(self, loop: asyncio.AbstractEventLoop) -> None:
        """Gives `asyncio.to_thread` a new pool. It has few threads, so a few that hang would fill it."""
        loop.set_default_executor(_OffloadPool(self._on_offload))

    def seconds_blocked(self) -> float:
        """How long the current loop has not answered. Call it regularly, since it is what asks."""
        with self._lock:
            if (loop := self.current) is None:
                return 0
            now = time.monotonic()
            if (asked_at := self._pinged_at.get(loop)) is None:
                self._pinged_at[loop] = asked_at = now
                loop.call_soon_threadsafe(self._pinged_at.pop, loop)
            return now - asked_at

    def retire(self) -> None:
        """Sends new work to a new loop. The present one stays, so that its steps can end if it ever moves again."""
        with self._lock:
            self.current = None

    def stop(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            if self.threads.pop(loop, None):
                loop.call_soon_threadsafe(loop.stop)
            if loop is self.current:
                self.current = None

    def close(self) -> None:
        for loop in list(self.threads):
            self.stop(loop)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # It cancels what steps left running, and closes the loop.
            while True:
                # A step's own task that raises one of these ends run_forever. The step gets the error all the same.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()
                    break
            if self.before_closing:
                loop.run_until_complete(self.before_closing())


class _OffloadPool(ThreadPoolExecutor):
    def __init__(self, on_submit: Callable[[Future[Any]], None]) -> None:
        super().__init__(thread_name_prefix="sagaops-offload")
        self._on_submit = on_submit

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future = super().submit(function, *arguments, **keywords)
        self._on_submit(future)
        return future


def _new_loop() -> asyncio.AbstractEventLoop:
    """psycopg's async connections cannot run on the loop that Windows has by default."""
    loop = asyncio.new_event_loop()
    if "psycopg" in sys.modules and isinstance(loop, getattr(asyncio, "ProactorEventLoop", ())):
        loop.close()
        return asyncio.SelectorEventLoop()
    return loop
