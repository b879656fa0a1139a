"""Waits out an outage of the ledger's database."""

import time
from collections.abc import Callable
from typing import TypeVar

from sagaops_engine.errors import LedgerLockedError, LedgerUnavailableError
from sagaops_engine.runtime.reporting import log

Value = TypeVar("Value")
_REMINDER_SECONDS = 60


class DatabaseRetry:
    """Retries a database call with backoff. `limit` is the total time allowed, in seconds; None retries for ever."""

    def __init__(self, longest_pause: float, limit: float | None = None) -> None:
        self.limit = limit
        self._longest_pause = longest_pause
        self._failing_since: float | None = None
        self._logged_at = 0.0

    def call(self, function: Callable[[], Value], *, retry_locks: bool = True) -> Value:
        while True:
            started = time.monotonic()
            try:
                value = function()
            except LedgerUnavailableError as error:
                if isinstance(error, LedgerLockedError) and not retry_locks:
                    raise
                if self.limit is not None:
                    self.limit -= time.monotonic() - started
                    if self.limit <= 0:
                        raise
                self.back_off(error)
            else:
                self.recovered()
                return value

    def back_off(self, error: LedgerUnavailableError) -> None:
        """Sleeps after a failure: briefly at first, and longer as the outage goes on."""
        now = time.monotonic()
        since = self._failing_since
        if since is None or now - self._logged_at > _REMINDER_SECONDS:
            self._logged_at = now
            log.warning("Waiting for the database. %s", error)
        if since is None:
            self._failing_since = since = now
        seconds = min(self._longest_pause, 0.005 + (now - since) / 2)
        time.sleep(seconds)
        if self.limit is not None:
            self.limit -= seconds

    def recovered(self) -> None:
        if self._failing_since is not None:
            self._failing_since = None
            log.info("The database is back")
