"""The worker's loop: commit what has finished, claim what is due, and sleep when there is neither."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from sagaops_engine.decisions.failures import CRASHES_TO_ISOLATE
from sagaops_engine.decisions.outcomes import NotStarted
from sagaops_engine.errors import LedgerLockedError, LedgerUnavailableError
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.leases import beat_seconds, heartbeat
from sagaops_engine.runtime.performer import Performed, Performer, StepObserver
from sagaops_engine.runtime.pool import Pool
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.shift import Shift
from sagaops_engine.runtime.signals import stopping_on_signals
from sagaops_engine.runtime.upkeep import keep_listening, keep_pruning
from sagaops_engine.store import registry

Value = TypeVar("Value")

DEFAULT_CONCURRENCY = 64
_MOST_AHEAD = 1000
"""Instances held beyond the concurrency, when steps are quick."""
_LONGEST_QUEUED = 0.25
_SLOW_POLL, _QUICK_POLL, _QUICK_POLL_SPELL = 0.25, 0.005, 0.05
_STREAM, _LINGER = 4, 0.02
"""A claim of this many that empties the queue shows a stream of events. The next one waits, to be worth its cost."""
_LAST_TRY_SECONDS = 5
"""How long a stopping worker waits for a database that is away."""


class Worker:
    """Runs once: make a new one to run again."""

    def __init__(self, shift: Shift, *, maintenance: bool = True) -> None:
        self._shift, self._maintenance = shift, maintenance
        self._concurrency = shift.registration.concurrency
        self._performer = Performer(shift, self._persist)
        self._steps = Pool(self._concurrency, self._performer, self._receive)
        # One at a time: local commands so that they keep their order, suspects so that a crash has one culprit.
        self._locals, self._suspects = (Pool(1, self._performer, self._receive) for _ in range(2))
        self._inbox: deque[Performed | BaseException] = deque()
        self._alarm: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe to use in a signal handler.
        self._held = self._ahead = 0
        self._is_due, self._may_be_due = True, False
        self._stirred_at = self._next_look = self._next_claim = self._next_sweep = 0.0
        self._trouble_since: float | None = None
        self._is_over = threading.Event()

    @property
    def id(self) -> str:
        return self._shift.id

    def observe(self, observer: StepObserver) -> None:
        """Has `observer` told of every try: saga, row name, whether it raised, and seconds. It must not raise."""
        self._performer.observer = observer

    def run(self, *, drain: bool = False) -> None:
        """Works until `stop`, or with `drain` until nothing is due or running. On the main thread, signals stop it."""
        with stopping_on_signals(self.stop), _old_objects_frozen():
            self.work(drain=drain)

    def work(self, *, drain: bool = False) -> None:
        """As `run`, and leaves signals alone."""
        with self._on_duty():
            while self._held or not self._shift.is_ending:
                self._commit_finished()
                self._claim_due()
                if drain and not (self._held or self._is_due or self._may_be_due or self._is_anything_running()):
                    break
                self._sleep()

    def stop(self) -> None:
        """Asks `run` to return once the running steps have committed. Safe from any thread."""
        self._shift.is_ending = True
        self._alarm.put(None)

    @contextmanager
    def _on_duty(self) -> Iterator[None]:
        shift, database = self._shift, self._shift.database
        if self._is_over.is_set():
            raise RuntimeError("A worker runs once. Make a new one with app.worker().")
        database.check()
        outlines = [shift.catalog.outlines[name] for name in shift.fingerprints]
        self._persist(lambda: registry.store_outlines(database, outlines, as_current=True))
        if any(command.effect == "once" for command in shift.catalog.commands.values()):
            self._warn_of_doubts()
        with ExitStack() as stack:
            stack.enter_context(heartbeat(shift, lambda: self._wake(True)))
            for pool in (self._steps, self._locals, self._suspects, self._performer.loop):
                stack.callback(pool.close)
            stack.callback(self._is_over.set)
            _start("sagaops-listener", keep_listening, database, self._is_over, self._wake)
            if self._maintenance:
                _start("sagaops-pruner", keep_pruning, database, shift.settings, self._is_over)
            log.info("Worker %s started on %s", self.id, database.address)
            yield
        log.info("Worker %s stopped", self.id)

    def _warn_of_doubts(self) -> None:
        if doubts := self._persist(lambda: registry.count_doubts(self._shift.database)):
            log.warning("%d commands are in doubt and wait for an operator: sagaops events --status in_doubt", doubts)

    def _receive(self, performed: Performed | BaseException) -> None:
        self._inbox.append(performed)
        if self._alarm.empty():
            self._alarm.put(None)

    def _wake(self, is_likely: bool) -> None:
        self._is_due, self._may_be_due = self._is_due or is_likely, True
        if is_likely:
            self._stirred_at = time.monotonic()
        if self._alarm.empty() and self._room() and time.monotonic() >= self._next_claim:
            self._alarm.put(None)

    def _room(self) -> int:
        return 0 if self._shift.is_ending else max(0, self._concurrency + self._ahead - self._held)

    def _commit_finished(self) -> None:
        results, following, done = [], [], len(self._inbox)
        for performed in (self._inbox.popleft() for _ in range(done)):
            if isinstance(performed, Result):
                results.append(performed)
            elif isinstance(performed, list):
                following += performed
                self._held -= 1
            else:
                raise performed
        withdrawn = self._withdraw()
        if withdrawn:
            self._ahead = 0
        elif done:
            self._ahead = min(_MOST_AHEAD, max(2 * done - self._concurrency, self._ahead * 7 // 8))
        if results := results + [Result(job, NotStarted()) for job in withdrawn]:
            following += self._commit(results)
        self._submit(following)
        self._may_be_due = self._may_be_due or bool(done or withdrawn)

    def _withdraw(self) -> list[Job]:
        """Work that was claimed ahead goes back if steps turn slow, so that other workers can have it."""
        if self._shift.is_ending:
            return [job for pool in (self._steps, self._locals, self._suspects) for job in pool.withdraw(0)]
        return self._steps.withdraw(_LONGEST_QUEUED)

    def _commit(self, results: list[Result]) -> list[Job]:
        try:
            following = self._persist(lambda: self._shift.commit(results), locks_too=False)
        except Exception as error:
            if isinstance(error, LedgerUnavailableError) and not isinstance(error, LedgerLockedError):
                raise
            log.warning("A batch could not be committed, so each result commits by itself. %s", error)
            self._steps.submit(results)
            return []
        self._held -= len(results)
        return following

    def _claim_due(self) -> None:
        now, room = time.monotonic(), self._room()
        if now >= self._next_sweep:
            self._next_sweep = now + self._shift.settings.sweep_interval
            self._persist(lambda: self._shift.release_unconfirmed(forget=True))
        if not room or now < self._next_claim:
            return
        try:
            if not self._is_due and (self._may_be_due or now >= self._next_look):
                self._look()
            if self._is_due:
                self._is_due = False
                claim = self._shift.claim(room)
                self._submit(claim.jobs)
                self._is_due = self._is_due or (claim.found_any and claim.may_be_more)
                self._may_be_due = claim.found_any and not claim.jobs
                self._next_look = time.monotonic() + _QUICK_POLL
                if len(claim.jobs) >= _STREAM and not claim.may_be_more:
                    self._next_claim = time.monotonic() + _LINGER
                self._recovered()
        except LedgerUnavailableError as error:
            self._is_due = True
            if not self._shift.is_ending:
                self._wait_out(error)
                with suppress(LedgerUnavailableError):
                    self._shift.release_unconfirmed(forget=False)

    def _look(self) -> None:
        self._may_be_due = False
        seconds, now = self._shift.seconds_until_due(), time.monotonic()
        poll = _QUICK_POLL if now - self._stirred_at < _QUICK_POLL_SPELL else _SLOW_POLL
        self._is_due = self._is_due or (seconds is not None and seconds <= 0)
        self._next_look = now + min(poll, poll if seconds is None else seconds)
        self._recovered()

    def _is_anything_running(self) -> bool:
        seconds = self._persist(lambda: self._shift.seconds_until_due(leased_too=True))
        if seconds is None or seconds > 0:
            return False
        self._next_look = min(self._next_look, time.monotonic() + 4 * _QUICK_POLL)
        return True

    def _submit(self, jobs: list[Job]) -> None:
        self._held += len(jobs)
        apart = {job for job in jobs if job.is_local or job.row.detail.crashes >= CRASHES_TO_ISOLATE}
        self._steps.submit([job for job in jobs if job not in apart])
        for job in sorted(apart, key=lambda job: job.row.id or 0):
            (self._suspects if job.row.detail.crashes >= CRASHES_TO_ISOLATE else self._locals).submit([job])

    def _sleep(self) -> None:
        if not self._room():
            seconds = _LONGEST_QUEUED / 2 if self._held else 0
        else:
            wanted_at = 0 if self._is_due or self._may_be_due else self._next_look
            seconds = max(wanted_at, self._next_claim) - time.monotonic()
        with suppress(Empty):
            self._alarm.get(timeout=0 if self._inbox else max(0, seconds))

    def _persist(self, call: Callable[[], Value], locks_too: bool = True) -> Value:
        """Waits out trouble with the database, for as long as it takes unless the worker is stopping."""
        while True:
            try:
                value = call()
            except LedgerUnavailableError as error:
                if self._is_over.is_set() or (isinstance(error, LedgerLockedError) and not locks_too):
                    raise
                self._wait_out(error)
            else:
                self._recovered()
                return value

    def _wait_out(self, error: LedgerUnavailableError) -> None:
        now = time.monotonic()
        if (since := self._trouble_since) is None:
            self._trouble_since = since = now
            log.warning("Waiting for the database. %s", error)
        if self._shift.is_ending and now - since > _LAST_TRY_SECONDS:
            raise error
        time.sleep(min(beat_seconds(self._shift.settings.lease) / 4, 0.005 + (now - since) / 2))

    def _recovered(self) -> None:
        if self._trouble_since is not None:
            self._trouble_since = None
            log.info("The database is back")


@contextmanager
def _old_objects_frozen() -> Iterator[None]:
    """Batches live just long enough to set off full collections, which would walk every imported module each time."""
    if gc.get_freeze_count() or threading.current_thread() is not threading.main_thread():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _start(name: str, target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name=name, daemon=True).start()
