"""What an instance runs next. All that needs no user code is settled on the way. In order of priority:

1. An operator's request to roll back or to restart, unless a doubt must be answered first.
2. Notices from its parent or its children. Once a required child is known to have failed, no step may go forward.
3. The head of `run_first`: a row that was tried, a command, a compensation or an entry step. While that row is failed,
   backing off or waiting for a service, nothing else runs.
4. Events, in the order recorded, as far as they came by the time of the first timed row that is due.
5. That timed row: the timer, a scheduled event or the CHILDREN step. In a parent, it waits for children that lag.
"""

from sagaops_engine.decisions.catching_up import catch_up
from sagaops_engine.decisions.children import REPORTS, adopt
from sagaops_engine.decisions.deploys import fit_among_versions, pass_over, take_up
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.interventions import CANCEL
from sagaops_engine.decisions.kinds import rules_for
from sagaops_engine.decisions.lag import is_put_off, note_turn, put_off
from sagaops_engine.decisions.late_requests import note_answer, note_request
from sagaops_engine.decisions.missing import Missing, Part, missing_for_row, missing_way_on
from sagaops_engine.decisions.moves import fire_timer, open_new_run
from sagaops_engine.decisions.outcomes import Declined, Done, Raised, RowOutcome
from sagaops_engine.decisions.parking import discard_if_useless, discard_leftovers, park_crowd, rest
from sagaops_engine.decisions.recipients import emitted
from sagaops_engine.decisions.restarts import RESTART
from sagaops_engine.decisions.rollback import begin_rollback
from sagaops_engine.decisions.rows import Attention, Discard, Kind, Row, Status
from sagaops_engine.decisions.services.rows import must_wait
from sagaops_engine.decisions.settling import refuse, settle, settle_last_try
from sagaops_engine.decisions.shelves import restock
from sagaops_engine.decisions.timing import Fit, beat_deadline
from sagaops_engine.definitions.commands import Effect, domain_of
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import CANCELLED, CHILDREN, COMPENSATED
from sagaops_engine.errors import MissingCorrelationError, NotFoundError, suggestion
from sagaops_engine.values import documents

_TAKES_ITS_TURN = (Fit.NOW, Fit.STRAGGLER, Fit.UNKNOWN)
"""An event that only other code can run takes its turn too, since nothing may overtake it."""
_NO_ROW = (None, Fit.NOW)


def choose(instance: Instance, definition: Definition, env: Environment, *, all_seen: bool) -> Row | None:
    """Returns the row to run, or None once the instance has been put to rest.

    `all_seen` says that the open rows were read in this transaction. Only then may a timer fire or a scheduled event
    run, because an event that came in time may be among those that a worker with an older copy has not seen.
    """
    if instance.state is None and instance.progress.parent is None:
        adopt(instance, definition.start_event)
    while row := _next_row(instance, definition, env, all_seen):
        if (instance.progress.parent or definition.gathers) and row.kind != Kind.NOTICE:
            _keep_time(instance, definition, row, env)
        if not _settle_unaided(instance, definition, row, env):
            if env.catalog.services and must_wait(instance, definition, row, env):
                rest(instance, definition, env)
                return None
            # A running row stays due: that is how a claim finds it if this worker dies.
            instance.schedule(row, row.due_at if row.due_at and row.due_at < env.now else env.now)
            if all_seen:
                park_crowd(instance, row)
            return row
    if instance.progress.lag and instance.progress.parent:
        note_request(instance, definition)
    return None


def _keep_time(instance: Instance, definition: Definition, chosen: Row, env: Environment) -> None:
    if instance.progress.lag and instance.progress.parent:
        note_request(instance, definition)
        if chosen.kind == Kind.EVENT:
            note_answer(instance, chosen)
    note_turn(instance, chosen, env.now)


def _next_row(instance: Instance, definition: Definition, env: Environment, all_seen: bool) -> Row | None:
    if instance.progress.shelves:
        restock(instance, env)
    is_over = instance.finished_at is not None
    if request := instance.request:
        if request.name == RESTART:
            return request
        if is_over or instance.must_finish:
            instance.discard_late(request, env.now)
        elif instance.head and _is_open_question(instance.head):
            instance.schedule(request, None)
        else:
            return request
    if instance.notices and (notice := _next_notice(instance, definition)):
        return notice
    if instance.waiting and (is_over or (instance.is_rolling_back and instance.changes.moves)):
        # Now, so that operators see them during a long rollback, and so that none is left for a new run to find.
        discard_leftovers(instance, definition, env)
    if not is_over and (missing := missing_way_on(definition, instance.state)):
        for row in instance.open_rows:
            if row.is_blocked:
                instance.schedule(row, None)
            else:
                pass_over(instance, row, str(missing), env)
        return None
    if instance.run_first:
        chosen, fit = _head_if_ready(instance.run_first[0], env), Fit.NOW
    else:
        chosen, fit = _next_event(instance, definition, env)
    if chosen is None or (not all_seen and (chosen is instance.timer or chosen in instance.scheduled)):
        rest(instance, definition, env, next_up=chosen)
        return None
    if instance.progress.open_children and _wait_for_children(instance, definition, chosen, env):
        return None
    # The usual cases need no further look. An untried event fits now only if this code has a step for it,
    # and an entry row that is not stored yet was made by this very code.
    fits_now = fit is Fit.NOW
    if chosen.kind == Kind.EVENT:
        has_step = fits_now and not (instance.run_first or chosen.detail.unroutable)
    else:
        has_step = chosen.kind == Kind.ENTRY and chosen.id is None
    if not has_step and (missing := _missing(instance, definition, chosen, fit, env)):
        rest(instance, definition, env, next_up=chosen, needs_other_code=True)
        pass_over(instance, chosen, str(missing), env)
        return None
    if chosen.passed_over_by:
        take_up(instance, chosen)
    if fits_now:
        return chosen
    if fit is Fit.EARLY:  # A scheduled event whose state had been left at its time. Later events come too late for it.
        instance.close(chosen, Status.DISCARDED, env.now, Discard.DROPPED)
        return _next_row(instance, definition, env, all_seen)
    if fit is Fit.STRAGGLER:
        chosen.detail.late = True
        instance.touch(chosen)
    return chosen


