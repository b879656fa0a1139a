"""Gives up on a PostgreSQL server that has gone silent.

Keepalives cannot notice a proxy that acknowledges packets and forwards nothing, and psycopg has no timeout for a
statement. So one thread looks at all connections now and then, and shuts the socket of one that has waited too long.
That makes the waiting call raise. A statement pays only for being counted.
"""

import os
import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

import psycopg

_TICK_SECONDS = 0.5


class Watch:
    """Watches one connection, for as long as something else refers to the watch or the connection."""

    def __init__(self, driver: Any, limit: float | None) -> None:
        self.limit = limit
        """The seconds for which a statement may wait for its answer. None is no limit."""
        self.has_expired = False
        self._pgconn = driver.pgconn
        self._statements = self._statements_at_last_tick = 0
        self._silent_ticks = 0
        _watchdog.add(self)

    def count_statement(self) -> None:
        self._statements += 1

    def tick(self) -> None:
        """Counts ticks and not time, so that a process which was suspended does not blame the server."""
        is_waiting = self._pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE
        if is_waiting and self._statements == self._statements_at_last_tick:
            self._silent_ticks += 1
        else:
            self._statements_at_last_tick, self._silent_ticks = self._statements, 0
        if (limit := self.limit) is not None and self._silent_ticks * _TICK_SECONDS >= limit:
            self.has_expired = True
            self.shut_down()

    def shut_down(self) -> None:
        """Ends the connection. Closing it is left to the thread that uses it."""
        with (
            suppress(OSError, psycopg.OperationalError),
            socket.fromfd(self._pgconn.socket, socket.AF_INET, socket.SOCK_STREAM) as duplicate,
        ):
            # If the connection was closed meanwhile, its number may belong to another socket by now.
            if self._pgconn.status == psycopg.pq.ConnStatus.OK:
                duplicate.shutdown(socket.SHUT_RDWR)


class _Watchdog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A forked child must forget its parent's connections: shutting a socket down would end it for both."""
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, watch: Watch) -> None:
        with self._lock:
            self._watches.add(watch)
        self.start()

    def start(self) -> None:
        with self._lock, suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
            if self._watches and self._thread is None:
                self._stop = threading.Event()
                thread = threading.Thread(target=self._run, args=[self._stop], name="sagaops-watchdog", daemon=True)
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        """Ends the thread before a fork, since Python warns of forking a process that has several."""
        with self._lock:
            thread, self._thread = self._thread, None
            self._stop.set()
        if thread:
            thread.join()

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(_TICK_SECONDS):
            self._tick()

    def _tick(self) -> None:
        with self._lock:
            watches = list(self._watches)
        for watch in watches:
            watch.tick()


_watchdog = _Watchdog()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_watchdog.stop, after_in_parent=_watchdog.start, after_in_child=_watchdog.reset)
