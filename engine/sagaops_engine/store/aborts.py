"""Ends a transaction from another thread, while users' code hangs with its connection."""

import threading
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from sagaops_engine.store.dialects import Dialect


class AbortableTransaction:
    """The transaction that is open on `connection`, while users' code has it.

    The code's own thread calls `release` if the code returned in time, and `discard` if it was abandoned.
    """

    def __init__(self, dialect: Dialect, connection: Connection) -> None:
        self._dialect, self._connection = dialect, connection
        self._driver: Any = connection.connection.driver_connection
        self._is_aborted = False
        self._aborting = threading.Lock()
        dialect.set_abort_check(self._driver, lambda: self._is_aborted)

    def release(self) -> None:
        self._dialect.set_abort_check(self._driver, None)

    def abort(self) -> None:
        """Rolls back and frees the locks, and leaves the connection unable to write. It may wait for the database."""
        with self._aborting:
            if self._is_aborted:
                return
            self._is_aborted = True
            if self._connection.closed or self._connection.invalidated:
                return
            # The pool gets its place back, and never hands this connection to anybody else.
            self._connection.detach()
            # The connection is not closed here: either driver may crash if that happens in the middle of a call.
            with suppress(self._connection.dialect.loaded_dbapi.Error, OSError):
                self._dialect.abort(self._driver)

    def discard(self) -> None:
        """Closes the connection, once any other thread's `abort` is done with it."""
        self.abort()
        if not self._connection.closed:
            self._connection.invalidate()
            self._connection.close()
