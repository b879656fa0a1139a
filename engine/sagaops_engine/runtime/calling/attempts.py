"""One attempt at a user's function: what it is given, and what it leaves to be committed."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, nullcontext
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection

from sagaops_engine.decisions.error_groups import errors_inside
from sagaops_engine.decisions.outcomes import Declined, Done, RowOutcome
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import emitted, reactions_for
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import InputError, PayloadError, Refused, StepEndedError, suggestion
from sagaops_engine.runtime.calling.tracebacks import raised
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.values import documents, headers
from sagaops_engine.values.text import storable

MAX_FOR_EACH_ROWS = 100_000
_MAX_FOR_EACH_SIZE = 256 * 2**20

current_attempt: ContextVar["RunningAttempt | None"] = ContextVar("sagaops_attempt", default=None)


class RunningAttempt:
    """One try of a job.

    `start` calls the function. `end` turns its return or its error into an outcome, and never raises.
    """

    offloaded: tuple[Future[Any], ...] = ()
    """What it has given to `asyncio.to_thread`, which a cancellation does not stop."""
    interruption: Exception | None = None
    deps: Any = None
    """The app's `deps`, or what its lifespan has yielded."""
    staged_headers: dict[str, str] | None = None
    """What hooks want staged events to have, in place of the headers of this row."""
    has_given_up = False
    """It is a step that has called `fail`."""
    is_overruled = False
    """A hook raised after the function had given its answer. That is a defect, even if the error is a refusal."""
    _has_ended = False

    def __init__(self, job: Job, catalog: Catalog, connection: Connection | None = None) -> None:
        self.job, self._catalog, self._connection = job, catalog, connection
        self._publications: list[Publication] = []
        self._reactions: tuple[Row, ...] = ()
        # The function may use verbs from threads of its own. With this held, each verb either counts or raises.
        self._verb_lock = threading.RLock()

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this row, and for no other."""
        return self.job.row.idempotency_key

    def start(self) -> Any:
        raise NotImplementedError

    def end(self, error: BaseException | None) -> RowOutcome:
        with self._verb_lock:
            self._has_ended = True
        return raised(error, self.job.retries) if error is not None and self.is_overruled else self._outcome(error)

    def cut_off(self, interruption: Exception) -> None:
        """Ends the attempt from outside. It takes no lock, which hung code may hold, and nothing staged is used."""
        self.interruption = interruption

    def require_running(self, what: str) -> None:
        """Every verb calls this, with the verb lock held."""
        if self.interruption:
            raise StepEndedError(f"{what} cannot be used, because this attempt has been cut off: {self.interruption}")
        if self._has_ended:
            raise StepEndedError(
                f"{what} cannot be used, because {self.job.row.name} has ended. "
                "Wait for its threads and tasks before it returns."
            )

    def outgoing_headers(self) -> dict[str, str]:
        """What the events and commands that it sends inherit."""
        return headers.decode(self.job.row.detail.headers) if self.staged_headers is None else self.staged_headers

    def _stage(self, publication: Publication, own_headers: object) -> None:
        """With no headers from a hook or the caller, the event inherits this row's, which costs nothing."""
        staged = self.staged_headers if own_headers is None else headers.checked(own_headers, self.outgoing_headers())
        if staged or (staged is not None and self.job.row.detail.headers):  # A hook may also have removed them all.
            publication.headers = documents.to_text(staged)
        self._publications.append(publication)

    def _outcome(self, error: BaseException | None) -> RowOutcome:
        if error is not None:
            return raised(error, self.job.retries)
        return Done(self._publications, reactions=self._reactions)


class CommandRun(RunningAttempt):
    """What a command gets as its first argument."""

    @property
    def connection(self) -> Connection:
        """The ledger's own transaction. Do not commit it or roll it back."""
        if self._connection is None:
            raise AttributeError('Only a command with effect="local" has a connection.')
        self.require_running("The connection")
        return self._connection

    def emit(self, event: str, payload: object, *, headers: Mapping[str, str] | None = None) -> None:
        """Publish one of the declared events with this command's commit."""
        command = self.job.command
        assert command
        if event not in command.emits:
            raise InputError(f"{command.name} does not declare {event!r} in emits. {suggestion(event, command.emits)}")
        with self._verb_lock:
            self.require_running("emit")
            self._stage(emitted(self._catalog, self.job.row, event, payload, len(self._publications)), headers)

    def bind(self) -> None:
        """Finds the arguments, so that a misfit is known before the command counts as started."""
        job = self.job
        assert job.function
        arguments = documents.decode(job.row.payload or "{}")
        if trigger := job.definition.trigger_dispatch:
            arguments = documents.to_document(trigger.arguments(arguments), "arguments", allow_mask=True)
        self._arguments = job.function.arguments(arguments)

    def start(self) -> Any:
        assert self.job.function
        self.bind()
        return self.job.function.call(self, **self._arguments)

    def _outcome(self, error: BaseException | None) -> RowOutcome:
        errors = [] if error is None else errors_inside(error)
        if errors and all(isinstance(each, Refused) for each in errors):
            refusal = errors[0]
            return Declined(storable(str(getattr(refusal, "reason", refusal)) or type(refusal).__name__), refusal)
        if error is not None and self.job.is_local:
            return raised(error, self.job.retries, even_if_hopeless=True)
        return super()._outcome(error)


class QueryAttempt(RunningAttempt):
    """A policy's `for_each`."""

    def start(self) -> None:
        policy, row = self.job.definition, self.job.row
        if not (policy.row_query and policy.trigger):
            raise PayloadError(f"{policy.name} had a for_each when this row was stored, and has none now.")
        assert self._connection
        # Or the driver would fetch a runaway query's whole answer before the limit could refuse it.
        self._connection.execution_options(stream_results=True)
        try:
            results: Any = policy.row_query(self._connection, documents.decode(row.payload or "{}"))
            with closing(results) if hasattr(results, "close") else nullcontext():
                found = list(self._within_limits(results))
        finally:
            self._connection.execution_options(stream_results=False)
        self._reactions = tuple(reactions_for(row, policy.trigger, found))

    def _within_limits(self, results: Iterable[Any]) -> Iterator[str]:
        name, size = self.job.definition.name, 0
        for count, result in enumerate(results, 1):
            fields = documents.encode(_fields(result), "row", allow_mask=True)
            size += len(fields) + len(self.job.row.payload or "")
            if count > MAX_FOR_EACH_ROWS:
                raise PayloadError(f"The for_each of {name} gave more than {MAX_FOR_EACH_ROWS:,} rows. Narrow it.")
            if size > _MAX_FOR_EACH_SIZE:
                raise PayloadError(
                    f"The first {count:,} rows of {name}, each with its copy of the event's payload, "
                    "come to more than 256 MiB. Make the rows or the payload smaller."
                )
            yield fields


def _fields(result: Any) -> object:
    fields = getattr(result, "_mapping", result)
    return {str(name): value for name, value in fields.items()} if isinstance(fields, Mapping) else fields


def note_offloaded(future: Future[Any]) -> None:
    """Tells the current attempt, if there is one, that a thread works for it."""
    if attempt := current_attempt.get():
        attempt.offloaded = (*(earlier for earlier in attempt.offloaded if not earlier.done()), future)
