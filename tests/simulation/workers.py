"""The engine's own session, executor and watch, taken one move at a time in place of a worker's threads."""

import math
from contextlib import contextmanager, suppress
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from sagaops import DispatchError, LedgerUnavailableError, Refused, RetryAfter, ServiceUnavailableError, StepTimeout
from sagaops_engine.decisions.outcomes import NotStarted
from sagaops_engine.runtime import dispatcher
from sagaops_engine.runtime.admission import Admitter
from sagaops_engine.runtime.executor import Abandoned, JobExecutor
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.runtime.leases import LeaseMonitor
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import registry
from tests.simulation.world import Crash


class WitnessedSession(WorkerSession):
    """Tells the world who is behind each transaction."""

    def __init__(self, ledger, *arguments, **options):
        super().__init__(ledger, *arguments, randomness=Random(ledger.world.chance.random()), **options)
        self.world = ledger.world

    def claim(self, *arguments, **options):
        with self.world.acting(self.id, "claim"):
            return super().claim(*arguments, **options)

    @contextmanager
    def committing(self, results, **options):
        leases = frozenset((each.job.row.saga, each.job.row.correlation_id, each.job.lease_token) for each in results)
        with self.world.acting(self.id, "commit", leases), super().committing(results, **options) as parts:
            yield parts

    @contextmanager
    def leaving(self):
        with self.world.acting(self.id, "leave"), super().leaving() as connection:
            yield connection

    def sign_off(self):
        with suppress(LedgerUnavailableError), self.leaving():
            pass


class WitnessedExecutor(JobExecutor):
    def _call(self, call):
        self._session.world.running = (self._session.id, call.attempt.job)
        self._session.world.pass_time_limit = lambda: self._time_out(call)
        return super()._call(call)

    def _time_out(self, call):
        self.timekeeper.time_out(call)
        if call.transaction:
            call.transaction.abort()  # Waits for the engine's own thread, which has the same errand.
        self.while_hung()

    def while_hung(self):
        pass


class SimulatedWorker:
    """`meanwhile` lets the rest of the world move while this worker waits to try a transaction again."""

    def __init__(self, ledger, catalog, settings, meanwhile):
        self.world, self.ledger, self.catalog, self._meanwhile = ledger.world, ledger, catalog, meanwhile
        self.session = WitnessedSession(ledger, catalog, settings, concurrency=4)
        self.executor, self.watch = (
            WitnessedExecutor(self.session, self._persist),
            LeaseMonitor(monotonic=self.world.clock),
        )
        self.executor.while_hung = lambda: self.world.happens(0.5) and self.commit()
        self._admitter = Admitter(self.session)
        self.jobs, self.results = [], []
        self.frozen_until = 0.0
        self._has_erred = False

    @property
    def is_alive(self):
        return self.session.id not in self.ledger.dead

    @property
    def is_awake(self):
        return self.is_alive and self.frozen_until <= self.world.seconds

    def claim(self, limit):
        try:
            if self._has_erred:
                with self.world.acting(self.session.id, "release"):
                    self.session.release_unconfirmed(forget=True)
                self._has_erred = False
            has_admitted = self._admit(limit)
            claim = self.session.claim(limit)
        except LedgerUnavailableError:
            self._has_erred = True
            return False
        self.jobs += claim.jobs
        return claim.found_any or has_admitted

    def _admit(self, limit):
        if self.seconds_until_admission() > 0:
            return False
        with self.world.acting(self.session.id, "admit"):
            admission = self._admitter.admit(*self.catalog.services.values(), limit)
        self.jobs += admission.jobs
        return admission.has_changed

    def seconds_until_admission(self):
        """Or until the service must be reviewed."""
        with self.world.acting(self.session.id, "look"):
            return min((min(each.review_in, each.admit_in) for each in self._admitter.look()), default=math.inf)

    def perform(self):
        job = self.jobs.pop(self.world.chance.randrange(len(self.jobs)))
        try:
            performed = self.executor.execute(job, self.results.append)
        except Abandoned:
            return
        if isinstance(performed, Result):
            self.results.append(performed)
        else:
            self.jobs += performed

    def commit(self, count=None):
        self.world.chance.shuffle(self.results)
        batch = self.results[:count]
        with suppress(LedgerUnavailableError):
            self.jobs += self.session.commit(batch)
            del self.results[:count]

    def sweep(self):
        with suppress(LedgerUnavailableError), self.world.acting(self.session.id, "release"):
            self.session.do_upkeep(forget_unconfirmed=False)

    def withdraw(self):
        """Gives back what has not started, as a worker does when its steps turn slow."""
        self.results += [Result(job, NotStarted()) for job in self.jobs]
        self.jobs = []

    def beat(self):
        try:
            with self.world.acting(self.session.id, "beat"), self.ledger.write() as connection:
                now = self.ledger.now(connection)
                registry.register(self.ledger, connection, self.session.registration, now)
                self.watch.look(connection, now, interval=1)
        except LedgerUnavailableError:
            self.watch.lost_contact()

    def finish_held_work(self):
        while self.jobs or self.results:
            while self.jobs:
                self.perform()
            if self.results:
                self.commit()

    def stop(self):
        self.session.is_ending = True
        self.withdraw()
        self.finish_held_work()
        self.session.sign_off()
        self.die()

    def die(self):
        self.ledger.dead.add(self.session.id)

    def _persist(self, call):
        while True:
            with suppress(LedgerUnavailableError):
                return call()
            self._meanwhile()


def dispatch(ledger, catalog, settings, command, arguments, key):
    """A caller of `dispatch`. It dies where it would wait for a worker, since nobody else can move meanwhile."""

    @contextmanager
    def heartbeat(session, *_, **__):
        try:
            yield
        except Crash:
            ledger.dead.add(session.id)
            raise
        finally:
            session.sign_off()

    def die(_):
        raise Crash

    parts = {"WorkerSession": WitnessedSession, "JobExecutor": WitnessedExecutor, "heartbeat": heartbeat}
    with (
        patch.multiple(dispatcher, time=SimpleNamespace(sleep=die), **parts),
        suppress(Refused, RetryAfter, ConnectionError, StepTimeout, DispatchError),
        suppress(LedgerUnavailableError, ServiceUnavailableError),
        ledger.world.acting(f"caller {len(ledger.world.transactions)}", "dispatch"),
    ):
        dispatcher.dispatch(ledger, catalog, settings, command, arguments, key, {})
