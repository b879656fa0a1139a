"""What a result changes."""

from collections.abc import Sequence

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block, defect_reason, record_try, retry_later, rolls_back_in_the_end
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds import rules_for
from sagaops_engine.decisions.moves import open_new_run
from sagaops_engine.decisions.outcomes import Declined, Done, GaveUp, NotStarted, Raised, RowOutcome
from sagaops_engine.decisions.rollback import begin_rollback, conclude
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.decisions.secrets import trace_secrets
from sagaops_engine.decisions.services.rows import await_verdict, postpone, requested_delay, service_for
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.errors import Refused


def settle(
    instance: Instance,
    definition: Definition,
    row: Row,
    outcome: RowOutcome,
    env: Environment,
    children: Sequence[Instance] = (),
) -> None:
    """`children` are those that a CHILDREN step was given."""
    if type(outcome) is NotStarted:  # Every step comes by here, and isinstance is slow to say no to a struct.
        if row.status == Status.RUNNING:
            row.status = Status.PENDING
            instance.touch(row)
        return
    row.detail.before_offer = None  # A worker has run it, so no operator can put it back.
    if type(outcome) is Raised and (delay := requested_delay(outcome.error)) is not None and _can_wait(row, env):
        postpone(instance, definition, row, delay, env)
        return
    row.attempts += 1
    row.worker, row.fingerprint = env.worker, env.catalog.fingerprints[row.saga]
    instance.active_at, context = env.now, instance.context
    if isinstance(outcome, Done):
        rules_for(definition).done(instance, definition, row, outcome, env)
        trace_secrets(instance, row, context, env, children, outcome.context)
    elif isinstance(outcome, GaveUp):
        if instance.finished_at is not None:
            open_new_run(instance)
        instance.commit(row, Done([], outcome.context), env.now)
        begin_rollback(instance, definition, row, outcome.reason, env, literal_reason=outcome.literal_reason)
        trace_secrets(instance, row, context, env, children, outcome.context)
    elif isinstance(outcome, Declined):
        refuse(instance, definition, row, outcome.reason, env)
    else:
        _raised(instance, definition, row, outcome, env)


def refuse(instance: Instance, definition: Definition, row: Row, reason: str, env: Environment) -> None:
    """A command said no, or the engine said it for the command."""
    rules_for(definition).refused(instance, definition, row, reason, env)
    if row.settled_at is None:
        record_try(instance, row, Raised(Refused(reason)), env)
        block(instance, row)
    else:
        row.error = None


def settle_last_try(instance: Instance, definition: Definition, row: Row, env: Environment) -> None:
    """For a row that ran out of tries with a `down_on` error, and whose service has not gone down."""
    rolls_back, row.detail.out_of_tries = row.detail.out_of_tries == "roll_back", None
    instance.changes.is_out_of_tries = True
    rules_for(definition).out_of_tries(instance, definition, row, env, rolls_back=rolls_back)


def _may_have_happened(row: Row) -> bool:
    return row.detail.once and row.status == Status.RUNNING


def _can_wait(row: Row, env: Environment) -> bool:
    return not (_may_have_happened(row) or env.is_dispatching(row))


def _raised(instance: Instance, definition: Definition, row: Row, raised: Raised, env: Environment) -> None:
    may_have_happened = _may_have_happened(row)
    record_try(instance, row, raised, env)
    if may_have_happened:
        block(instance, row, Status.IN_DOUBT)
    elif env.is_dispatching(row):
        # The caller of `dispatch` gets the error, so nothing is left to retry.
        instance.close(row, Status.FAILED, env.now, defect_reason(row))
        row.failure = None
        conclude(instance, row, env.now)
    elif not retry_later(instance, row, raised, env):
        service, rolls_back = service_for(instance, definition, row, env.catalog), rolls_back_in_the_end(raised)
        if service and service.is_down_error(raised.error):
            await_verdict(instance, row, env.now, rolls_back=rolls_back)
        else:
            rules_for(definition).out_of_tries(instance, definition, row, env, rolls_back=rolls_back)
