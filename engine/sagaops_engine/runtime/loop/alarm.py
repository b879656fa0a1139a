"""Wakes a sleeping thread."""

import threading
from contextlib import suppress


class Alarm:
    """A bare lock. An Event is not safe in a signal handler, and SimpleQueue.get can hang past its timeout."""

    def __init__(self) -> None:
        self._quiet = threading.Lock()
        self._quiet.acquire()

    def ring(self) -> None:
        if self._quiet.locked():
            with suppress(RuntimeError):  # Another thread has just rung.
                self._quiet.release()

    def wait(self, seconds: float) -> None:
        self._quiet.acquire(timeout=max(0, seconds))
