"""What a worker's claims and commits share: its identity, its view of the ledger, and how both of them end."""

import itertools
import os
import random
import socket
import threading
import time
from collections.abc import Collection

from sqlalchemy import Connection

from sagaops_engine.decisions.choosing import choose
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.runtime.jobs import Job, job_for
from sagaops_engine.runtime.memory import MemoryBudget
from sagaops_engine.runtime.reporting import Reporter
from sagaops_engine.runtime.work_finder import WorkFinder
from sagaops_engine.settings import Settings
from sagaops_engine.store import children, loading, registry, tallies
from sagaops_engine.store.conditions import Conditions, read_conditions
from sagaops_engine.store.database import Database
from sagaops_engine.store.queues import Taker
from sagaops_engine.store.saving import save_effects
from sagaops_engine.store.unloaded import LedgerUnloaded
from sagaops_engine.values.text import storable
from sagaops_engine.values.times import Micros, to_micros


class SessionState:
    """The base of `WorkerSession`, on which `claiming` and `committing` work. It opens no transaction.

    `sagas` limits it to some definitions, and `cascade_id` to the rows that follow from one `dispatch`.
    """

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        settings: Settings,
        *,
        concurrency: int = 1,
        sagas: Collection[str] | None = None,
        cascade_id: str | None = None,
        randomness: random.Random | None = None,
    ) -> None:
        self.database, self.catalog, self.settings = database, catalog, settings
        self.random = randomness or random.Random()
        self.fingerprints = {name: f for name, f in catalog.fingerprints.items() if sagas is None or name in sagas}
        self._take_identity(concurrency)
        self.reporter = Reporter(settings.on_failure)
        self.is_ending = False
        """Once set, a commit gives its instances back instead of going on with them."""
        self.has_service_news = False
        """Set once it has ended a call to a service, or left a row waiting for one."""
        self._cascade_id = cascade_id
        self.rivals = 0
        """How many other workers run the same definitions, as of the last heartbeat."""
        self.has_left = False
        """Whether `leaving` has deleted the worker's record. A claim stores that again."""
        self.shard = self.random.getrandbits(16) % tallies.SHARDS
        self._local_shards, self._of_this_thread = itertools.count(self.shard), threading.local()
        self.memory = MemoryBudget()
        taker = Taker(self.id, {}, cascade_id)
        self.finder = WorkFinder(database, catalog, self.fingerprints, taker, self.memory)
        self._clock_offset: Micros = 0
        self._unconfirmed: list[tuple[int, list[loading.InstanceKey]]] = []
        """The lease token and instances of each claim that failed, and may have committed all the same."""

    def _take_identity(self, concurrency: int) -> None:
        self._pid = os.getpid()
        self.id = f"{storable(socket.gethostname())[:40]}:{self._pid}:{self.random.getrandbits(24):06x}"
        self.registration = registry.Registration(
            self.id, to_micros(self.settings.lease), concurrency, self.fingerprints
        )

    @property
    def runs_local_commands(self) -> bool:
        return bool(self.finder.local_sagas)

    def renew_if_forked(self) -> None:
        """Children that shared an id would keep each other's leases alive."""
        if self._pid != os.getpid():
            self.random.seed()
            self._take_identity(self.registration.concurrency)
            self.finder.taker = self.finder.taker._replace(worker=self.id)

    def now(self) -> Micros:
        """By the ledger's clock. Where that is the server's, this goes on from its last reading."""
        return self.database.given_time() or time.monotonic_ns() // 1000 + self._clock_offset

    def set_clock(self, ledger_time: Micros) -> None:
        self._clock_offset = ledger_time - time.monotonic_ns() // 1000

    def read_environment(self, connection: Connection, *, to_lease: bool = False) -> Environment:
        conditions = read_conditions(self.database, connection, self.id)
        return (self.registered_environment if to_lease else self.environment)(connection, conditions)

    def registered_environment(self, connection: Connection, conditions: Conditions) -> Environment:
        """A lease is void unless its worker has a row."""
        if not conditions.is_registered:
            registry.register(self.database, connection, self.registration, conditions.now)
        return self.environment(connection, conditions)

    def environment(self, connection: Connection, conditions: Conditions) -> Environment:
        now, routes, draw = conditions.now, self.finder.follow_routes(connection, conditions), self.random.random
        self.set_clock(now)
        unloaded, pauses = LedgerUnloaded(self.database, connection), conditions.pauses
        return Environment(now, self.catalog, self.settings, self.id, draw, routes, unloaded, pauses, self._cascade_id)

    def local_shard(self) -> int:
        """The shard of the tallies for this thread's `local` commands, so that threads do not wait for each other."""
        if not hasattr(self._of_this_thread, "shard"):
            self.change_local_shard()
        return tallies.local_shard(self._of_this_thread.shard)

    def change_local_shard(self) -> None:
        self._of_this_thread.shard = next(self._local_shards)

    def next_job(
        self, instance: Instance, definition: Definition, env: Environment, all_seen: bool, gives_back: bool = False
    ) -> Job | None:
        """Chooses the instance's next row, and holds the lease for it. With nothing to run, it gives the lease up."""
        row = choose(instance, definition, env, all_seen=all_seen)
        if row is None or gives_back:
            instance.worker = instance.lease_token = instance.running_key = None
            return None
        instance.worker, instance.running_key = self.id, row.key
        job = job_for(instance, row, definition, self.catalog, self.now)
        self.memory.hold(job)
        if job.is_local:
            self.finder.local_sagas.add(instance.saga)
        if env.permits:
            job.permit = env.permits.get(row.id)
        return job

    def finish_batch(
        self, connection: Connection, batch: list[Instance], jobs: list[Job], env: Environment, shard: int
    ) -> list[Row]:
        """Follows `save_records`, and returns the rows to report once the transaction has committed."""
        notable = self.reporter.notable_rows(batch)
        if self.catalog.services and (env.reports or any(row.service for each in batch for row in each.run_first[:1])):
            self.has_service_news = True
        if batch:
            save_effects(self.database, connection, batch, env.now, shard)
        for job in jobs:
            job.version = job.instance.version
            if job.row.kind == Kind.CHILDREN:
                since_last_time = range(job.instance.progress.gathered, job.instance.progress.children)
                job.children = children.read(self.database, connection, job.instance, since_last_time)
        return notable
