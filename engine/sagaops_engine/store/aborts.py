"""Ends a transaction from another thread, while users' code hangs with its connection."""

import socket
import sqlite3
import threading
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

_CANCEL_SECONDS = 2
_INSTRUCTIONS_BETWEEN_CHECKS = 1_000_000


class AbortableTransaction:
    """The transaction that is open on `connection`, while users' code has it.

    The code's own thread calls `release` if the code returned in time, and `discard` if it was abandoned.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._is_aborted = False
        self._aborting = threading.Lock()
        if isinstance(self._driver, sqlite3.Connection):
            # `interrupt` would not do: while a cursor is left open, it also interrupts the ROLLBACK.
            self._driver.set_progress_handler(lambda: self._is_aborted, _INSTRUCTIONS_BETWEEN_CHECKS)

    def release(self) -> None:
        if isinstance(self._driver, sqlite3.Connection):
            with suppress(sqlite3.ProgrammingError):  # The code has closed it.
                self._driver.set_progress_handler(None, 0)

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
                (_abort_sqlite if isinstance(self._driver, sqlite3.Connection) else _abort_postgres)(self._driver)

    def discard(self) -> None:
        """Closes the connection, once any other thread's `abort` is done with it."""
        self.abort()
        if not self._connection.closed:
            self._connection.invalidate()
            self._connection.close()


def _abort_sqlite(driver: sqlite3.Connection) -> None:
    # In this order, because outside a transaction a late statement would commit by itself.
    driver.execute("PRAGMA query_only = ON")
    driver.rollback()


def _abort_postgres(driver: Any) -> None:
    """The server rolls back when the socket closes, but notices that only between statements."""
    with socket.socket(fileno=socket.dup(driver.fileno())) as same_socket:
        try:
            driver.cancel_safe(timeout=_CANCEL_SECONDS)
        finally:
            same_socket.shutdown(socket.SHUT_RDWR)
