"""What runs next. All that needs no user code is settled on the way."""

from sagaops_engine.decisions.deploys import fit_among_versions, pass_over, take_up
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.interventions import CANCEL
from sagaops_engine.decisions.kinds import fit_of, rules_for
from sagaops_engine.decisions.missing import Missing, Part, missing_for_row, missing_way_on
from sagaops_engine.decisions.moves import fire_timer
from sagaops_engine.decisions.outcomes import Declined, Done, Outcome, Raised
from sagaops_engine.decisions.recipients import emitted
from sagaops_engine.decisions.rollback import begin_rollback
from sagaops_engine.decisions.rows import Attention, Discard, Kind, Row, Status
from sagaops_engine.decisions.settling import refuse, settle
from sagaops_engine.decisions.timing import Fit, beat_deadline
from sagaops_engine.definitions.commands import Effect, domain_of
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED
from sagaops_engine.errors import MissingCorrelationError, NotFoundError, suggestion
from sagaops_engine.values import documents
from sagaops_engine.values.times import to_micros

_CROWD = 16


def choose(instance: Instance, definition: Definition, env: Environment, *, all_seen: bool) -> Row | None:
    """Returns the row to run, or None once the instance has been put to rest.

    `all_seen` says that the open rows were read in this transaction. Only then may a timer fire.
    """
    while row := _next_row(instance, definition, env, all_seen):
        if not _settle_unaided(instance, definition, row, env):
            # A running row stays due: that is how a claim finds it if this worker dies.
            instance.schedule(row, min(row.due_at or env.now, env.now))
            if all_seen:
                _park_crowd(instance, row)
            return row
    return None


def _next_row(instance: Instance, definition: Definition, env: Environment, all_seen: bool) -> Row | None:
    now = env.now
    if instance.finished_at is not None:
        instance.discard_leftovers(now)
        return None
    if request := instance.request:
        if instance.must_finish:
            instance.discard_late(request, now)
        elif instance.run_first and _is_open_question(instance.run_first[0]):
            instance.schedule(request, None)
        else:
            return request
    if missing := missing_way_on(definition, instance.state):
        for row in instance.open_rows:
            if row.is_blocked:
                instance.schedule(row, None)
            else:
                pass_over(instance, row, str(missing), env)
        return None
    chosen = _next_first(instance, env) if instance.run_first else _next_event(instance, definition, env)
    if chosen is None or (chosen is instance.timer and not all_seen):
        _rest(instance, definition, env)
        return None
    if missing := _missing(instance, definition, chosen, env):
        _rest(instance, definition, env, behind=chosen)
        pass_over(instance, chosen, str(missing), env)
        return None
    if chosen.passed_over_by:
        take_up(instance, chosen)
    return chosen


def _missing(instance: Instance, definition: Definition, row: Row, env: Environment) -> Missing | None:
    """What other code has, and this code would need to run the row."""
    if row is instance.timer and row.saga in env.unaddressed:
        return Missing(Part.STEP, "an event that may have come in time")
    if missing := missing_for_row(definition, env.catalog.commands, row, instance.state):
        return missing
    if row.kind == Kind.EVENT and not instance.run_first and fit_of(instance, definition, row) is not Fit.NOW:
        return Missing(Part.STEP, f"{row.name} in the state {instance.state}")
    return None


def _is_open_question(row: Row) -> bool:
    """Until the answer to a doubt has been applied, a rollback would not know whether to undo the command."""
    return row.status == Status.IN_DOUBT or row.detail.resolution is not None


def _next_first(instance: Instance, env: Environment) -> Row | None:
    row = instance.run_first[0]
    return None if row.is_blocked or (row.detail.tries and (row.due_at or 0) > env.now) else row