def _wait_for_children(instance: Instance, definition: Definition, chosen: Row, env: Environment) -> bool:
    """Puts a parent to rest if its children may yet finish by the time of the chosen row. Says whether it did."""
    if chosen not in instance.timed_rows or (instance.state, CHILDREN) not in definition.step_at:
        return False
    if is_put_off(chosen) and (chosen.due_at or 0) > env.now:  # Or each child's report would have it read them all.
        next_look = chosen.due_at or 0
    elif env.unloaded.are_children_behind(instance, chosen.detail.deadline or 0, env.now):
        next_look = put_off(chosen, env.now)
        instance.touch(chosen)
    else:
        return False
    rest(instance, definition, env, next_up=chosen)
    for row in instance.timed_rows:
        instance.schedule(row, row.due_at and max(row.due_at, next_look))
    return True


def _next_notice(instance: Instance, definition: Definition) -> Row | None:
    """Code that lacks the instance's state leaves a child's report alone, as it would miss the CHILDREN step."""
    is_stranded = instance.finished_at is None and missing_way_on(definition, instance.state)
    notice = next((each for each in instance.notices if not (is_stranded and each.name in REPORTS)), None)
    if notice and notice.passed_over_by:
        take_up(instance, notice)
    return notice


def _is_open_question(row: Row) -> bool:
    """Until the answer to a doubt has been applied, a rollback would not know whether to undo the command."""
    return row.status == Status.IN_DOUBT or row.detail.resolution is not None


def _head_if_ready(row: Row, env: Environment) -> Row | None:
    is_backing_off = (row.due_at or 0) > env.now and row.keeps_turn
    return None if row.is_blocked or row.detail.awaited or is_backing_off else row


def _next_event(instance: Instance, definition: Definition, env: Environment) -> tuple[Row | None, Fit]:
    """The first event that can run, unless it was recorded after the time of a timed row that is due."""
    expired, its_fit = _first_expired(instance, definition, env) if instance.timer or instance.scheduled else _NO_ROW
    position = instance.ruled_out
    too_late: dict[str, tuple[Row, Fit]] = {}
    while position < len(instance.waiting):
        row = instance.waiting[position]
        fit = fit_among_versions(instance, definition, row, env)
        is_in_time = not expired or beat_deadline(row, expired, env.pauses)
        if fit in _TAKES_ITS_TURN:
            if is_in_time:
                # It may have come while the timer was held, after one of its name that missed the deadline.
                # Events of one name keep their order, so that one goes first.
                return too_late.get(row.name, (row, fit))
            too_late.setdefault(row.name, (row, fit))
        elif fit is Fit.LATE and definition.again:
            # Left waiting, it would be judged again after a later event had ended the run, and count for the next.
            if is_in_time and discard_if_useless(instance, definition, row, fit, env):
                restock(instance, env)
                position = instance.ruled_out
                continue
        elif position == instance.ruled_out and not (definition.again and row.name == definition.start_event):
            instance.ruled_out += 1
        position += 1
    return expired, its_fit


def _first_expired(instance: Instance, definition: Definition, env: Environment) -> tuple[Row | None, Fit]:
    first, its_fit, earliest = None, Fit.NOW, env.now + 1
    for row in instance.timed_rows:
        if (deadline := row.detail.deadline or 0) < earliest:
            fit = Fit.NOW if row is instance.timer else fit_among_versions(instance, definition, row, env)
            if fit in _TAKES_ITS_TURN or (fit is Fit.EARLY and row.detail.reached):
                first, its_fit, earliest = row, fit, deadline
    return first, its_fit


def _missing(instance: Instance, definition: Definition, row: Row, fit: Fit, env: Environment) -> Missing | None:
    """What other code has, and this code would need to run the row."""
    if env.unaddressed and row.saga in env.unaddressed and row in instance.timed_rows:
        return Missing(Part.STEP, "an event that may have come in time")
    if missing := missing_for_row(definition, env.catalog.commands, row, instance.state):
        return missing
    return Missing(Part.STEP, f"{row.name} in the state {instance.state}") if fit is Fit.UNKNOWN else None


def _settle_unaided(instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
    """Settles a row that needs no user code, and says whether it did."""
    if row.detail.out_of_tries:
        settle_last_try(instance, definition, row, env)
    elif row.kind != Kind.EVENT and row.calls_command:
        return _settle_command(instance, definition, row, env)
    elif row.kind == Kind.REQUEST and row.name == RESTART:
        instance.close(row, Status.PROCESSED, env.now)
        instance.active_at = env.now
        open_new_run(instance)
    elif row.kind == Kind.REQUEST:
        instance.close(row, Status.PROCESSED, env.now)
        instance.active_at = env.now
        ends = CANCELLED if row.name == CANCEL else COMPENSATED
        begin_rollback(instance, definition, row, row.detail.note or f"{ends} by an operator", env, ends=ends)
    elif row.kind == Kind.TIMER:
        fire_timer(instance, definition, row, env)
    elif row.kind == Kind.CATCH_UP:
        catch_up(instance, definition, row, env)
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
        outcome: RowOutcome = Declined(resolution.reason or "an operator found that it did not happen")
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
