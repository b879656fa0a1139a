"""Bounds the connections that a worker uses at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_RESERVED = 3
"""The worker's loop, its heartbeat and its listener never wait for a connection."""


class ConnectionLimit:
    """Shares the rest of `connections` among local commands, results that commit alone, and pruning."""

    def __init__(self, connections: int) -> None:
        self._free = threading.Semaphore(connections - _RESERVED)
        self.for_local_commands = connections - _RESERVED - 1
        """They may all be waiting for the application's locks, so one is left for other work."""

    @contextmanager
    def taking_one(self) -> Iterator[Callable[[], None]]:
        """Waits for one. The function gives it back early, for a thread that hangs and has lost its connection."""
        self._free.acquire()
        taken = [self._free]

        def give_back() -> None:
            with suppress(IndexError):  # Of two threads that call it, only one can pop.
                taken.pop().release()

        try:
            yield give_back
        finally:
            give_back()
