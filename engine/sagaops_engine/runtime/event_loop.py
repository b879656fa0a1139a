"""The one event loop on which a worker runs its `async def` steps."""

import asyncio
import threading
from contextlib import suppress


class EventLoop:
    """Starts its thread at the first use."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run, args=[self._loop], name="sagaops-loop", daemon=True).start()
            return self._loop

    def close(self) -> None:
        with self._starting:
            if self._loop:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._loop = None


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # It cancels what steps left running, and closes the loop.
        while True:
            # A step's own task that raises one of these ends run_forever. The step gets the error all the same.
            with suppress(SystemExit, KeyboardInterrupt):
                return loop.run_forever()
