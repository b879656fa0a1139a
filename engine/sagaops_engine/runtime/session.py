"""One worker's dealings with the ledger: claiming instances and committing results. It has no threads."""

import itertools
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.decisions.addressing import address
from sagaops_engine.decisions.aliases import awaited_alias
from sagaops_engine.decisions.choosing import choose
from sagaops_engine.decisions.deploys import apply_renames
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import take_over
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.occurrences import step_time
from sagaops_engine.decisions.outcomes import Done, NotStarted, Plans
from sagaops_engine.decisions.parking import park_crowd
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.decisions.service_rows import report_of
from sagaops_engine.decisions.settling import settle
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.errors import LedgerDeadlockError, LedgerUnavailableError
from sagaops_engine.runtime.fairness import Room
from sagaops_engine.runtime.jobs import Job, Result, job_for
from sagaops_engine.runtime.memory import MemoryBudget
from sagaops_engine.runtime.reporting import Reporter
from sagaops_engine.runtime.work_finder import WorkFinder
from sagaops_engine.settings import Settings
from sagaops_engine.store import addressing, aliases, children, loading, registry, tallies, versions
from sagaops_engine.store.catching_up import hand_over
from sagaops_engine.store.conditions import Conditions, read_conditions
from sagaops_engine.store.database import Database
from sagaops_engine.store.deliveries import replace_unaddressed
from sagaops_engine.store.dispatching import send_leased
from sagaops_engine.store.queues import Taker
from sagaops_engine.store.saving import save
from sagaops_engine.store.services import add_reports
from sagaops_engine.store.unloaded import LedgerUnloaded
from sagaops_engine.values.text import storable
from sagaops_engine.values.times import Micros, to_micros

_WITHDRAWN = NotStarted()
_CLAIM_TRIES = 4


class LeaseLost(Exception):
    """Rolls back a local command's writes, since the lease's new holder will run it."""


class Claim(NamedTuple):
    jobs: list[Job]
    found_any: bool
    may_be_more: bool


