"""One worker's transactions on the ledger. `claiming` and `committing` hold what happens inside them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.decisions.rows import Row
from sagaops_engine.errors import LedgerDeadlockError, LedgerUnavailableError
from sagaops_engine.runtime import claiming
from sagaops_engine.runtime.committing import write_results
from sagaops_engine.runtime.fairness import Room
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.session_state import SessionState
from sagaops_engine.store import aliases, loading, registry, secret_words, versions
from sagaops_engine.store.catching_up import hand_over
from sagaops_engine.store.saving import save_records

_CLAIM_TRIES = 4


class Claim(NamedTuple):
    """The result of a claim. It may have found work and yet have no jobs, if that work needed no user code."""

    jobs: list[Job]
    found_any: bool
    may_be_more: bool


class WorkerSession(SessionState):
    """Claims instances and commits results for one worker. It has no threads."""

    def claim(
        self, limit: int | Room, first: Callable[[Connection], None] | None = None, *, offered: Row | None = None
    ) -> Claim:
        """Leases up to `limit` instances, fairly among queues. `first` runs earlier in the same transaction.

        If `offered` is a command whose key is new, it only stores and leases that, in one round trip.
        """
        self.has_left = False
        if offered and (job := claiming.lease_new_command(self, offered)):
            return Claim([job], found_any=True, may_be_more=False)
        for _ in range(_CLAIM_TRIES - 1):
            with suppress(LedgerDeadlockError):  # It lost a race to create an instance, and was rolled back.
                return self._claim(limit, first)
        return self._claim(limit, first)

    def _claim(self, limit: int | Room, first: Callable[[Connection], None] | None) -> Claim:
        """It takes four round trips: find the queues, lock instances, read them, and write with the COMMIT."""
        with self.leasing() as (connection, lease):
            if first:
                first(connection)
            due = claiming.lock_due_work(self, connection, limit)
            jobs = lease(due.batch, due.env, True)
        return Claim(jobs, due.found_any, due.may_be_more)

    @contextmanager
    def leasing(self) -> Iterator[tuple[Connection, Callable[[list[Instance], Environment, bool], list[Job]]]]:
        """A claim's transaction, and a function to call once in it, which leases the instances that it has locked.

        That function's last argument is `all_seen`, as `choose` takes it.
        """
        lease_token = self.random.getrandbits(52)
        jobs: list[Job] = []
        notable: list[Row] = []

        def lease(batch: list[Instance], env: Environment, all_seen: bool) -> list[Job]:
            for instance in batch:
                if job := claiming.lease_instance(self, instance, lease_token, env, all_seen):
                    jobs.append(job)
            save_records(self.database, connection, batch, env.now)
            notable.extend(self.finish_batch(connection, batch, jobs, env, self.shard))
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
            jobs, changed = write_results(self, connection, results, for_user_code)
            notable.extend(changed)
            return jobs

        try:
            with self.database.write(for_user_code=for_user_code, time_limit=time_limit) as connection:
                yield connection, write
        except BaseException as error:
            if for_user_code and isinstance(error, LedgerUnavailableError):
                self.change_local_shard()  # Another transaction may be using the same one.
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
        return self.finder.seconds_until_due(leased_too=leased_too, room=room)

    @contextmanager
    def leaving(self) -> Iterator[Connection]:
        """A transaction that deletes the worker's record, which frees whatever it still holds."""
        with self.database.write() as connection:
            yield connection
            registry.deregister(self.database, connection, self.id)
        self.has_left = True

    def announce(self) -> None:
        """Stores its definitions as the current ones."""
        outlines = [self.catalog.outlines[name] for name in self.fingerprints]
        secret_words.add(self.database, self.settings.secret_keys)
        versions.store_outlines(self.database, outlines, self.settings.retention, as_current=True)

    def do_upkeep(self, *, forget_unconfirmed: bool) -> None:
        """What a worker does at its start, and then every `sweep_interval`."""
        self.release_unconfirmed(forget=forget_unconfirmed)
        definitions = self.catalog.definitions
        versions.retire_unused(
            self.database, self.fingerprints, lambda old: hand_over(self.database, old, definitions[old.name])
        )
        aliases.give_up_unclaimed(self.database)
