"""The worker's loop: commit what has finished, claim what is due, and sleep when there is neither."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from sagaops_engine.decisions.failures import CRASHES_TO_ISOLATE
from sagaops_engine.decisions.outcomes import NotStarted
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.errors import LedgerError, LedgerLockedError, LedgerUnavailableError, WorkerStuckError
from sagaops_engine.runtime.calling.timekeeper import count_abandoned
from sagaops_engine.runtime.database_retry import DatabaseRetry
from sagaops_engine.runtime.executor import Executed, JobExecutor
from sagaops_engine.runtime.fairness import Room
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.leases import beat_seconds, heartbeat
from sagaops_engine.runtime.loop.alarm import Alarm
from sagaops_engine.runtime.loop.crowds import park_crowds
from sagaops_engine.runtime.loop.local_lane import LocalLane
from sagaops_engine.runtime.loop.pacing import WorkerPacing
from sagaops_engine.runtime.loop.pool import Pool
from sagaops_engine.runtime.loop.process import collecting_seldom, owning_process
from sagaops_engine.runtime.loop.service_poller import ServicePoller
from sagaops_engine.runtime.loop.shutdown import Shutdown
from sagaops_engine.runtime.loop.upkeep import keep_listening, keep_pruning
from sagaops_engine.runtime.memory import in_batches
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.settings import StepHook
from sagaops_engine.store import registry
from sagaops_engine.values import program

DEFAULT_CONCURRENCY = 64
_LONGEST_QUEUED = 0.25
"""Seconds for which a claimed job may wait for a slot, before it is given back for other workers to take."""
_CROWD_CHECK_SECONDS = 1
_LAST_TRY_SECONDS = 5
"""How long a stopping worker waits for a database that is away."""
_FEWEST_ABANDONED = 16
"""A process may hold this many abandoned tries that still run, or twice the worker's concurrency if that is more."""