class WorkerSession:
    """`sagas` limits it to some definitions, and `cascade_id` to the rows that follow from one `dispatch`."""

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
        self._random = randomness or random.Random()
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
        self._shard = self._random.getrandbits(16) % tallies.SHARDS
        self._local_shards, self._of_this_thread = itertools.count(self._shard), threading.local()
        self.memory = MemoryBudget()
        taker = Taker(self.id, {}, cascade_id)
        self._finder = WorkFinder(database, catalog, self.fingerprints, taker, self.memory)
        self._clock_offset: Micros = 0
        self._unconfirmed: list[tuple[int, list[loading.InstanceKey]]] = []

    def _take_identity(self, concurrency: int) -> None:
        self._pid = os.getpid()
        self.id = f"{storable(socket.gethostname())[:40]}:{self._pid}:{self._random.getrandbits(24):06x}"
        self.registration = registry.Registration(
            self.id, to_micros(self.settings.lease), concurrency, self.fingerprints
        )

    @property
    def runs_local_commands(self) -> bool:
        return bool(self._finder.local_sagas)

    def renew_if_forked(self) -> None:
        """Children that shared an id would keep each other's leases alive."""
        if self._pid != os.getpid():
            self._random.seed()
            self._take_identity(self.registration.concurrency)
            self._finder.taker = self._finder.taker._replace(worker=self.id)

    def claim(
        self, limit: int | Room, first: Callable[[Connection], None] | None = None, *, offered: Row | None = None
    ) -> Claim:
        """Leases up to `limit` instances, fairly among queues. `first` runs earlier in the same transaction.

        If `offered` is a command whose key is new, it only stores and leases that, in one round trip.
        """
        self.has_left = False
        if offered and (job := self._lease_new(offered)):
            return Claim([job], found_any=True, may_be_more=False)
        for _ in range(_CLAIM_TRIES - 1):
            with suppress(LedgerDeadlockError):  # It lost a race to create an instance, and was rolled back.
                return self._claim(limit, first)
        return self._claim(limit, first)

    def _lease_new(self, row: Row) -> Job | None:
        database, definition = self.database, self.catalog.definitions[row.saga]
        lease_token = self._random.getrandbits(52)
        row.detail.once = self.catalog.commands[row.name].effect is Effect.ONCE
        with database.write(is_claim=True) as connection:
            registry.register(database, connection, self.registration, database.given_time())
            read_instance = send_leased(database, connection, row, definition.kind, self.id, lease_token)
        if (instance := read_instance()) is None:
            return None
        self._clock_offset = instance.active_at - time.monotonic_ns() // 1000
        job = job_for(instance, instance.run_first[0], definition, self.catalog, self.now)
        job.version = instance.version
        return job

    def _claim(self, limit: int | Room, first: Callable[[Connection], None] | None) -> Claim:
        """It takes four round trips: find the queues, lock instances, read them, and write with the COMMIT."""
        with self.leasing() as (connection, lease):
            if first:
                first(connection)
            conditions, first_due = self._finder.look(connection, leased_too=True)
            env = self._registered_environment(connection, conditions)
            addressed, backlogged = self._address(connection, env) if conditions.has_unaddressed else (0, ())
            if addressed:
                first_due = self._finder.send_for_queues(connection, leased_too=True)()
            due = {queue: at for queue, at in first_due.items() if at <= env.now and queue.saga not in backlogged}
            batch, may_be_more = self._finder.lock_due(connection, due, env.now, limit) if due else ([], False)
            jobs = lease(batch, env, True)
        return Claim(jobs, bool(batch or addressed), may_be_more or bool(backlogged))

    @contextmanager
    def leasing(self) -> Iterator[tuple[Connection, Callable[[list[Instance], Environment, bool], list[Job]]]]:
        """A claim's transaction, and a function to call once in it, which leases the instances that it has locked.

        That function's last argument is `all_seen`, as `choose` takes it.
        """
        lease_token = self._random.getrandbits(52)
        jobs: list[Job] = []
        notable: list[Row] = []

        def lease(batch: list[Instance], env: Environment, all_seen: bool) -> list[Job]:
            for instance in batch:
                definition = self.catalog.definitions[instance.saga]
                if definition.renamed:
                    apply_renames(instance, definition)
                if instance.worker:
                    take_over(instance, env)
                instance.lease_token = lease_token
                if job := self._go_on(instance, definition, env, all_seen):
                    jobs.append(job)
            notable.extend(self._save(connection, batch, jobs, env, self._shard))
            return jobs

        try:
            with self.database.write(is_claim=True) as connection:
                yield connection, lease
        except BaseException:
            if jobs:
                self.memory.release(jobs)
                self._unconfirmed.append((lease_token, [(job.row.saga, job.row.correlation_id) for job in jobs]))
            raise
        self.reporter.rows_changed(notable, ())

    def release_unconfirmed(self, *, forget: bool) -> None:
        """A claim whose connection broke may have committed all the same, even a little later."""
        if self._unconfirmed:
            with self.database.write() as connection:
                for lease_token, keys in self._unconfirmed:
                    ids = loading.find_ids(self.database, connection, keys).values()
                    registry.release(connection, lease_token, list(ids))
            if forget:
                self._unconfirmed.clear()

    def commit(self, results: Sequence[Result], *, hurried: bool = False) -> list[Job]:
        """Writes the results in one transaction, and returns the instances' next jobs. It is safe to try again.

        A `hurried` commit does not wait for a caller whose open transaction has published the same event as a step.
        """
        with self.committing(results) as (connection, write):
            if hurried and any(isinstance(o := each.outcome, Done) and (o.publications or o.plans) for each in results):
                self.database.dialect.shorten_lock_timeout(connection)
            return write()

    @contextmanager
    def committing(
        self, results: Sequence[Result], *, for_user_code: bool = False, time_limit: float | None = None
    ) -> Iterator[tuple[Connection, Callable[[], list[Job]]]]:
        """As `commit`, in steps: the transaction's connection, and a function that writes `results` on it."""
        notable: list[Row] = []

        def write() -> list[Job]:
            if for_user_code:
                self.database.dialect.after_user_code(connection)
            jobs, changed = self._write(connection, results, for_user_code)
            notable.extend(changed)
            return jobs

        try:
            with self.database.write(for_user_code=for_user_code, time_limit=time_limit) as connection:
                yield connection, write
        except BaseException as error:
            if for_user_code and isinstance(error, LedgerUnavailableError):
                self._of_this_thread.shard = next(self._local_shards)  # It may have lost to another user of its own.
            for result in results:
                result.job.version = None
            raise
        if self.catalog.services and any(each.job.permit for each in results):
            self.has_service_news = True  # Again, as the loop may have looked before this thread had committed.
        self.reporter.rows_changed(notable, results)

    def seconds_until_due(self, *, leased_too: bool = False, room: Room | None = None) -> float | None:
        """None if nothing is scheduled. With `leased_too`, a row that any worker is running counts as due.

        With `room`, only the work counts for which there is some.
        """
        return self._finder.seconds_until_due(leased_too=leased_too, room=room)

    def park_crowds(self, jobs: Sequence[Job]) -> None:
        """Parks the events that have piled up behind running jobs, over each of which every claim would step.

        Saving changes the instance's version, so the job's commit reads it again, and finds them.
        """
        by_key = {(job.row.saga, job.row.correlation_id): job for job in jobs}
        with self.database.autocommit() as connection:
            if not (crowded := loading.find_crowded(self.database, connection, list(by_key))):
                return
        with self.database.write() as connection:
            ids = [by_key[key].instance.id or 0 for key in crowded]
            for instance in loading.load(self.database, connection, ids, wait=False, whole=False):
                running = next((row for row in instance.open_rows if row.key == instance.running_key), None)
                if running and instance.lease_token == by_key[instance.saga, instance.correlation_id].lease_token:
                    park_crowd(instance, running)
                    save(self.database, connection, [instance], self.database.now(connection), self._shard)

    @contextmanager
    def leaving(self) -> Iterator[Connection]:
        """A transaction that deletes the worker's record, which frees whatever it still holds."""
        with self.database.write() as connection:
            yield connection
            registry.send_deregistration(self.database, connection, self.id)
        self.has_left = True

    def announce(self) -> None:
        """Stores its definitions as the current ones."""
        outlines = [self.catalog.outlines[name] for name in self.fingerprints]
        versions.store_outlines(self.database, outlines, self.settings.retention, as_current=True)

    def do_upkeep(self, *, forget_unconfirmed: bool) -> None:
        """What a worker does at its start, and then every `sweep_interval`."""
        self.release_unconfirmed(forget=forget_unconfirmed)
        definitions = self.catalog.definitions
        versions.retire_unused(
            self.database, self.fingerprints, lambda old: hand_over(self.database, old, definitions[old.name])
        )
        aliases.give_up_unclaimed(self.database)

    def read_environment(self, connection: Connection, *, to_lease: bool = False) -> Environment:
        conditions = read_conditions(self.database, connection, self.id)
        return (self._registered_environment if to_lease else self._environment)(connection, conditions)

    def now(self) -> Micros:
        """By the ledger's clock. Where that is the server's, this goes on from its last reading."""
        return self.database.given_time() or time.monotonic_ns() // 1000 + self._clock_offset

    def _registered_environment(self, connection: Connection, conditions: Conditions) -> Environment:
        """A lease is void unless its worker has a row."""
        if not conditions.is_registered:
            registry.register(self.database, connection, self.registration, conditions.now)
        return self._environment(connection, conditions)

    def _environment(self, connection: Connection, conditions: Conditions) -> Environment:
        now, routes, draw = conditions.now, self._finder.follow_routes(connection, conditions), self._random.random
        self._clock_offset = now - time.monotonic_ns() // 1000
        unloaded, pauses = LedgerUnloaded(self.database, connection), conditions.pauses
        return Environment(now, self.catalog, self.settings, self.id, draw, routes, unloaded, pauses, self._cascade_id)

    def _address(self, connection: Connection, env: Environment) -> tuple[int, Collection[str]]:
        """Finds the ids of events that came without one.

        Returns how many it looked at, and the sagas that have more, whose other rows must not overtake them.
        """
        database, signatures = self.database, self._finder.taker.signatures
        taken = addressing.take(database, connection, signatures)
        env.alias_holders = aliases.lock(database, connection, [key for row, _ in taken if (key := awaited_alias(row))])
        replacements, waiting = address(taken, env)
        replace_unaddressed(database, connection, replacements, env.now)
        addressing.save_waiting(database, connection, waiting)
        backlogged, env.unaddressed = addressing.sagas_left(database, connection, signatures, env.now)
        return len(taken), backlogged

    def _write(
        self, connection: Connection, results: Sequence[Result], for_user_code: bool
    ) -> tuple[list[Job], list[Row]]:
        """The commit itself. One round trip locks the instances, and a second writes them, with the COMMIT.

        Returns the jobs that follow, and the rows to report once all this is on disk.
        """
        # Once locked, no claim can take an instance over and no operator can change it, so the checks below hold.
        wait_for_leases = loading.send_for_leases(self.database, connection, {r.job.instance.id or 0 for r in results})
        # After the locks, so that the time is not older than anything that the instances have been through.
        conditions = read_conditions(self.database, connection, self.id)
        leases = wait_for_leases()
        env = self._environment(connection, conditions)
        self.memory.release(result.job for result in results)
        by_id, current, outdated = {}, [], []
        for result in results:
            instance_id = result.job.instance.id or 0
            lease_token, version = leases.get(instance_id, (None, None))
            if lease_token != result.job.lease_token:  # Another worker has taken it over, and runs the row again.
                self.reporter.lease_lost(result.job.row)
                if for_user_code:
                    raise LeaseLost
                continue
            by_id[instance_id] = result
            # The copy in memory will do, unless an operator has changed the instance or a failed commit has spoilt it.
            if version == result.job.version:
                current.append(result.job.instance)
            else:
                outdated.append(instance_id)
        reloaded = loading.load(self.database, connection, outdated, lock=False, whole=False) if outdated else []
        bound = [
            (each.job.row.saga, *alias)
            for each in by_id.values()
            if (plans := _plans_of(each))
            for alias in plans.aliases
        ]
        env.alias_holders = aliases.lock(self.database, connection, bound)
        jobs = []
        # A timer may fire only if the rows were read just now, since an event may have come in time during the step.
        # An event that has no id yet may be for any of these instances, so their timers are left to the next claim.
        # So they are after a local command, whose transaction may not see the events that came while it ran.
        for all_seen, instances in ((False, current), (not (conditions.has_unaddressed or for_user_code), reloaded)):
            for instance in instances:
                if job := self._apply(instance, by_id[instance.id or 0], env, all_seen):
                    jobs.append(job)
        if env.reports:
            add_reports(self.database, connection, env.reports)
        shard = self._local_shard() if for_user_code else self._shard
        return jobs, self._save(connection, current + reloaded, jobs, env, shard)

    def _local_shard(self) -> int:
        if not hasattr(self._of_this_thread, "shard"):
            self._of_this_thread.shard = next(self._local_shards)
        return tallies.local_shard(self._of_this_thread.shard)

    def _apply(self, instance: Instance, result: Result, env: Environment, all_seen: bool) -> Job | None:
        """Settles the job's row in memory, and gives the instance's next job if this worker keeps the lease."""
        job, outcome = result.job, result.outcome
        row = job.row if instance is job.instance else next((r for r in instance.open_rows if r.id == job.row.id), None)
        # If the row is gone or its count has moved, an earlier try at this commit went through unacknowledged.
        if row and row.attempts == job.attempts:
            settle(instance, job.definition, row, outcome, env)
            if job.seconds is not None:
                instance.changes.occurrences += (step_time(job.step, job.seconds),)
        about_to = isinstance(outcome, NotStarted) and outcome.about_to
        if job.permit and about_to:
            env.permits[job.row.id] = job.permit
        gives_back = self.is_ending or env.is_paused(instance.saga) or outcome == _WITHDRAWN
        # This very commit may add rows for it, which must not be overtaken: events for an alias, or a child's notice.
        gives_back = gives_back or bool(instance.changes.aliases or instance.changes.child_starts)
        report = job.permit and report_of(job.permit, row or job.row, outcome, env.now)
        following = self._go_on(instance, job.definition, env, all_seen and not gives_back, gives_back)
        if following and about_to and following.row is row:  # Its start is now on disk, so it may run.
            row.status, following.needs_start_mark = Status.RUNNING, False
            instance.touch(row)
        elif job.permit and report:
            env.reports.append((job.permit.service.name, job.row.id or 0, job.lease_token, report))
        return following

    def _go_on(
        self, instance: Instance, definition: Definition, env: Environment, all_seen: bool, gives_back: bool = False
    ) -> Job | None:
        row = choose(instance, definition, env, all_seen=all_seen)
        if row is None or gives_back:
            instance.worker = instance.lease_token = instance.running_key = None
            return None
        instance.worker, instance.running_key = self.id, row.key
        job = job_for(instance, row, definition, self.catalog, self.now)
        self.memory.hold(job)
        if job.is_local:
            self._finder.local_sagas.add(instance.saga)
        if env.permits:
            job.permit = env.permits.get(row.id)
        return job

    def _save(
        self, connection: Connection, batch: list[Instance], jobs: list[Job], env: Environment, shard: int
    ) -> list[Row]:
        notable = self.reporter.notable_rows(batch)
        if self.catalog.services and (env.reports or any(row.service for each in batch for row in each.run_first[:1])):
            self.has_service_news = True
        if batch:
            save(self.database, connection, batch, env.now, shard, wait=False)
        for job in jobs:
            job.version = job.instance.version
            if job.row.kind == Kind.CHILDREN:
                since_last_time = range(job.instance.progress.gathered, job.instance.progress.children)
                job.children = children.read(self.database, connection, job.instance, since_last_time)
        return notable


def _plans_of(result: Result) -> Plans | None:
    return result.outcome.plans if isinstance(result.outcome, Done) else None
