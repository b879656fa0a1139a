"""Makes sure that a forked child inherits no open connection.

In a child that has inherited one, SQLite believes that it holds the parent's locks, even on new connections.
"""

import os
import threading
import weakref
from collections import Counter

from sqlalchemy import Engine

_LONGEST_WAIT = 5

engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class _Gate:
    """Threads hold it while they use SQLite. A fork waits for them to finish, and keeps others out until it is done."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._users: Counter[int] = Counter()
        self.is_closing = False

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            while self.is_closing and me not in self._users:
                self._changed.wait()
            self._users[me] += 1

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        with self._changed:
            self._users[me] -= 1
            if self._users[me] <= 0:
                del self._users[me]
                self._changed.notify_all()

    def _close(self) -> None:
        self._changed.acquire()
        self.is_closing = True
        self._changed.wait_for(lambda: self._users.keys() <= {threading.get_ident()}, _LONGEST_WAIT)
        for engine in list(engines):
            engine.dispose()

    def _open(self) -> None:
        self.is_closing = False
        self._changed.notify_all()
        self._changed.release()

    def _start_child(self) -> None:
        self._reset()
        # PostgreSQL's users pass no gate, so one may have connected, or be connecting, since the pools were emptied.
        for engine in list(engines):
            engine.dispose(close=False)


gate = _Gate()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=gate._close, after_in_parent=gate._open, after_in_child=gate._start_child)
