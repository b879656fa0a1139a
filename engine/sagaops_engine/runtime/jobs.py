"""A row that this worker holds the lease to run, and how running it ended."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from sagaops_engine.decisions.failures import needs_start_mark
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import RowOutcome
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.decisions.services.limits import Permit
from sagaops_engine.decisions.steps import step_for
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import Command, Effect
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.functions import Function
from sagaops_engine.definitions.retry import QUICK_RETRIES, Retries
from sagaops_engine.values.structs import plain_assignment
from sagaops_engine.values.times import Micros


@plain_assignment
class Job(Struct, eq=False, gc=False):
    """A leased instance, the row to run next, and the function that runs it."""

    instance: Instance
    row: Row
    definition: Definition
    function: Function | None
    """None for a policy's `for_each`."""
    retries: Retries
    command: Command | None
    is_local: bool
    """It runs inside the ledger's transaction."""
    needs_start_mark: bool
    lease_token: int
    attempts: int
    clock: Callable[[], Micros]
    step: str
    """The name of its method or command, under which its time is counted."""
    time_limit: float | None = None
    """Its own, in seconds. None leaves it to the app."""
    version: int | None = None
    """The stored version that `instance` mirrors. None after a failed commit, which leaves it half changed."""
    children: Sequence[Instance] = ()
    """For a CHILDREN step."""
    seconds: float | None = None
    """How long the user's function ran, once it has."""
    started_at: Micros | None = None
    ended_at: Micros | None = None
    """The same by the ledger's clock, for an instance that keeps track of its lag."""
    permit: Permit | None = None
    """For code that uses a service."""


class Result(Struct, eq=False):
    """A job that has run and is not yet committed."""

    job: Job
    outcome: RowOutcome


def job_for(instance: Instance, row: Row, definition: Definition, catalog: Catalog, clock: Callable[[], Micros]) -> Job:
    function, retries, command, time_limit, name = None, QUICK_RETRIES, None, None, row.name
    if definition.saga_class:
        if row.kind == Kind.COMPENSATION:
            method = definition.compensation_methods[row.name]
        else:
            step = step_for(instance, definition, row)
            method, name = definition.step_methods[step], step.name
        function, retries, time_limit = method.function, method.retries, method.time_limit
    elif row.calls_command:
        command = catalog.commands[row.name]
        function, retries, time_limit = command.function, command.retries, command.time_limit
    is_local = command.effect is Effect.LOCAL if command else function is None
    marked, token = needs_start_mark(row, row.detail.once), instance.lease_token or 0
    return Job(
        instance,
        row,
        definition,
        function,
        retries,
        command,
        is_local,
        marked,
        token,
        row.attempts,
        clock,
        name,
        time_limit,
    )
