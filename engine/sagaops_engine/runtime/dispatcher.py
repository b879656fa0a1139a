"""`dispatch`: runs one command for a waiting caller, and then the reactions that follow from it."""

import time
from collections.abc import Sequence
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from uuid import uuid4

from msgspec.structs import replace
from sqlalchemy import Connection

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.erasure import erasure_digest
from sagaops_engine.decisions.outcomes import Declined, Raised
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.decisions.secrets import trace_dispatch, trace_outside
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import (
    DispatchError,
    InputError,
    LedgerError,
    LedgerUnavailableError,
    Refused,
    ServiceUnavailableError,
)
from sagaops_engine.runtime.admission import Admitter
from sagaops_engine.runtime.calling.attempts import CommandRun, current_attempt
from sagaops_engine.runtime.calling.tracebacks import raised
from sagaops_engine.runtime.database_retry import DatabaseRetry
from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.inline import CLAIM_LIMIT, InlineRunner
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.leases import heartbeat
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.settings import Settings
from sagaops_engine.store import cascades, deliveries, erasures, loading
from sagaops_engine.store.database import Database
from sagaops_engine.store.dialects import LOCK_TIMEOUT
from sagaops_engine.store.saving import save
from sagaops_engine.values import documents, headers, program
from sagaops_engine.values.documents import Document
from sagaops_engine.values.text import to_id


@dataclass(frozen=True)
class Reaction:
    """A command that a policy or a process manager asked for."""

    policy: str
    """The name of the policy or process manager."""
    trigger: str
    """The command, as its own domain names it. For a leg that failed before any command, its event."""
    domain: str
    delivered: bool
    reason: str | None
    """Why it was not delivered."""
    for_row: Document | None
    status: str
    """`refused` is a business answer, `failed` a defect, and `pending` work that is left to a worker."""
    depth: int
    id: int
    is_undo: bool = False
    """Whether the command was called to undo another."""


@dataclass(frozen=True)
class DispatchResult:
    id: int
    """The command's row."""
    reactions: list[Reaction]
    duplicate: bool
    """An earlier call with this idempotency key had run the command."""


def dispatch(
    database: Database,
    catalog: Catalog,
    settings: Settings,
    name: str,
    arguments: object,
    idempotency_key: object,
    given_headers: dict[str, str],
) -> DispatchResult:
    attempt = current_attempt.get()
    if isinstance(attempt, CommandRun):
        raise InputError(f"A command cannot dispatch {name}. Emit an event, and let a policy trigger it.")
    if attempt and attempt.interruption:
        attempt.require_running("dispatch")
    command = catalog.command(name)
    key = uuid4().hex if idempotency_key is None else to_id(idempotency_key)
    text = documents.encode(arguments, "arguments")
    row = Row(command.name, key, "dispatch", Kind.COMMAND, command.name, text)
    inherited = attempt.outgoing_headers() if attempt else {}
    row.cascade_id, row.detail.headers = row.idempotency_key, headers.encode(inherited | given_headers)
    if attempt:
        trace_dispatch(row, attempt.job.instance, attempt.job.row, settings)
    else:
        row.detail.secrets, row.detail.headers = trace_outside(text, row.detail.headers, settings.traced_keys)
    return _DispatchRun(WorkerSession(database, catalog, settings, concurrency=0, cascade_id=row.cascade_id), row).run()


