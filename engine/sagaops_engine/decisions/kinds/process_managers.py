"""Process managers: an event fires a leg, which queues commands, and a refusal unwinds them. No leg runs user code."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block, defect_reason, fail_at_once, give_up, record_try
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.kinds.base import Direction, Rank, Rules
from sagaops_engine.decisions.outcomes import Done, Raised
from sagaops_engine.decisions.publications import Publication, discarded
from sagaops_engine.decisions.rollback import begin_rollback, conclude
from sagaops_engine.decisions.rows import (
    REFUSED_LEG,
    Attention,
    Call,
    Discard,
    Kind,
    Origin,
    Row,
    Status,
    event_key,
    own_key,
)
from sagaops_engine.decisions.secrets import trace_secrets
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.commands import REFUSED, Dispatch, Effect, Leg
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.errors import SagaopsError, TransitionError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import Document


class ProcessManagerRules(Rules):
    def fit(self, instance: Instance, outline: Outline, event: Row) -> Fit:
        state = instance.state
        if instance.finished_at is not None:
            return Fit.LATE
        if instance.is_rolling_back and (state := _state_after_unwinding(instance, outline)) is None:
            return Fit.LATE
        legs = outline.steps_for.get(event.name)
        return Fit.UNKNOWN if legs is None else _fit_of_legs(instance, outline, state, event, legs)

    def rank(self, instance: Instance, outline: Outline, event: str) -> Rank:
        """Legs have no default chain, so the one with more states ahead is taken for the way on."""
        leg = leg_for(instance, outline, instance.state, event)
        if leg is None:
            return Direction.ENDS_IN_PLACE, ()
        stays = leg.target == instance.state and event not in outline.end_events
        follows_refusal = any(leg.target == each.target for each in outline.steps_for.get(REFUSED, ()))
        order = (follows_refusal, -len(outline.reachable[leg.target]), outline.steps.index(leg))
        return Direction.STAYS if stays else Direction.FORWARD, order

    def ignores_without_id(self, outline: Outline, event: str) -> bool:
        return event != outline.start_event

    def adapt_emitted(self, outline: Outline, row: Row, publication: Publication) -> Row:
        cause = publication.cause
        if cause is None or (row.saga, row.correlation_id) != (cause.saga, cause.correlation_id):
            row.detail.origin = Origin.COMMAND
        elif cause.kind == Kind.COMPENSATION:
            return discarded(row.saga, row.name, publication, Discard.IGNORED, row.correlation_id)
        else:
            row.detail.origin, row.detail.unwindings = Origin.OWN_COMMAND, cause.detail.unwindings
        if row.name != outline.start_event or row.detail.origin == Origin.OWN_COMMAND:
            # It may yet be ignored, so it must not make another event of its name a duplicate. Legs still fire once.
            row.key = event_key(row.name, publication.event_id)
        return row

    def settle_without_code(self, instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
        context = instance.context
        _fire(instance, definition, row, env)
        trace_secrets(instance, row, context, env)
        return True

    def done(self, instance: Instance, definition: Definition, row: Row, done: Done, env: Environment) -> None:
        owed = instance.progress.owed
        if row.kind == Kind.COMMAND and (row.detail.undo or not owed):  # One debt shows that a command has completed.
            owed.append(Debt(row.key, row.detail.undo))
        super().done(instance, definition, row, done, env)

    def refused(self, instance: Instance, definition: Definition, row: Row, reason: str, env: Environment) -> None:
        if not instance.must_finish:
            _unwind(instance, definition, row, reason, env, defect=False)

    def out_of_tries(
        self, instance: Instance, definition: Definition, row: Row, env: Environment, *, rolls_back: bool
    ) -> None:
        """A `local` command that raised has certainly had no effect, so its defect can be unwound like a refusal."""
        command = env.catalog.commands.get(row.name)
        if instance.must_finish:
            block(instance, row)
        elif rolls_back:
            _roll_back(instance, definition, row, give_up(instance, row, env.now), env, defect=True)
        elif command and command.effect is Effect.LOCAL:
            _unwind(instance, definition, row, defect_reason(row), env, defect=True)
        else:
            block(instance, row)


def _state_after_unwinding(instance: Instance, definition: Outline) -> str | None:
    """The target of the REFUSED leg that ends this rollback, if one does."""
    refused_in = instance.run_first[-1].detail.refused_in if instance.run_first else None
    leg = leg_for(instance, definition, refused_in, REFUSED) if refused_in else None
    return leg.target if leg else None


def _fit_of_legs(instance: Instance, definition: Outline, state: str | None, event: Row, legs: list[Step]) -> Fit:
    if event.detail.origin == Origin.OWN_COMMAND and event.detail.unwindings < instance.progress.unwindings:
        return Fit.IGNORED  # It tells of a command that has since been undone.
    if state is None:
        if event.name == definition.start_event:
            return Fit.NOW
        if event.detail.origin != Origin.COMMAND:
            return Fit.EARLY
        starting = any(row.name == definition.start_event for row in instance.open_rows)
        return Fit.EARLY if starting else Fit.IGNORED
    if leg_for(instance, definition, state, event.name):
        return Fit.NOW
    if any(leg.states[0] != state and leg.states[0] in definition.reachable[state] for leg in legs):
        return Fit.EARLY
    if event.name in definition.end_events:
        return Fit.NOW
    return Fit.EARLY if any(leg.repeats for leg in legs) else Fit.LATE


def leg_for(instance: Instance, definition: Outline, state: str | None, event: str) -> Step | None:
    leg = definition.step_at.get((state, event))
    return leg if leg and (leg.repeats or _mark(state, event) not in instance.progress.fired) else None


def _mark(state: str | None, event: str) -> str:
    return own_key(state or "", event)


def _fire(instance: Instance, definition: Definition, row: Row, env: Environment) -> None:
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
        _unwind(instance, definition, bad.command, defect_reason(bad.command), env, defect=True)
        return
    _process(instance, row, state, target, env)
    if leg and not leg.repeats and leg.target == state:
        instance.progress.fired.append(_mark(state, event))
    for command in commands:
        instance.add(command, now)
    instance.progress.ending = event in definition.end_events or target in definition.end_states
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
        command.detail.undo, command.detail.must_finish = undo, unwinding
        command.detail.unwindings = instance.progress.unwindings
        commands.append(command)
    return commands


def _call(dispatch: Dispatch, payloads: tuple[Document, ...]) -> Call:
    return Call(dispatch.command, documents.encode(dispatch.arguments(*payloads), "arguments", allow_mask=True))


def _unwind(
    instance: Instance, definition: Definition, row: Row, reason: str, env: Environment, *, defect: bool
) -> None:
    """Answers a forward command's refusal or defect, or blocks the row if the process has no answer."""
    if instance.progress.owed and not leg_for(instance, definition, instance.state, REFUSED):
        block(instance, row)
        return
    instance.close(row, Status.FAILED if defect else Status.REFUSED, env.now, reason)
    row.attention = Attention.DEFECT if defect else None
    _roll_back(instance, definition, row, reason, env, defect=defect)


def _roll_back(
    instance: Instance, definition: Definition, row: Row, reason: str, env: Environment, *, defect: bool
) -> None:
    """Undoes the completed commands, and then takes the state's REFUSED leg if it has one."""
    last = None
    if leg_for(instance, definition, instance.state, REFUSED):
        payload = documents.to_text({"reason": reason, "command": row.name, "defect": defect})
        key = own_key("refused", row.idempotency_key)
        last = Row(row.saga, row.correlation_id, key, Kind.COMPENSATION, REFUSED_LEG, payload)
        last.detail.refused_in = instance.state
        instance.progress.unwindings += 1
    begin_rollback(instance, definition, row, reason, env, refused_leg=last)
    trace_secrets(instance, row, instance.context, env)  # The leg's payload has the reason, which may quote one.