class Worker:
    """Claims due work and runs it. It runs once: make a new one to run again.

    Once it is asked to stop, running steps have `grace` seconds to end. With None they have their time limits.
    """

    def __init__(self, session: WorkerSession, *, maintenance: bool = True, grace: float | None = None) -> None:
        self._session, self._maintenance = session, maintenance
        self._pacing = WorkerPacing(session.registration.concurrency)
        self._services = ServicePoller(session)
        self._retry = DatabaseRetry(beat_seconds(session.settings.lease) / 4)
        self._executor = JobExecutor(session, self._retry.call)
        self._steps = Pool(session.registration.concurrency, self._executor, self._receive)
        self._locals = LocalLane(session, self._executor, self._receive, lambda: self._held_steps > 0 or self._is_due)
        self._suspects = Pool(1, self._executor, self._receive)  # One at a time, so that a crash has one culprit.
        self._pools = (self._steps, self._locals.pool, self._suspects)
        self._executor.timekeeper.on_loop_replaced = self._leave_retired_loop
        self._shutdown = Shutdown(self._executor.timekeeper, grace)

        # The loop below has one thread. The pools, the listener and the heartbeat reach it only through the inbox
        # and these flags, and then ring the alarm. Each flag is cleared before the work that it asks for is done,
        # so one that is set meanwhile costs a spare round at worst, and is never lost.
        self._inbox: deque[Executed | BaseException] = deque()
        self._alarm = Alarm()
        self._held = 0
        """Leased jobs that are queued, running or in the inbox. Only the loop's thread changes it."""
        self._is_due = True
        """Work is very likely due, so claim without looking first."""
        self._may_be_due = False
        """Something has changed, so look. A look takes no lock, and is much cheaper than a claim."""
        self._has_results = False
        """The loop knows that the inbox is not empty, so further results need not wake it."""
        self._next_upkeep = 0.0
        """When to call `WorkerSession.do_upkeep` again."""
        self._next_crowd_check = time.monotonic() + _CROWD_CHECK_SECONDS
        self._is_stuck = self._has_stored_definitions = False
        self._has_ended = threading.Event()
        self.on_started: Callable[[], object] = lambda: None
        """Called once the ledger has answered and the lifespan is open."""

    @property
    def id(self) -> str:
        return self._session.id

    def add_hook(self, hook: StepHook) -> None:
        """Puts an `around_step` hook outside the app's, for this worker alone."""
        self._executor.hooks = (hook, *self._executor.hooks)

    def run(self, *, drain: bool = False) -> None:
        """Works until `stop`, or with `drain` until nothing is due or running. On the main thread, signals stop it.

        It waits for a database that is away. It raises WorkerStuckError if it stops because too many steps hang.
        """
        with owning_process(self.stop):
            if self._wait_for_database():
                self.work(drain=drain)

    def work(self, *, drain: bool = False, wait_for_others: bool = True) -> None:
        """As `run`, but leaves signals alone, and raises if the database cannot be reached at the start.

        Without `wait_for_others`, a drain ignores other workers' steps.
        """
        with collecting_seldom(), self._started(listens=not drain):
            while self._held or not self._session.is_ending:
                self._commit_finished()
                self._admit_waiting()
                self._claim_due()
                self._park_crowds()
                if drain and not (self._held or self._is_due or self._is_work_left(wait_for_others)):
                    break
                self._sleep()
        if self._is_stuck:
            raise WorkerStuckError(
                "The worker stopped because too many abandoned steps are still running in its process. Restart it, "
                f"and give the calls that hang a timeout of their own. See where they are: {program.name} failures"
            )

    def stop(self) -> None:
        """Asks `run` to return once the running steps have committed, or the grace is over. Safe from any thread."""
        self._session.is_ending, self._retry.limit = True, _LAST_TRY_SECONDS
        self._shutdown.begin()
        self._alarm.ring()

    def _wait_for_database(self) -> bool:
        """Says whether the database answered before the worker was stopped."""
        while True:
            try:
                self._session.database.check()
                self._store_definitions()
            except LedgerUnavailableError as error:
                if self._session.is_ending:
                    return False
                self._retry.back_off(error)
            else:
                self._retry.recovered()
                return True

    def _store_definitions(self) -> None:
        if not self._has_stored_definitions:
            self._session.announce()
            self._has_stored_definitions = True

    @contextmanager
    def _started(self, listens: bool) -> Iterator[None]:
        session, database, timekeeper = self._session, self._session.database, self._executor.timekeeper
        if self._has_ended.is_set():
            raise RuntimeError("A worker runs once. Make a new one with app.worker().")
        session.renew_if_forked()
        database.check()
        self._retry.call(self._store_definitions)
        self._warn_of_doubts()
        with ExitStack() as stack:
            stack.enter_context(heartbeat(session, lambda: self._wake(True), self._is_busy, timekeeper))
            stack.enter_context(timekeeper.watching(self._on_tick))
            for part in (*self._pools, self._executor):
                stack.callback(part.close)
            stack.callback(self._has_ended.set)
            stack.callback(self.stop)
            self._executor.open(is_cancelled=lambda: session.is_ending)
            self.on_started()
            if listens:
                _start("sagaops-listener", keep_listening, database, self._has_ended, self._wake)
            if self._maintenance:
                _start("sagaops-pruner", keep_pruning, session, self._executor.connections, self._has_ended)
            log.info("Worker %s started on %s", self.id, database.address)
            yield
        log.info("Worker %s stopped", self.id)

    def _is_busy(self) -> bool:
        return self._held > 0 and any(pool.is_busy for pool in self._pools)

    def _leave_retired_loop(self) -> None:
        for pool in self._pools:
            pool.leave_retired_loop()

    def _on_tick(self) -> None:
        """Runs on the timekeeper's thread, since the loop's own may be waiting for a lock that a hung command holds."""
        self._shutdown.check()
        if self._executor.timekeeper.has_abandoned:
            self._stop_if_stuck()

    def _stop_if_stuck(self) -> None:
        """Each abandoned try keeps a thread or a task, and whatever sockets and memory it holds."""
        count = count_abandoned()
        if count > max(_FEWEST_ABANDONED, 2 * self._session.registration.concurrency) and not self._is_stuck:
            log.error("%d abandoned steps are still running, so this worker stops. It needs a new process.", count)
            self._is_stuck = True
            self.stop()

    def _warn_of_doubts(self) -> None:
        possible = any(command.effect is Effect.ONCE for command in self._session.catalog.commands.values())
        if possible and (doubts := self._retry.call(lambda: registry.count_doubts(self._session.database))):
            command = f"{program.name} events --status in_doubt"
            log.warning("Commands in doubt, waiting for an operator: %d. See: %s", doubts, command)

    def _receive(self, executed: Executed | BaseException) -> None:
        """Wakes the loop for the first result of a batch, so that it sets a time to commit, and for the last."""
        self._inbox.append(executed)
        is_wanted = not self._has_results or len(self._inbox) >= self._held
        self._has_results = True
        if is_wanted:
            self._alarm.ring()

    def _wake(self, is_likely: bool) -> None:
        now = time.monotonic()
        if self._pacing.woken(now, is_likely):
            self._may_be_due = True
            self._is_due = self._is_due or is_likely
        if any(self._rooms()) and now >= self._pacing.next_claim:
            self._alarm.ring()

    @property
    def _held_steps(self) -> int:
        return self._held - self._locals.held

    def _room(self) -> int:
        """How many more instances to claim for the steps' slots."""
        return 0 if self._session.is_ending else self._pacing.room(self._held_steps)

    def _rooms(self) -> Room:
        # What is claimed as local may turn out to need a step's slot, so that ends once those are overbooked.
        takes_local = not (self._session.is_ending or self._pacing.is_overbooked(self._held_steps))
        return Room(self._room(), self._locals.room() if takes_local and self._session.runs_local_commands else 0)

    def _room_for_services(self) -> int:
        """Which kind of slot a waiting row needs is known only once it has been admitted."""
        return min(self._room(), self._locals.room()) if self._services.has_local_commands else self._room()

    def _commit_time(self) -> float:
        """A commit waits a moment for more results, unless no more can come."""
        return 0 if len(self._inbox) >= self._held else self._pacing.next_commit

    def _commit_finished(self) -> None:
        if time.monotonic() < self._commit_time():
            return
        self._has_results = False
        results, following, done = [], [], len(self._inbox)
        for executed in [self._inbox.popleft() for _ in range(done)]:
            if isinstance(executed, Result):
                results.append(executed)
            elif isinstance(executed, list):
                following += executed
                self._held -= 1
            else:
                raise executed
        steps_done = done - self._locals.collect(time.monotonic())
        withdrawn = self._withdraw()
        for batch in in_batches(results + [Result(job, NotStarted()) for job in withdrawn]):
            following += self._commit(batch)
        self._submit(following)
        if withdrawn:
            self._pacing.claimed_too_many()
        elif steps_done > 0:
            self._pacing.finished(steps_done, time.monotonic())
        if done + len(withdrawn) > len(following):  # Rows may have come for an instance while it was leased.
            self._may_be_due = True

    def _withdraw(self) -> list[Job]:
        """Work that was claimed ahead goes back if steps turn slow, so that other workers can have it."""
        if self._session.is_ending:
            return self._steps.withdraw(0) + self._locals.withdraw(None) + self._suspects.withdraw(0)
        stuck = self._locals.withdraw(_LONGEST_QUEUED) + self._suspects.withdraw_if_stuck(_LONGEST_QUEUED)
        return self._steps.withdraw(_LONGEST_QUEUED) + stuck

    def _commit(self, results: list[Result]) -> list[Job]:
        try:
            following = self._retry.call(lambda: self._session.commit(results, hurried=True), retry_locks=False)
        except Exception as error:
            if isinstance(error, LedgerUnavailableError) and not isinstance(error, LedgerLockedError):
                raise
            log.warning("A batch could not be committed, so each result commits by itself. %s", error)
            self._steps.submit(results)
            return []
        self._held -= len(results)
        return following

    def _admit_waiting(self) -> None:
        """Takes work that waits for a service. Even with no room it looks, since a service may have gone down."""
        now, room = time.monotonic(), self._room_for_services()
        if now < self._services.next_poll(room):
            return
        has_other_work = self._is_due or self._may_be_due or now >= self._pacing.next_look
        try:
            admission = self._services.poll(room, has_other_work=has_other_work)
        except LedgerUnavailableError as error:
            self._next_upkeep = 0
            self._retry.back_off(error)
            return
        self._submit(admission.jobs, first=True)  # Their permits say when they must begin.
        if admission.has_changed:  # A row that has run out of tries may be due.
            self._may_be_due = True

    def _claim_due(self) -> None:
        now, room = time.monotonic(), self._rooms()
        if not any(room) or now < self._pacing.next_claim:
            return
        try:
            self._do_upkeep(now)
            if not self._is_due and (self._may_be_due or now >= self._pacing.next_look):
                self._look(room)
            if self._is_due:
                self._claim(room)
            self._retry.recovered()
        except LedgerUnavailableError as error:
            self._is_due, self._next_upkeep = True, 0
            self._retry.back_off(error)

    def _do_upkeep(self, now: float) -> None:
        if now >= self._next_upkeep:
            self._session.do_upkeep(forget_unconfirmed=self._next_upkeep > 0)
            self._next_upkeep = now + self._session.settings.sweep_interval

    def _park_crowds(self) -> None:
        if (now := time.monotonic()) < self._next_crowd_check:
            return
        self._next_crowd_check = now + _CROWD_CHECK_SECONDS
        # Above READ COMMITTED, a change to its instance would make a local command run again.
        if jobs := [job for call in self._executor.timekeeper.calls() if not (job := call.attempt.job).is_local]:
            with suppress(LedgerUnavailableError):
                park_crowds(self._session, jobs)

    def _look(self, room: Room) -> None:
        self._may_be_due = False
        seconds = self._session.seconds_until_due(room=room)
        self._pacing.looked(seconds, time.monotonic())
        if seconds is not None and seconds <= 0:
            self._is_due = True

    def _claim(self, room: Room) -> None:
        self._is_due = self._may_be_due = False
        try:
            claim = self._session.claim(room)
        except LedgerError as error:
            if max(room) == 1 or isinstance(error, LedgerUnavailableError):
                raise
            # Large payloads can make a batch more than the database will return.
            self._claim(Room(*((each + 1) // 2 for each in room)))
            return
        self._pacing.claimed(len(claim.jobs), claim.may_be_more, self._held > 0, time.monotonic())
        if self._session.memory.has_left_some and not claim.jobs:
            self._pacing.found_no_memory(time.monotonic())
        self._pacing.competed(claim.found_any, self._session.rivals)
        self._submit(claim.jobs)
        if claim.found_any and claim.may_be_more:
            self._is_due = True
        elif claim.found_any and not claim.jobs:
            self._may_be_due = True

    def _is_work_left(self, leased_too: bool) -> bool:
        seconds = self._retry.call(lambda: self._session.seconds_until_due(leased_too=leased_too))
        self._pacing.look_soon(time.monotonic())
        return (seconds is not None and seconds <= 0) or self._retry.call(self._services.is_work_left)

    def _submit(self, jobs: list[Job], *, first: bool = False) -> None:
        if not jobs:
            return
        self._held += len(jobs)
        apart = {job for job in jobs if job.is_local or job.row.detail.crashes >= CRASHES_TO_ISOLATE}
        self._steps.submit([job for job in jobs if job not in apart] if apart else jobs, first=first)
        if apart:
            in_order = sorted(apart, key=lambda job: job.row.id or 0)
            self._suspects.submit([job for job in in_order if job.row.detail.crashes >= CRASHES_TO_ISOLATE])
            self._locals.submit([job for job in in_order if job.row.detail.crashes < CRASHES_TO_ISOLATE])

    def _sleep(self) -> None:
        now = time.monotonic()
        until = now + _LONGEST_QUEUED / 2 if self._held else now
        if any(self._rooms()):
            until = max(0 if self._is_due or self._may_be_due else self._pacing.next_look, self._pacing.next_claim)
        if self._inbox:
            until = min(until, self._commit_time())
        self._alarm.wait(min(until, self._services.next_poll(self._room_for_services())) - now)


def _start(name: str, target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name=name, daemon=True).start()