class _DispatchRun:
    def __init__(self, session: WorkerSession, row: Row) -> None:
        self._session, self._database, self._row = session, session.database, row
        self._executor = JobExecutor(
            session, DatabaseRetry(longest_pause=0.05, limit=LOCK_TIMEOUT).call, copy_context()
        )
        self._runner = InlineRunner(self._executor)
        self._is_duplicate = False
        self._error: BaseException | None = None
        session.reporter.on_commit = self._keep_error

    def run(self) -> DispatchResult:
        self._database.check()
        with closing(self._runner), heartbeat(self._session, lambda: None, timekeeper=self._executor.timekeeper):
            self._executor.open()
            # A command that uses a service must go through `choose`, which makes it wait for a permit.
            offered = None if self._session.catalog.commands[self._row.name].service else self._row
            jobs = self._session.claim(CLAIM_LIMIT, first=self._offer_again, offered=offered).jobs
            try:
                self._run_all(jobs)
            except BaseException as error:
                self._give_up(jobs, error)
                raise
            rows = None
            try:
                rows = self._read_rows_and_leave()
                if any(row.due_at is not None for row in rows):
                    rows = None
                    self._follow()
            except LedgerUnavailableError as error:
                log.warning("The reactions to %s are left to a worker. %s", self._row.name, error)
        if rows is None:
            with self._database.autocommit() as connection:
                rows = cascades.send_for_rows(self._database, connection, self._row.cascade_id or "")()
        own, *others = rows
        if own.status != Status.PROCESSED:
            if self._error is not None:
                if own.status == Status.IN_DOUBT:
                    self._error.add_note(f"{own.name} may have taken effect, and is in doubt as row {own.id}.")
                raise self._error
            if own.status == Status.REFUSED:
                raise Refused(own.reason)
            raise DispatchError(
                f"{own.name} is {own.status} from an earlier call with this idempotency key. "
                f"See: {program.name} events --status {own.status}"
            )
        reactions = [self._reaction(row) for row in others if _is_reaction(row, self._session.catalog)]
        return DispatchResult(own.id or 0, reactions, self._is_duplicate)

    def _run_all(self, jobs: list[Job]) -> None:
        """Only the caller's own command comes here without the permit that it needs. Reactions wait for a worker."""
        for job in jobs:
            if job.command and job.command.service:
                try:
                    Admitter(self._session).wait_for_permit(job, job.command.service)
                except ServiceUnavailableError as error:
                    self._executor.commit_alone(Result(job, raised(error, ())))
                    jobs.remove(job)  # Or `_give_up` would commit it again.
                    raise
        self._runner.run_all(jobs)

    def _read_rows_and_leave(self) -> list[Row]:
        """Most commands have no reactions, so the caller's record goes in the round trip that finds that out."""
        with self._session.leaving() as connection:
            wait_for_rows = cascades.send_for_rows(self._database, connection, self._row.cascade_id or "")
        return wait_for_rows()

    def _offer_again(self, connection: Connection) -> None:
        """Stores the command, unless its key has been used. A call that was refused or failed may be made again."""
        database, row = self._database, self._row
        if not deliveries.insert(database, connection, [row], database.given_time()):
            return
        # Locked before its row is read, so that of two callers with this key only one opens it again.
        ids = loading.find_ids(database, connection, [(row.saga, row.correlation_id)])
        locked = loading.load(database, connection, ids.values())
        earlier = cascades.send_for_rows(database, connection, row.cascade_id or "")()[:1]
        if not earlier and erasures.find(database, connection, [erasure_digest(row)]):
            raise DispatchError(f"The call of {row.name} with this idempotency key was erased, and cannot run again.")
        if not earlier:  # It has just been pruned.
            deliveries.deliver(database, connection, [row], database.given_time())
        elif not documents.same(earlier[0].payload or "{}", row.payload or "{}"):
            raise InputError(f"The idempotency key {row.correlation_id!r} was used with other arguments.")
        elif earlier[0].status == Status.PROCESSED or earlier[0].settled_at is None:
            self._is_duplicate = True
        else:
            for instance in locked:
                now = database.now(connection)
                earlier[0].detail.headers = row.detail.headers
                interventions.reopen(instance, earlier[0], now)
                save(database, connection, [instance], now)

    def _give_up(self, jobs: list[Job], error: BaseException) -> None:
        """The caller is about to hear of a failure, so no worker should run the command afterwards."""
        own = [job for job in jobs if job.row.saga == self._row.saga]
        try:
            self._session.commit([Result(replace(job, version=None), raised(error, ())) for job in own])
        except LedgerError:
            error.add_note(f"{self._row.name} may yet run. Only an idempotency_key makes it safe to dispatch again.")

    def _keep_error(self, results: Sequence[Result]) -> None:
        for result in results:
            if result.job.row.saga == self._row.saga and isinstance(result.outcome, Raised | Declined):
                self._error = result.outcome.error

    def _follow(self) -> None:
        """Until nothing of the cascade is due or running. A step waits for no other worker, which may wait for it."""
        waits = current_attempt.get() is None
        while (seconds := self._session.seconds_until_due(leased_too=waits)) is not None and seconds <= 0:
            claim = self._session.claim(CLAIM_LIMIT)
            self._run_all(claim.jobs)
            if not claim.found_any:
                time.sleep(0.005)

    def _reaction(self, row: Row) -> Reaction:
        name = row.name
        if row.kind == Kind.EVENT:
            definition = self._session.catalog.definitions[row.saga]
            name = definition.trigger or f"{definition.domain}::{row.name}"
        domain, _, command = name.partition("::")
        delivered = row.status == Status.PROCESSED
        last = row.detail.tries[-1] if row.detail.tries else None
        reason = row.reason or (f"{last.error_type}: {last.message}" if last else row.status)
        for_row = documents.decode(row.detail.for_row) if row.detail.for_row else None
        return Reaction(
            row.saga,
            command,
            domain,
            delivered,
            None if delivered else reason,
            for_row,
            row.status,
            row.depth,
            row.id or 0,
            row.is_undo,
        )


def _is_reaction(row: Row, catalog: Catalog) -> bool:
    """An event counts only where it should have led to commands and did not: a `for_each`, or a leg that failed."""
    definition = catalog.definitions.get(row.saga)
    if row.kind != Kind.EVENT or not (definition and definition.domain):
        return row.calls_command
    return row.status == Status.FAILED or (definition.trigger is not None and row.status != Status.PROCESSED)
