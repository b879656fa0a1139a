"""A worker's background threads for wake-ups and pruning."""

import threading
import time
from collections.abc import Callable

from sagaops_engine.errors import LedgerError
from sagaops_engine.runtime.connection_limit import ConnectionLimit
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import retention
from sagaops_engine.store.database import Database
from sagaops_engine.values.times import to_micros


def keep_listening(database: Database, stop: threading.Event, wake: Callable[[bool], None]) -> None:
    while not stop.is_set():
        try:
            with database.translating_errors():
                database.dialect.listen(database.engine, stop, wake)
        except LedgerError:
            stop.wait(0.25)  # The worker polls meanwhile, and reports the error.


def keep_pruning(session: WorkerSession, connections: ConnectionLimit, stop: threading.Event) -> None:
    """Spends at most about a tenth of its time pruning, and a hundredth finding that there is nothing to prune."""
    settings = session.settings
    pause = settings.sweep_interval
    while not stop.wait(pause):
        busy, pruned = 0.0, 0
        try:
            started = time.monotonic()
            steps = retention.prune(session.database, to_micros(settings.retention), session.catalog.definitions)
            while True:
                with connections.taking_one():
                    if (count := next(steps, None)) is None:
                        break
                took = time.monotonic() - started
                busy, pruned = busy + took, pruned + count
                if stop.wait(9 * took):
                    return
                started = time.monotonic()
        except LedgerError as error:
            log.warning("Pruning is put off. %s", error)
        if pruned:
            log.info("Pruned %d finished instances", pruned)
        pause = max(settings.sweep_interval, 0 if pruned else min(100 * busy, 3600))
