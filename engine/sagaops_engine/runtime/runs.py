"""One attempt at a user's function: what it is given, and what it leaves to be committed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn

from sqlalchemy import Connection

from sagaops_engine.decisions import routing
from sagaops_engine.decisions.outcomes import Declined, Done, GaveUp, Outcome
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import InputError, PayloadError, Refused, TransitionError, suggestion
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.runtime.tracebacks import raised
from sagaops_engine.values import documents
from sagaops_engine.values.text import storable

MAX_FOR_EACH_ROWS = 100_000
_MAX_FOR_EACH_SIZE = 256 * 2**20

current_run: ContextVar["Run | None"] = ContextVar("sagaops_run", default=None)


class Run:
    """`start` calls the function. `ended` turns its return or its error into an outcome, and never raises."""

    def __init__(self, job: Job, catalog: Catalog, connection: Connection | None = None) -> None:
        self._job, self._catalog, self._connection = job, catalog, connection
        self._deliveries: list[Row] = []
        self._staged = 0

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this row, and for no other."""
        return self._job.row.idempotency_key

    def start(self) -> Any:
        raise NotImplementedError

    def ended(self, error: BaseException | None) -> Outcome:
        return raised(error, self._job.retries) if error is not None else Done(self._deliveries)

    def _stage(self, rows: list[Row]) -> None:
        self._deliveries += routing.follow(rows, self._job.row)
        self._staged += 1


class _StepStopped(BaseException):
    """Not an Exception, so that a step's own handlers let it pass."""


class SagaRun(Run):
    _target: str | None = None
    _failure: str | None = None

    def start(self) -> Any:
        job = self._job
        assert job.function and job.definition.saga_class
        self.correlation_id, self.state = job.instance.correlation_id, job.instance.state
        self._saga = saga = job.definition.saga_class()
        saga._run, saga.context = self, documents.decode(job.instance.context)
        if job.row.kind == Kind.EVENT:
            return job.function.call(saga, job.function.payload(job.row.payload or "{}"))
        return job.function.call(saga)

    def transition_to(self, state: str) -> None:
        self._require_step("transition_to")
        self._target = str.__str__(state) if isinstance(state, str) else repr(state)

    def fail(self, reason: object) -> NoReturn:
        self._require_step("fail")
        self._failure = "failed" if reason is None else storable(str(reason))
        raise _StepStopped

    def publish(self, event: str, payload: object) -> None:
        self._stage(routing.route(self._catalog, event, payload, routing.staged_id(self._job.row, self._staged)))

    def _require_step(self, verb: str) -> None:
        if self._job.row.kind != Kind.EVENT:
            raise TransitionError(f"A compensation cannot call {verb}. Raise to have it tried again.")

    def ended(self, error: BaseException | None) -> Outcome:
        if error is not None and self._failure is None:
            return raised(error, self._job.retries)
        try:
            context = documents.encode(self._saga.context, "context")
        except Exception as unstorable:
            return raised(unstorable.with_traceback(None), ())
        return (
            Done(self._deliveries, context, self._target) if self._failure is None else GaveUp(context, self._failure)
        )


class CommandRun(Run):
    """What a command gets as its first argument."""

    @property
    def connection(self) -> Connection:
        """The ledger's own transaction. Do not commit it or roll it back."""
        if self._connection is None:
            raise AttributeError('Only a command with effect="local" has a connection.')
        return self._connection

    def emit(self, event: str, payload: object) -> None:
        """Publish one of the declared events with this command's commit."""
        command = self._job.command
        assert command
        if event not in command.emits:
            raise InputError(f"{command.name} does not declare {event!r} in emits. {suggestion(event, command.emits)}")
        self._stage(routing.route_emitted(self._catalog, command, self._job.row, event, payload, self._staged))

    def bind(self) -> None:
        """Finds the arguments, so that a misfit is known before the command counts as started."""
        job = self._job
        assert job.function
        arguments = documents.decode(job.row.payload or "{}")
        if trigger := job.definition.trigger_dispatch:
            arguments = documents.to_document(trigger.arguments(arguments), "arguments")
        self._arguments = job.function.arguments(arguments)

    def start(self) -> Any:
        assert self._job.function
        self.bind()
        return self._job.function.call(self, **self._arguments)

    def ended(self, error: BaseException | None) -> Outcome:
        if isinstance(error, Refused):
            return Declined(storable(str(getattr(error, "reason", error)) or type(error).__name__), error)
        if error is not None and self._job.is_local:
            return raised(error, self._job.retries, even_if_hopeless=True)
        return super().ended(error)


class QueryRun(Run):
    """A policy's `for_each`."""

    def start(self) -> None:
        policy, row = self._job.definition, self._job.row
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
        self._deliveries = routing.reactions_for(row, policy.trigger, found)

    def _within_limits(self, results: Iterable[Any]) -> Iterator[str]:
        name, size = self._job.definition.name, 0
        for count, result in enumerate(results, 1):
            fields = documents.encode(_fields(result), "row")
            size += len(fields) + len(self._job.row.payload or "")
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


def run_for(job: Job, catalog: Catalog, connection: Connection | None = None) -> Run:
    kind = CommandRun if job.command else SagaRun if job.function else QueryRun
    return kind(job, catalog, connection)
