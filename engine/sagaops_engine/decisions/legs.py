"""Process managers: firing a leg, and unwinding after a refusal. Neither runs any user code."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block, defect_reason, fail_at_once, record_try
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.decisions.rollback import begin_rollback, conclude
from sagaops_engine.decisions.rows import REFUSED_LEG, Attention, Call, Detail, Kind, Origin, Row, Status, own_key
from sagaops_engine.definitions.commands import REFUSED, Dispatch, Leg
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.errors import SagaopsError, TransitionError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import Document
from sagaops_engine.values.times import Micros


def leg_for(instance: Instance, definition: Outline, state: str | None, event: str) -> Step | None:
    leg = definition.step_at.get((state, event))
    return leg if leg and (leg.repeats or _mark(state, event) not in instance.progress.fired) else None


def _mark(state: str | None, event: str) -> str:
    return own_key(state or "", event)


def fire(instance: Instance, definition: Definition, row: Row, env: Environment) -> None:
    """Applies an event, or the REFUSED row, to a process manager."""
    now, unwinding = env.now, row.detail.refused_in is not None
    state = row.detail.refused_in or instance.state or definition.states[0]
    event = REFUSED if unwinding else row.name
    leg = leg_for(instance, definition, state, event)
    row.attempts += 1
    if unwinding and not leg:
        error = TransitionError(f"{definition.name} no longer has a REFUSED leg from {state!r}. Skip this row.")
        fail_at_once(instance, row, error, env)
        return
    target = (leg and leg.target) or state
    try:
        commands = _commands(instance, definition.legs[leg], row) if leg else []
    except _BadArguments as bad:
        # The command would have run in the target, so that state's REFUSED leg comes first.
        answered_in = next((each for each in (target, state) if leg_for(instance, definition, each, REFUSED)), None)
        if unwinding or answered_in is None:
            fail_at_once(instance, row, bad.error, env)
            return
        _process(instance, row, state, answered_in, env)
        instance.add(bad.command, now)
        record_try(instance, bad.command, Raised(bad.error), env)
        unwind(instance, definition, bad.command, defect_reason(bad.command), now, defect=True)
        return
    _process(instance, row, state, target, env)
    if leg and not leg.repeats and leg.target == state:
        instance.progress.fired.append(_mark(state, event))
    for command in commands:
        instance.add(command, now)
    instance.progress.ending = event in definition.end_events
    conclude(instance, row, now)


def _process(instance: Instance, row: Row, source: str, target: str, env: Environment) -> None:
    """Closes a leg's row as processed, opens the instance if this is its start, and moves it to the target."""
    now = env.now
    instance.close(row, Status.PROCESSED, now)
    row.error, row.worker, row.fingerprint = None, env.worker, env.catalog.fingerprints[row.saga]
    instance.active_at = now
    instance.changes.processed += 1
    instance.progress.rollback_ends = None
    if instance.state is None:
        instance.set_context(row.payload or "{}")
        instance.move(source, row, now)
    if target != instance.state:
        instance.move(target, row, now)


class _BadArguments(Exception):
    """The arguments of a leg's command, or of its undo, could not be made. Then none of the leg's commands runs."""

    def __init__(self, command: Row, error: SagaopsError) -> None:
        self.command, self.error = command, error


def _commands(instance: Instance, leg: Leg, row: Row) -> list[Row]:
    if not leg.dispatch:
        return []
    payloads = (documents.decode(row.payload or "{}"), documents.decode(instance.context))
    unwinding = leg.event == REFUSED
    deeper = not unwinding and (leg.repeats or row.detail.origin != Origin.OWN_COMMAND)
    commands = []
    for number, dispatch in enumerate(leg.dispatch):
        key = own_key("command", row.idempotency_key, str(number))
        command = Row(row.saga, row.correlation_id, key, Kind.COMMAND, dispatch.command).caused_by(row)
        command.depth += deeper
        try:
            command.payload = _call(dispatch, payloads).arguments
            undo = _call(dispatch.undo, payloads) if dispatch.undo else None
        except SagaopsError as error:
            raise _BadArguments(command, error) from error
        command.detail = Detail(undo=undo, must_finish=unwinding, unwindings=instance.progress.unwindings)
        commands.append(command)
    return commands


def _call(dispatch: Dispatch, payloads: tuple[Document, ...]) -> Call:
    return Call(dispatch.command, documents.encode(dispatch.arguments(*payloads), "arguments", allow_mask=True))


def unwind(instance: Instance, definition: Definition, row: Row, reason: str, now: Micros, *, defect: bool) -> None:
    """Answers a forward command's refusal or defect, or blocks the row if the process has no answer."""
    leg = leg_for(instance, definition, instance.state, REFUSED)
    if leg is None and instance.progress.owed:
        block(instance, row)
        return
    instance.close(row, Status.FAILED if defect else Status.REFUSED, now, reason)
    row.attention = Attention.DEFECT if defect else None
    last = None
    if leg:
        payload = documents.to_text({"reason": reason, "command": row.name, "defect": defect})
        key = own_key("refused", row.idempotency_key)
        last = Row(row.saga, row.correlation_id, key, Kind.COMPENSATION, REFUSED_LEG, payload)
        last.detail.refused_in = instance.state
        instance.progress.unwindings += 1
    begin_rollback(instance, definition, row, reason, now, refused_leg=last)
