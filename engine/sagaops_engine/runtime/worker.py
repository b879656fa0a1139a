"""The worker's loop: commit what has finished, claim what is due, and sleep when there is neither."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sagaops_engine.decisions.failures import CRASHES_TO_ISOLATE
from sagaops_engine.decisions.outcomes import NotStarted
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.errors import LedgerError, LedgerLockedError, LedgerUnavailableError
from sagaops_engine.runtime.alarm import Alarm
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.leases import beat_seconds, heartbeat
from sagaops_engine.runtime.pacing import Pace
from sagaops_engine.runtime.patience import Patience
from sagaops_engine.runtime.performer import Performed, Performer, StepObserver
from sagaops_engine.runtime.pool import Pool
from sagaops_engine.runtime.process import taking_charge
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.shift import Shift
from sagaops_engine.runtime.upkeep import keep_listening, keep_pruning
from sagaops_engine.store import registry

DEFAULT_CONCURRENCY = 64
_LONGEST_QUEUED = 0.25
_LAST_TRY_SECONDS = 5
"""How long a stopping worker waits for a database that is away."""


class Worker:
    """Runs once: make a new one to run again."""

    def __init__(self, shift: Shift, *, maintenance: bool = True) -> None:
        self._shift, self._maintenance = shift, maintenance
        self._pace = Pace(shift.registration.concurrency)
        self._patience = Patience(beat_seconds(shift.settings.lease) / 4)
        self._performer = Performer(shift, self._patience.persist)
        self._steps = Pool(shift.registration.concurrency, self._performer, self._receive)
        # One at a time: local commands so that they keep their order, suspects so that a crash has one culprit.
        self._locals, self._suspects = (Pool(1, self._performer, self._receive) for _ in range(2))
        self._pools = (self._steps, self._locals, self._suspects)
        self._inbox: deque[Performed | BaseException] = deque()
        self._alarm = Alarm()
        self._held = 0
        self._is_due, self._may_be_due, self._has_results = True, False, False
        self._next_sweep = 0.0
        self._is_over = threading.Event()

    @property
    def id(self) -> str:
        return self._shift.id

    def observe(self, observer: StepObserver) -> None:
        """Has `observer` told of every try: saga, row name, whether it raised, and seconds. It must not raise."""
        self._performer.observer = observer

    def run(self, *, drain: bool = False) -> None:
        """Works until `stop`, or with `drain` until nothing is due or running. On the main thread, signals stop it."""
        with taking_charge(self.stop):
            self.work(drain=drain)

    def work(self, *, drain: bool = False, wait_for_others: bool = True) -> None:
        """As `run`, and leaves signals alone. Without `wait_for_others`, a drain ignores other workers' steps."""
        with self._on_duty(listens=not drain):
            while self._held or not self._shift.is_ending:
                self._commit_finished()
                self._claim_due()
                if drain and not (self._held or self._is_due or self._is_work_left(wait_for_others)):
                    break
                self._sleep()

    def stop(self) -> None:
        """Asks `run` to return once the running steps have committed. Safe from any thread."""
        self._shift.is_ending, self._patience.limit = True, _LAST_TRY_SECONDS
        self._alarm.ring()

    @contextmanager
    def _on_duty(self, listens: bool) -> Iterator[None]:
        shift, database = self._shift, self._shift.database
        if self._is_over.is_set():
            raise RuntimeError("A worker runs once. Make a new one with app.worker().")
        shift.renew_if_forked()
        database.check()
        outlines = [shift.catalog.outlines[name] for name in shift.fingerprints]
        self._patience.persist(
            lambda: registry.store_outlines(database, outlines, shift.settings.retention, as_current=True)
        )
        self._warn_of_doubts()
        with ExitStack() as stack:
            stack.enter_context(
                heartbeat(
                    shift, lambda: self._wake(True), lambda: any(p.is_busy for p in self._pools) and self._held > 0
                )
            )
            for pool in (*self._pools, self._performer.loop):
                stack.callback(pool.close)
            stack.callback(self._is_over.set)
            stack.callback(self.stop)
            if listens:
                _start("sagaops-listener", keep_listening, database, self._is_over, self._wake)
            if self._maintenance:
                _start("sagaops-pruner", keep_pruning, shift, self._is_over)
            log.info("Worker %s started on %s", self.id, database.address)
            yield
        log.info("Worker %s stopped", self.id)

    def _warn_of_doubts(self) -> None:
        possible = any(command.effect is Effect.ONCE for command in self._shift.catalog.commands.values())
        if possible and (doubts := self._patience.persist(lambda: registry.count_doubts(self._shift.database))):
            log.warning("Commands in doubt, waiting for an operator: %d. See: sagaops events --status in_doubt", doubts)

    def _receive(self, performed: Performed | BaseException) -> None:
        self._inbox.append(performed)
        is_wanted = not self._has_results or len(self._inbox) >= self._held
        self._has_results = True
        if is_wanted:
            self._alarm.ring()

    def _wake(self, is_likely: bool) -> None:
        now = time.monotonic()
        self._may_be_due = True
        if is_likely:
            self._is_due = True
            self._pace.stirred(now)
        if self._room() and now >= self._pace.next_claim:
            self._alarm.ring()

    def _room(self) -> int:
        return 0 if self._shift.is_ending else self._pace.room(self._held)

    def _commit_time(self) -> float:
        return 0 if len(self._inbox) >= self._held else self._pace.next_commit

    def _commit_finished(self) -> None:
        if time.monotonic() < self._commit_time():
            return
        self._has_results = False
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
        if results := results + [Result(job, NotStarted()) for job in withdrawn]:
            following += self._commit(results)
        self._submit(following)
        if withdrawn:
            self._pace.claimed_too_many()
        elif done:
            self._pace.finished(done, time.monotonic())
        if done + len(withdrawn) > len(following):  # Rows may have come for an instance while it was leased.
            self._may_be_due = True

    def _withdraw(self) -> list[Job]:
        """Work that was claimed ahead goes back if steps turn slow, so that other workers can have it."""
        if self._shift.is_ending:
            return [job for pool in self._pools for job in pool.withdraw(0)]
        stuck = [job for pool in (self._locals, self._suspects) for job in pool.withdraw_if_stuck(_LONGEST_QUEUED)]
        return self._steps.withdraw(_LONGEST_QUEUED) + stuck

    def _commit(self, results: list[Result]) -> list[Job]:
        try:
            following = self._patience.persist(lambda: self._shift.commit(results, hurried=True), locks_too=False)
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
        if not room or now < self._pace.next_claim:
            return
        try:
            self._sweep(now)
            if not self._is_due and (self._may_be_due or now >= self._pace.next_look):
                self._look()
            if self._is_due:
                self._claim(room)
            self._patience.recovered()
        except LedgerUnavailableError as error:
            self._is_due, self._next_sweep = True, 0
            self._patience.pause(error)

    def _sweep(self, now: float) -> None:
        if now >= self._next_sweep:
            self._shift.release_unconfirmed(forget=self._next_sweep > 0)
            self._next_sweep = now + self._shift.settings.sweep_interval

    def _look(self) -> None:
        self._may_be_due = False
        seconds = self._shift.seconds_until_due()
        self._pace.looked(seconds, time.monotonic())
        if seconds is not None and seconds <= 0:
            self._is_due = True

    def _claim(self, room: int) -> None:
        self._is_due = self._may_be_due = False
        try:
            claim = self._shift.claim(room)
        except LedgerError as error:
            if room == 1 or isinstance(error, LedgerUnavailableError):
                raise
            self._claim(room // 2)  # Large payloads can make a batch more than the database will return.
            return
        self._pace.claimed(len(claim.jobs), claim.may_be_more, self._held > 0, time.monotonic())
        self._submit(claim.jobs)
        if claim.found_any and claim.may_be_more:
            self._is_due = True
        elif claim.found_any and not claim.jobs:
            self._may_be_due = True

    def _is_work_left(self, leased_too: bool) -> bool:
        seconds = self._patience.persist(lambda: self._shift.seconds_until_due(leased_too=leased_too))
        self._pace.look_soon(time.monotonic())
        return seconds is not None and seconds <= 0

    def _submit(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        self._held += len(jobs)
        apart = {job for job in jobs if job.is_local or job.row.detail.crashes >= CRASHES_TO_ISOLATE}
        self._steps.submit([job for job in jobs if job not in apart] if apart else jobs)
        for job in sorted(apart, key=lambda job: job.row.id or 0):
            (self._suspects if job.row.detail.crashes >= CRASHES_TO_ISOLATE else self._locals).submit([job])

    def _sleep(self) -> None:
        now = time.monotonic()
        until = now + _LONGEST_QUEUED / 2 if self._held else now
        if self._room():
            until = max(0 if self._is_due or self._may_be_due else self._pace.next_look, self._pace.next_claim)
        if self._inbox:
            until = min(until, self._commit_time())
        self._alarm.wait(until - now)


def _start(name: str, target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name=name, daemon=True).start()
