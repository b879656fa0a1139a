"""What a result changes."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block, defect_reason, fail_at_once, record_try, retry_later
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.legs import unwind
from sagaops_engine.decisions.outcomes import Declined, Done, GaveUp, NotStarted, Outcome, Raised
from sagaops_engine.decisions.rollback import begin_rollback, conclude
from sagaops_engine.decisions.rows import Call, Detail, Kind, Row, Status, own_key
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import ForwardOnlyError, Refused, TransitionError, suggestion
from sagaops_engine.values.times import Micros, to_micros

TIMEOUT = "timeout"


def settle(instance: Instance, definition: Definition, row: Row, outcome: Outcome, env: Environment) -> None:
    if isinstance(outcome, NotStarted):
        if row.status == Status.RUNNING:
            row.status = Status.PENDING
            instance.touch(row)
        return
    row.attempts += 1
    row.worker, row.fingerprint = env.worker, env.catalog.fingerprints[row.saga]
    instance.active_at = env.now
    if isinstance(outcome, Done):
        if row.kind == Kind.EVENT and definition.kind is DefinitionKind.SAGA:
            _step_done(instance, definition, row, outcome, env)
        else:
            _duty_done(instance, row, outcome, env.now)
    elif isinstance(outcome, GaveUp):
        _commit(instance, row, Done([], outcome.context), env.now)
        begin_rollback(instance, definition, row, outcome.reason, env.now)
    elif isinstance(outcome, Declined):
        refuse(instance, definition, row, outcome.reason, env)
    else:
        _raised(instance, definition, row, outcome, env)


def _commit(instance: Instance, row: Row, done: Done, now: Micros) -> None:
    instance.close(row, Status.PROCESSED, now)
    row.error = None
    if done.context is not None:
        instance.set_context(done.context.text, done.context.types)
    instance.changes.publications += tuple(done.publications)
    instance.changes.reactions += done.reactions
    instance.changes.processed += 1


def _step_done(instance: Instance, definition: Definition, row: Row, done: Done, env: Environment) -> None:
    step = definition.step_at[instance.state, row.name]
    target = step.target if done.target is None else done.target
    if target is not None and (error := _bad_move(instance, definition, target)):
        fail_at_once(instance, row, error, env)
        return
    _commit(instance, row, done, env.now)
    if name := step.compensate:
        # Under its old name, if it has one, so that a worker with the old code finds it owed already.
        debt = Debt(definition.old_names.get(name, [name])[0], Call(name))
        if all(owed.key != debt.key and owed.undo != debt.undo for owed in instance.progress.owed):
            instance.progress.owed.append(debt)
    if target is not None:
        _enter(instance, definition, target, row, env.now)


def _duty_done(instance: Instance, row: Row, done: Done, now: Micros) -> None:
    _commit(instance, row, done, now)
    if row.kind == Kind.COMMAND and instance.kind == DefinitionKind.PROCESS_MANAGER:
        owed = instance.progress.owed
        if row.detail.undo or not owed:  # One debt is enough to show that a command has completed.
            owed.append(Debt(row.key, row.detail.undo))
    conclude(instance, row, now)


def _bad_move(instance: Instance, definition: Definition, target: str) -> TransitionError | None:
    if target not in definition.states:
        return TransitionError(f"{definition.name} has no state {target!r}. {suggestion(target, definition.states)}")
    if target in instance.progress.visited:
        return ForwardOnlyError(f"{definition.name} has been in {target!r} already, and sagas never go back.")
    return None


def _enter(instance: Instance, definition: Definition, state: str, cause: Row, now: Micros) -> None:
    instance.move(state, cause, now)
    instance.progress.visited += definition.old_names.get(state, ())  # Nor may old code go back there.
    if state in definition.end_states:
        instance.finish(now)
    elif timeout := definition.timeouts.get(state):
        deadline = now + to_micros(timeout.seconds)
        timer = Row(instance.saga, instance.correlation_id, own_key("timer", state), Kind.TIMER, TIMEOUT)
        timer.due_at, timer.cause_id, timer.detail = (
            deadline,
            cause.id,
            Detail(deadline=deadline, target=timeout.target),
        )
        instance.add(timer, now)


def fire_timer(instance: Instance, definition: Definition, timer: Row, env: Environment) -> None:
    target, now = timer.detail.target, env.now
    if target is not None and (error := _bad_move(instance, definition, target)):
        timer.attempts += 1
        fail_at_once(instance, timer, error, env)
        return
    instance.close(timer, Status.PROCESSED, now)
    timer.error, timer.worker, instance.active_at = None, env.worker, now
    if target is None:
        begin_rollback(instance, definition, timer, TIMEOUT, now)
    else:
        _enter(instance, definition, target, timer, now)


def refuse(instance: Instance, definition: Definition, row: Row, reason: str, env: Environment) -> None:
    """A command said no, or the engine said it for the command."""
    now = env.now
    if definition.kind is not DefinitionKind.PROCESS_MANAGER:
        instance.close(row, Status.REFUSED, now, reason)
        conclude(instance, row, now)
    elif instance.must_finish:
        block(instance, row)
    else:
        unwind(instance, definition, row, reason, now, defect=False)
    if row.settled_at is None:
        record_try(instance, row, Raised(Refused(reason)), env)
        block(instance, row)
    else:
        row.error = None


def _raised(instance: Instance, definition: Definition, row: Row, raised: Raised, env: Environment) -> None:
    may_have_happened = row.detail.once and row.status == Status.RUNNING
    record_try(instance, row, raised, env)
    command = env.catalog.commands.get(row.name) if row.kind == Kind.COMMAND else None
    if may_have_happened:
        block(instance, row, Status.IN_DOUBT)
    elif definition.kind is DefinitionKind.COMMAND and row.cascade_id == env.dispatching:
        # The caller of `dispatch` gets the error, so nothing is left to retry.
        instance.close(row, Status.FAILED, env.now, defect_reason(row))
        row.failure = None
        conclude(instance, row, env.now)
    elif retry_later(instance, row, raised, env):
        pass
    elif definition.steps and command and command.effect is Effect.LOCAL and not instance.must_finish:
        unwind(instance, definition, row, defect_reason(row), env.now, defect=True)
    else:
        block(instance, row)
