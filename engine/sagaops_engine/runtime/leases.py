"""Keeps this worker's leases alive, and revokes those of workers that have died."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from sagaops_engine.errors import LedgerError
from sagaops_engine.runtime.calling.timekeeper import Timekeeper
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import registry
from sagaops_engine.store.database import Database
from sagaops_engine.store.running import ListedTry, write_running
from sagaops_engine.values.times import SECOND, Micros


def beat_seconds(lease: float) -> float:
    return min(lease / 12, 1.0)


def grace_seconds(lease: float) -> float:
    """Long enough for a live worker to reconnect and beat."""
    return 2.5 * beat_seconds(lease)


class LeaseMonitor:
    """Finds dead workers and revokes their leases.

    Silence alone proves nothing: after an outage every worker looks dead. So a worker is revoked only if it stays
    silent through a grace period in which the monitor itself had contact.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._suspects: dict[tuple[str, Micros], float] = {}
        self._looked_at = 0.0

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def lost_contact(self) -> None:
        self._suspects = {}

    def look(self, connection: Connection, now: Micros, interval: float) -> list[str]:
        """Call it every `interval` seconds. Returns the workers whose leases it revoked."""
        moment = self._monotonic()
        known = self._suspects if moment - self._looked_at < 2.5 * interval else {}
        self._suspects, self._looked_at, revoked = {}, moment, []
        for worker, seen_at, lease in registry.last_seen(connection):
            seconds, silence = lease / SECOND, (now - seen_at) / SECOND
            if silence < seconds - grace_seconds(seconds) - 3 * beat_seconds(seconds):
                continue
            since = known.get((worker, seen_at), moment)
            if moment - since < grace_seconds(seconds):
                self._suspects[worker, seen_at] = since
            elif registry.revoke(connection, worker, seen_at):
                log.warning("The worker %s has been silent for %.1f s. Its work is free to take.", worker, silence)
                revoked.append(worker)
        return revoked


def sweep(database: Database) -> int:
    """Revokes the leases of dead workers and returns their number. If there are any, it takes the grace period."""
    monitor, revoked, interval = LeaseMonitor(), 0, 0.1
    for _ in range(100):
        with database.write() as connection:
            revoked += len(monitor.look(connection, database.now(connection), interval * 4))
        if not monitor.has_suspects:
            break
        time.sleep(interval)
    return revoked


@contextmanager
def heartbeat(
    session: WorkerSession,
    on_revoked: Callable[[], None],
    is_busy: Callable[[], bool] = bool,
    timekeeper: Timekeeper | None = None,
) -> Iterator[None]:
    """Beats on a thread of its own. On the way out, whatever the session still holds is free to take.

    If an exception leaves steps running, it beats on for as long as `is_busy`, so that nobody starts them again.
    Each beat also shows operators the tries that `timekeeper` knows of.
    """
    stop, monitor, database = threading.Event(), LeaseMonitor(), session.database
    interval = beat_seconds(session.settings.lease)
    listed: list[ListedTry] | None = []  # What the worker's row says, if that is known.

    has_beaten = False

    def beat() -> float:
        """Returns the seconds until the next one."""
        nonlocal listed, has_beaten
        has_beaten = True
        try:
            with database.write() as connection:
                now = database.now(connection)
                registry.register(database, connection, session.registration, now)
                tries = timekeeper.listed_tries(now) if timekeeper else []
                if tries != listed:
                    write_running(connection, session.id, tries)
                revoked = monitor.look(connection, now, interval)
                session.rivals = registry.count_alike(connection, session.registration)
        except LedgerError:
            monitor.lost_contact()
            listed = None
            return interval / 4
        listed = tries
        if revoked:
            on_revoked()
        return interval

    def keep_beating() -> None:
        pause = interval
        while not stop.wait(pause):
            pause = beat()
        while is_busy():
            time.sleep(min(beat(), 0.1))
        if has_beaten or not session.has_left:
            with suppress(LedgerError), session.leaving():
                pass

    thread = threading.Thread(target=keep_beating, name="sagaops-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        # A silent database must not hold up the exit. The leases then run out by themselves.
        thread.join(0 if is_busy() else 3)
