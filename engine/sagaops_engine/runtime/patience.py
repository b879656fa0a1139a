"""Waits out trouble with the ledger's database."""

import time
from collections.abc import Callable
from typing import TypeVar

from sagaops_engine.errors import LedgerLockedError, LedgerUnavailableError
from sagaops_engine.runtime.reporting import log

Value = TypeVar("Value")


class Patience:
    """Waits for as long as it takes, until `limit` is set to the seconds that it may still lose in all."""

    def __init__(self, longest_pause: float, limit: float | None = None) -> None:
        self.limit = limit
        self._longest_pause = longest_pause
        self._trouble_since: float | None = None

    def persist(self, call: Callable[[], Value], *, locks_too: bool = True) -> Value:
        while True:
            started = time.monotonic()
            try:
                value = call()
            except LedgerUnavailableError as error:
                if isinstance(error, LedgerLockedError) and not locks_too:
                    raise
                if self.limit is not None:
                    self.limit -= time.monotonic() - started
                    if self.limit <= 0:
                        raise
                self.pause(error)
            else:
                self.recovered()
                return value

    def pause(self, error: LedgerUnavailableError) -> None:
        now = time.monotonic()
        if (since := self._trouble_since) is None:
            self._trouble_since = since = now
            log.warning("Waiting for the database. %s", error)
        seconds = min(self._longest_pause, 0.005 + (now - since) / 2)
        time.sleep(seconds)
        if self.limit is not None:
            self.limit -= seconds

    def recovered(self) -> None:
        if self._trouble_since is not None:
            self._trouble_since = None
            log.info("The database is back")
