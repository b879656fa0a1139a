"""The ORM connections of a worker.

Django keeps a connection for each thread, and a worker has many threads. So an attempt borrows its connections from a
shared pool, and gives them back when it ends.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django import db

KEPT_WHILE_IDLE = 2
"""How many connections to each database a worker with no work keeps, where `CONN_MAX_AGE` allows any."""
_IDLE_SECONDS = 1.0
_STEPS_ON_A_SERVER = 16
"""With the ledger's 10, two workers then take about half of PostgreSQL's default of 100 connections."""


def most_steps_on(connection: Any) -> int:
    """How many steps a worker should run at once, given that each may hold a connection to this database."""
    if pool := getattr(connection, "pool", None):  # More would wait for a connection, and could time out.
        return int(pool.max_size)
    return sys.maxsize if connection.vendor == "sqlite" else _STEPS_ON_A_SERVER


@contextmanager
def installed(wrappers: Iterable[Any]) -> Iterator[None]:
    """Makes these the connections that the ORM uses on this thread."""
    earlier = {each.alias: each for each in db.connections.all(initialized_only=True)}
    with ExitStack() as stack:
        for wrapper in wrappers:
            if wrapper.alias in earlier:
                stack.callback(db.connections.__setitem__, wrapper.alias, earlier[wrapper.alias])
            else:
                stack.callback(db.connections.__delitem__, wrapper.alias)
            db.connections[wrapper.alias] = wrapper
            wrapper.inc_thread_sharing()
            stack.callback(wrapper.dec_thread_sharing)
        yield


class OrmConnectionPool:
    """Sets of Django connections, one to each database. Without `keeps_open`, each is closed after its attempt."""

    def __init__(self, *, keeps_open: bool) -> None:
        self._keeps_open = keeps_open
        self._reset()

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._idle: deque[tuple[float, list[Any]]] = deque()
        """With the time at which each was given back, oldest first."""
        self._is_trimming = False

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Does for an attempt what Django does at the start and the end of a request."""
        wrappers = self._take()
        try:
            with installed(wrappers):
                db.reset_queries()
                db.close_old_connections()
                for wrapper in wrappers:  # Even without CONN_HEALTH_CHECKS, or a stale one would fail the attempt.
                    wrapper.health_check_enabled = True
                try:
                    yield
                finally:
                    db.close_old_connections()
        finally:
            self._give_back(wrappers)

    def close(self) -> None:
        """Closes the idle connections."""
        self._close_idle(keep=0, idle_for=0)

    def _take(self) -> list[Any]:
        if self._pid != os.getpid():  # A forked child must not use its parent's sockets.
            self._reset()
        with self._lock:
            if self._idle:
                return self._idle.pop()[1]
        wrappers = [db.connections.create_connection(alias) for alias in db.connections]
        for wrapper in wrappers:
            wrapper.inc_thread_sharing()
        return wrappers

    def _give_back(self, wrappers: list[Any]) -> None:
        if not self._keeps_open or any(wrapper.in_atomic_block for wrapper in wrappers):
            _close(wrappers)
            return
        with self._lock:
            self._idle.append((time.monotonic(), wrappers))
            if len(self._idle) > KEPT_WHILE_IDLE and not self._is_trimming:
                self._is_trimming = True
                threading.Thread(target=self._trim, name="sagaops-orm-trimmer", daemon=True).start()

    def _trim(self) -> None:
        """It waits, so that a busy worker does not connect again after each batch."""
        while True:
            time.sleep(_IDLE_SECONDS / 2)
            self._close_idle(KEPT_WHILE_IDLE, _IDLE_SECONDS)
            with self._lock:
                if len(self._idle) <= KEPT_WHILE_IDLE:
                    self._is_trimming = False
                    return

    def _close_idle(self, keep: int, idle_for: float) -> None:
        if self._pid != os.getpid():
            self._reset()
        surplus, latest = [], time.monotonic() - idle_for
        with self._lock:
            while len(self._idle) > keep and self._idle[0][0] <= latest:
                surplus += self._idle.popleft()[1]
        _close(surplus)


def _close(wrappers: list[Any]) -> None:
    for wrapper in wrappers:
        with suppress(db.Error):
            wrapper.close()
