"""What follows when a try does not commit: a retry, a suspension or a doubt."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.error_groups import errors_inside, main_error, policy_position
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.occurrences import failed_try, failure_group
from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.decisions.rows import Attempt, Kind, Row, Status
from sagaops_engine.definitions.model import FAIL
from sagaops_engine.errors import InterruptedTryError, WorkerLostError
from sagaops_engine.values.text import storable
from sagaops_engine.values.times import Micros, to_micros

MAX_KEPT_TRIES = 20
CRASHES_TO_ISOLATE = 2
"""From here on a row runs apart from other suspects, so that the next crash can be laid at its door."""
CRASHES_TO_FAIL = 5


def record_try(instance: Instance, row: Row, raised: Raised, env: Environment, worker: str | None = None) -> None:
    main = main_error(raised.error, raised.retries)
    error_type = storable(type(main).__qualname__, 200)
    message = storable(_message(main) + _other_errors(raised.error, main), 500)
    fingerprint = env.catalog.fingerprints[row.saga]
    abandoned = any(isinstance(each, InterruptedTryError) and each.abandoned for each in errors_inside(raised.error))
    worker = worker or env.worker
    attempt = Attempt(env.now, worker, fingerprint, error_type, message, raised.frame, abandoned)
    if abandoned and row.kind != Kind.COMPENSATION and row.key not in instance.progress.abandoned:
        instance.progress.abandoned += (row.key,)
    tries = (*row.detail.tries, attempt)
    row.detail.tries = tries if len(tries) <= MAX_KEPT_TRIES else tries[:1] + tries[2:]
    row.error = storable(raised.traceback or f"{error_type}: {_message(raised.error)}", 16_000)
    row.failure = failure_group(row)
    row.status = Status.PENDING
    instance.keep_turn(row)
    instance.touch(row)
    instance.active_at = env.now
    instance.changes.failures += 1
    instance.changes.occurrences += (failed_try(row),)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its __str__ raised>"


def _other_errors(error: BaseException, main: BaseException) -> str:
    """Names the other kinds of error in a group."""
    others = sorted({type(each).__qualname__ for each in errors_inside(error)} - {type(main).__qualname__})
    return f" (along with {', '.join(others)})" if others else ""


def retry_later(instance: Instance, row: Row, raised: Raised, env: Environment) -> bool:
    """Schedules the next try, if the first policy that matches has one left."""
    if isinstance(raised.error, WorkerLostError):  # Its worker left, which is no fault of the row's.
        instance.schedule(row, env.now)
        return True
    if (position := policy_position(raised.error, raised.retries)) is None:
        return False
    policy, count = raised.retries[position], row.detail.counts.get(position, 0) + 1
    row.detail.counts = {**row.detail.counts, position: count}
    if policy.max_attempts is not None and count >= policy.max_attempts:
        return False
    instance.schedule(row, env.now + to_micros(policy.delay(count, env.random())))
    return True


def rolls_back_in_the_end(raised: Raised) -> bool:
    """Whether the policy that matches has `then=FAIL`."""
    position = policy_position(raised.error, raised.retries)
    return position is not None and raised.retries[position].then is FAIL


def give_up(instance: Instance, row: Row, now: Micros) -> str:
    """Closes a row whose author chose a rollback over an operator's attention, and returns the rollback's reason."""
    attempt = row.detail.tries[-1]
    reason = f"{row.name} failed: {attempt.error_type}: {attempt.message}"
    instance.close(row, Status.FAILED, now, reason)
    row.failure = None
    return reason


def block(instance: Instance, row: Row, status: str = Status.FAILED) -> None:
    row.status = status
    instance.schedule(row, None)
    instance.touch(row)


def fail_at_once(instance: Instance, row: Row, error: Exception, env: Environment) -> None:
    record_try(instance, row, Raised(error), env)
    block(instance, row)


def defect_reason(row: Row) -> str:
    """The reason of a command that is closed because of the error of its last try."""
    attempt = row.detail.tries[-1]
    return f"defect: {attempt.error_type}: {attempt.message}"


def needs_start_mark(row: Row, runs_once: bool) -> bool:
    return runs_once or row.detail.crashes >= CRASHES_TO_ISOLATE


def take_over(instance: Instance, env: Environment) -> None:
    """Accounts for the row that a dead worker held."""
    row = instance.running_row
    if row is None or row.is_blocked or row.kind in (Kind.TIMER, Kind.REQUEST, Kind.NOTICE):
        return
    started = row.status == Status.RUNNING
    if not started and needs_start_mark(row, row.detail.once):
        return
    error = WorkerLostError(f"The worker {instance.worker} died, or lost its lease, while it held this row.")
    record_try(instance, row, Raised(error), env, instance.worker)
    row.detail.crashes = row.detail.crashes + 1
    if row.detail.once:
        row.attempts += 1
        block(instance, row, Status.IN_DOUBT)
    elif row.detail.crashes >= CRASHES_TO_FAIL:
        block(instance, row)
