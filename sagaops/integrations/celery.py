"""Has Celery workers run the sagas.

A message carries no work. It is a hint that something may be due, and the task that gets it runs the engine's own
worker for a while. So lost, doubled and reordered messages cost time at most.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from signal import SIGTERM
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event

from sagaops_engine.app import App
from sagaops_engine.errors import ConfigurationError, WorkerStuckError
from sagaops_engine.runtime.admission import Admitter
from sagaops_engine.runtime.leases import heartbeat
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.values.times import Duration, to_seconds

try:
    from celery import Celery, signals
except ImportError as error:
    raise ConfigurationError(
        "Celery needs the celery extra. In a checkout of sagaops, run: pip install '.[celery]'"
    ) from error

_TURN_SECONDS = 10
"""A task takes no new work after this long, so that Celery can share its slots and shut down."""
_RECRUIT_SECONDS = 1
_GATHER_SECONDS = 0.02
_HINT_LIFETIME = 120
"""As `expiration`, which an AMQP broker counts. With `expires`, a worker with a fast clock would drop every hint."""
_PRUNE_SECONDS = 600

_installed_queues: "WeakKeyDictionary[Celery, set[str]]" = WeakKeyDictionary()


def install(
    celery: Celery,
    app: App,
    *,
    queue: str = "sagaops",
    maintenance_queue: str = "sagaops-maintenance",
    poll: Duration = 5,
    concurrency: int | None = None,
) -> None:
    """Adds the tasks and beat entries to `celery`, and has every publish of `app` send a hint.

    `poll` is how often beat sends a hint anyway. `concurrency` is how many steps one task runs at once.
    """
    app.worker(concurrency)  # So that a bad value is refused here, and not in every task.
    try:
        if not (seconds := to_seconds(poll)):
            raise ValueError("must be more than zero")
    except ValueError as error:
        raise ConfigurationError(f"poll {error}.") from None
    if queue in _installed_queues.setdefault(celery, set()):
        raise ConfigurationError(f"This Celery app has sagas on the queue {queue!r} already. Give these another queue.")
    _installed_queues[celery].add(queue)
    fleet = _Fleet(celery, app, queue, seconds, concurrency or app.default_concurrency)
    # Nothing here may read `celery.tasks`, `celery.conf` or an attribute of a task. That would send the signals
    # `on_after_configure` and `on_after_finalize` before the application has connected to them.
    for name, function, its_queue, every, arguments in (
        (f"{queue}.work", fleet.work, queue, seconds, [True]),
        (f"{queue}.sweep", app.sweep, maintenance_queue, app.settings.sweep_interval, []),
        (f"{queue}.prune", app.prune, maintenance_queue, _PRUNE_SECONDS, []),
    ):
        celery.task(_as_function(function), name=name, ignore_result=True, shared=False)
        _schedule(celery, name, arguments, its_queue, every)
    app.publish_listeners.append(fleet.published)
    for signal in (signals.worker_process_shutdown, signals.worker_shutdown):
        signal.connect(fleet.leave)


def _schedule(celery: Celery, task: str, arguments: list[bool], queue: str, every: float) -> None:
    def add_entry(**_: object) -> None:
        signature = celery.signature(task, arguments)
        celery.add_periodic_task(every, signature, name=task, queue=queue, expiration=every + _HINT_LIFETIME)

    add_entry()
    # Again when beat starts, in case the application has replaced `beat_schedule` since.
    celery.on_after_finalize.connect(add_entry, weak=False)


def _as_function(method: Callable[..., object]) -> Callable[..., object]:
    def call(*arguments: object) -> object:
        return method(*arguments)

    return call


class _Fleet:
    def __init__(self, celery: Celery, app: App, queue: str, poll: float, concurrency: int) -> None:
        self._celery, self._app, self._queue, self._poll, self._concurrency = celery, app, queue, poll, concurrency
        self._forget_threads()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._lock, self._presence = threading.Lock(), ExitStack()
        self._session: WorkerSession | None = None
        self._is_hint_wanted = self._is_hinting = False

    def published(self, connection: Connection | None) -> None:
        if connection is None:
            self._hint_soon()
        elif not event.contains(connection, "commit", self._hint_soon):
            event.listen(connection, "commit", self._hint_soon)

    def work(self, is_from_beat: bool = False) -> None:
        """A hint that finds nothing sends no other, so doubled ones die out."""
        session = self._be_present()
        if was_due := _is_due(session):
            worker = self._app.worker(self._concurrency, maintenance=False)
            with _after(_TURN_SECONDS, worker.stop), _after(_RECRUIT_SECONDS, self._hint_soon):
                try:
                    worker.work(drain=True, wait_for_others=False)
                except WorkerStuckError:
                    # Celery replaces a prefork child. With another pool it shuts down, for its supervisor to restart.
                    os.kill(os.getpid(), SIGTERM)
                    raise
        seconds = Admitter(session).seconds_until_due() if was_due or is_from_beat else None
        if seconds is not None and seconds < self._poll:
            self._hint(max(seconds, 0))

    def leave(self, **_: object) -> None:
        self._presence.close()

    def _be_present(self) -> WorkerSession:
        """A heartbeat between tasks, so that operators see a live worker and dead ones are noticed."""
        app = self._app
        with self._lock:
            if self._session is None:
                app.database.check()
                self._session = WorkerSession(app.database, app.catalog, app.settings, concurrency=self._concurrency)
                self._presence.enter_context(heartbeat(self._session, self._hint_soon))
            return self._session

    def _hint_soon(self, *_: object) -> None:
        """On a thread, so that a publisher neither waits for the broker nor fails with it."""
        with self._lock:
            self._is_hint_wanted = True
            if not self._is_hinting:
                self._is_hinting = True
                threading.Thread(target=self._keep_hinting, name="sagaops-hints", daemon=True).start()

    def _keep_hinting(self) -> None:
        while True:
            time.sleep(_GATHER_SECONDS)  # Also for a caller's commit, which SQLAlchemy announces before it is made.
            with self._lock:
                self._is_hinting, self._is_hint_wanted = self._is_hint_wanted, False
                if not self._is_hinting:
                    return
            self._hint(0)

    def _hint(self, seconds: float) -> None:
        options = {"countdown": seconds or None, "expiration": seconds + _HINT_LIFETIME, "retry": False}
        try:
            self._celery.send_task(f"{self._queue}.work", queue=self._queue, ignore_result=True, **options)
        except Exception as error:
            log.warning("The broker did not take a hint, so the work waits for beat's next one. %s", error)


def _is_due(session: WorkerSession) -> bool:
    seconds = Admitter(session).seconds_until_due()
    return seconds is not None and seconds <= 0


@contextmanager
def _after(seconds: float, call: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(seconds, call)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