def _next_event(instance: Instance, definition: Definition, env: Environment) -> Row | None:
    """The first that can run, or that this code does not know and so must not overtake. Else an expired timer."""
    timer = instance.timer
    expired = timer if timer and (timer.detail.deadline or 0) <= env.now else None
    for position in range(instance.ruled_out, len(instance.waiting)):
        row = instance.waiting[position]
        fit = fit_among_versions(instance, definition, row, env)
        if fit is not Fit.NOW and fit is not Fit.UNKNOWN:
            if position == instance.ruled_out:
                instance.ruled_out += 1
        elif not expired or beat_deadline(row, expired, env.pauses):
            return row
    return expired


def _rest(instance: Instance, definition: Definition, env: Environment, behind: Row | None = None) -> None:
    """Parks or discards every row that cannot run, so that no claim finds the instance until something changes."""
    now = env.now
    for row in list(instance.waiting):
        fit = fit_among_versions(instance, definition, row, env)
        if fit is Fit.LATE:
            instance.discard_late(row, now)
        elif fit is Fit.IGNORED:
            instance.close(row, Status.DISCARDED, now, Discard.IGNORED)
        elif row is not behind:
            stalls_at = row.recorded_at + to_micros(env.settings.stall_after) if fit is Fit.EARLY else None
            instance.schedule(row, None, stalls_at)
            if row.passed_over_by and fit is not Fit.UNKNOWN:
                take_up(instance, row)
    for position, row in enumerate(instance.run_first):
        if position or row.is_blocked:
            instance.schedule(row, None)
    if (timer := instance.timer) and timer is not behind:
        instance.schedule(timer, None if instance.run_first or behind else timer.detail.deadline)


def _park_crowd(instance: Instance, running: Row) -> None:
    """Other workers' claims would step over each of these rows for as long as the instance is leased."""
    for row in instance.waiting[_CROWD:]:
        if row is not running:
            instance.schedule(row, None, row.stalls_at)


def _settle_unaided(instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
    """Settles a row that needs no user code, and says whether it did."""
    if row.calls_command:
        return _settle_command(instance, definition, row, env)
    if row.kind == Kind.REQUEST:
        instance.close(row, Status.PROCESSED, env.now)
        instance.active_at = env.now
        ends = CANCELLED if row.name == CANCEL else COMPENSATED
        begin_rollback(instance, definition, row, row.detail.note or f"{ends} by an operator", env.now, ends=ends)
    elif row.kind == Kind.TIMER:
        fire_timer(instance, definition, row, env)
    elif row.detail.unroutable:
        error = MissingCorrelationError(f"{row.detail.unroutable} Publish it with its id, then skip this row.")
        fail_at_once(instance, row, error, env)
    else:
        return rules_for(definition).settle_without_code(instance, definition, row, env)
    return True


def _settle_command(instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
    catalog, limit = env.catalog, env.settings.max_depth
    command = catalog.commands.get(row.name)
    if domain_of(row.name) not in catalog.domains:
        refuse(instance, definition, row, f"the domain {domain_of(row.name)} is not loaded", env)
    elif command is None:
        error = NotFoundError(f"There is no command {row.name}. {suggestion(row.name, catalog.commands)}")
        settle(instance, definition, row, Raised(error), env)
    elif resolution := row.detail.resolution:
        row.detail.resolution = None
        outcome: Outcome = Declined(resolution.reason or "an operator found that it did not happen")
        if resolution.happened:
            events = [(name, documents.decode(payload)) for name, payload in resolution.events]
            outcome = Done([emitted(catalog, row, *event, number) for number, event in enumerate(events)])
        settle(instance, definition, row, outcome, env)
    elif row.depth > limit and not instance.must_finish and not row.detail.tries:
        refuse(instance, definition, row, f"reaction depth {limit} reached", env)
        if row.settled_at is not None:  # Otherwise it has suspended its instance, which needs attention already.
            row.attention = Attention.DEPTH
    else:
        if row.detail.once != (command.effect is Effect.ONCE):
            row.detail.once = not row.detail.once
            instance.touch(row)
        return False
    return True
