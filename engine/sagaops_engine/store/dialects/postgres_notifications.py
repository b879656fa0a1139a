"""How publishers wake the workers with NOTIFY, and how workers listen."""

import time
from collections.abc import Callable
from threading import Event

from sagaops_engine.store.dialects.postgres_sessions import ServerSession

_GAP_SECONDS = 0.004
_STREAM, _STREAM_GAP_SECONDS = 3, 0.03
"""So many more events within the gap show a stream, which workers gather for a while before they claim it."""
_POOLER_POLL_SECONDS = 0.05


class NotifyThrottle:
    """NOTIFY takes a global lock at commit. A woken worker keeps looking for a while, so a burst needs only one."""

    _notified_at = 0.0
    _unannounced = 0

    def lets_one_pass(self) -> bool:
        gap = _STREAM_GAP_SECONDS if self._unannounced >= _STREAM else _GAP_SECONDS
        if time.monotonic() - self._notified_at < gap:
            self._unannounced += 1
            return False
        self._notified_at, self._unannounced = time.monotonic(), 0
        return True


def listen(
    session: ServerSession, channel: str, silence_limit: float, stop: Event, wake: Callable[[bool], None]
) -> None:
    """As `Dialect.listen`. Behind a pooler no notification would arrive, so there it polls."""
    session.watch.limit = silence_limit
    if not session.is_direct:
        while not stop.wait(_POOLER_POLL_SECONDS):
            wake(False)
        return
    while not stop.is_set():
        session.driver.execute(f"LISTEN {channel}")  # Repeated, to find out if the connection has died.
        wake(False)
        renew_at = time.monotonic() + silence_limit
        while not stop.is_set() and time.monotonic() < renew_at:
            for _ in session.driver.notifies(timeout=0.25, stop_after=1):
                wake(True)
