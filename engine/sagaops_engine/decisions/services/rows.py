"""What a service means for one row: waiting for a permit, reporting a call, and getting tries back."""

from collections.abc import Sequence
from typing import Final

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.error_groups import errors_inside, policy_position
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.lost_time import note_wait
from sagaops_engine.decisions.outcomes import NotStarted, Raised, RowOutcome
from sagaops_engine.decisions.rows import Kind, Row, Status, own_key
from sagaops_engine.decisions.services.limits import Permit
from sagaops_engine.decisions.services.state import CallEnding, CallReport, Suspect
from sagaops_engine.decisions.steps import step_for
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import RetryAfter
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import MINUTE, SECOND, Micros, to_micros

_LONGEST_WAIT_FOR_VERDICT: Final = 10 * MINUTE
_WAIT_BEFORE_ROLLBACK: Final = 2 * SECOND
"""A suspension can be taken back if the service turns out to be down. A rollback cannot, so it waits for more calls."""
_MOST_OUTAGES: Final = 2
"""A row that has been excused in this many can no longer take the service down."""


def queue_name(service: str, *, once: bool) -> str:
    """What `Row.service` holds. `once` commands wait apart, so that finding a probe reads none of them."""
    return f"{service}{SEPARATOR}once" if once else service


def awaited_service(row: Row) -> str | None:
    return row.service and row.service.partition(SEPARATOR)[0]


def pause_name(service: str) -> str:
    """Its name among the pauses, which no saga can have."""
    return own_key("service", service)


def service_for(instance: Instance, definition: Definition, row: Row, catalog: Catalog) -> Service | None:
    """That of the code which a chosen row runs."""
    if row.calls_command:
        return command.service if (command := catalog.commands.get(row.name)) else None
    if not (definition.saga_class and definition.services):
        return None
    if row.kind == Kind.COMPENSATION:
        return definition.compensation_methods[row.name].service
    return definition.step_methods[step_for(instance, definition, row)].service


def must_wait(instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
    """Puts a chosen row in its service's queue, unless it has a permit or needs none. Says whether it did."""
    service, permit = service_for(instance, definition, row, env.catalog), env.permits.get(row.id)
    if permit and permit.service != service:  # A deploy has given its code another one.
        del env.permits[row.id]
    # The caller of `dispatch` keeps its own row, and asks for the permit itself.
    if service and row.id not in env.permits and not env.is_dispatching(row):
        _enqueue(instance, row, service.name, env.now)
        return True
    if row.detail.waiting_since is not None:
        _extend_timeout(instance, env.now - row.detail.waiting_since)
        if instance.progress.parent and row.detail.waiting_since < env.now:
            note_wait(instance, row.detail.waiting_since, env.now)
        row.detail.waiting_since = None
        instance.touch(row)
    return False


def _enqueue(instance: Instance, row: Row, service: str, since: Micros) -> None:
    _keep_turn(instance, row)
    instance.schedule(row, None)
    row.service = queue_name(service, once=row.detail.once)
    row.detail.waiting_since = row.detail.waiting_since or since


def _keep_turn(instance: Instance, row: Row) -> None:
    row.detail.has_turn = True
    instance.keep_turn(row)
    instance.touch(row)


def _extend_timeout(instance: Instance, waited: Micros) -> None:
    """Otherwise a request that was sent after an outage would have no time left for its answer."""
    if (timer := instance.timer) and timer.detail.deadline is not None and not timer.detail.is_fixed:
        timer.detail.deadline += max(0, waited)
        instance.touch(timer)


def requested_delay(error: BaseException) -> Micros | None:
    """That of a RetryAfter, or the longest in a group of nothing else."""
    errors = errors_inside(error)
    delays = [to_micros(each.seconds) for each in errors if isinstance(each, RetryAfter)]
    return max(delays) if len(delays) == len(errors) else None


def postpone(instance: Instance, definition: Definition, row: Row, delay: Micros, env: Environment) -> None:
    """For a RetryAfter. With a service, the call's report has the whole queue wait."""
    row.status, instance.active_at = Status.PENDING, env.now
    row.detail.was_postponed = True
    if service := service_for(instance, definition, row, env.catalog):
        _enqueue(instance, row, service.name, env.now)
    else:
        _keep_turn(instance, row)
        instance.schedule(row, env.now + delay)


def await_verdict(instance: Instance, row: Row, now: Micros, *, rolls_back: bool) -> None:
    """For a last try that raised a `down_on` error. `blame` or `excuse` comes long before the row is due."""
    row.detail.out_of_tries = "roll_back" if rolls_back else "suspend"
    instance.schedule(row, now + _LONGEST_WAIT_FOR_VERDICT)


def report_of(permit: Permit, row: Row, outcome: RowOutcome, now: Micros) -> CallReport:
    """Call it once the outcome has been settled."""
    ended_at = permit.ended_at or now
    if not isinstance(outcome, Raised):
        return CallReport(CallEnding.OTHER if isinstance(outcome, NotStarted) else CallEnding.ANSWERED, ended_at)
    if (delay := requested_delay(outcome.error)) is not None:
        return CallReport(CallEnding.OTHER, ended_at, wait_until=ended_at + delay)
    if not permit.service.is_down_error(outcome.error):
        return CallReport(CallEnding.OTHER, ended_at)
    tries, fate = row.detail.tries, row.detail.out_of_tries
    return CallReport(
        CallEnding.UNREACHABLE,
        ended_at,
        attempts=row.attempts,
        policy=policy_position(outcome.error, outcome.retries),
        failing_since=tries[-row.attempts :][0].at if row.attempts > 1 and tries else None,
        is_evidence=len(row.detail.outages) < _MOST_OUTAGES,
        blame_at=None if fate is None else now + (_WAIT_BEFORE_ROLLBACK if fate == "roll_back" else 0),
    )


def excuse(instance: Instance, suspect: Suspect, service: str, outage: Micros, now: Micros) -> None:
    """Gives back the tries that an outage took, and puts the row in the queue. `outage` is when that began."""
    if (row := _row_of(instance, suspect)) is None or row.status == Status.IN_DOUBT:
        return
    detail = row.detail
    row.attempts = max(0, row.attempts - sum(suspect.tries.values()))
    counts = {policy: count - suspect.tries.get(policy, 0) for policy, count in detail.counts.items()}
    detail.counts = {policy: count for policy, count in counts.items() if count > 0}
    detail.outages = (*dict.fromkeys((*detail.outages, outage)),)[-_MOST_OUTAGES:]
    row.status, row.failure, detail.out_of_tries = Status.PENDING, None, None
    detail.waiting_since, instance.active_at = suspect.started_at, now
    _enqueue(instance, row, service, now)


def blame(instance: Instance, suspect: Suspect, now: Micros) -> None:
    """Lets the next claim suspend the row, or roll it back."""
    if (row := _row_of(instance, suspect)) and row.detail.out_of_tries:
        instance.schedule(row, now)


def _row_of(instance: Instance, suspect: Suspect) -> Row | None:
    """None if anything has happened to it since the try in question."""
    row = instance.head
    return row if row and row.id == suspect.row_id and row.attempts == suspect.last.attempts else None


def pick_probe(candidates: Sequence[Row]) -> Row:
    """The first that has not been tried, or else the one that was tried longest ago."""
    return min(candidates, key=lambda row: row.detail.tries[-1].at if row.detail.tries else 0)
