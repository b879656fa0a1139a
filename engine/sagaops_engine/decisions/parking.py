"""What becomes of the rows that cannot run now: each is parked, set to a later time, or discarded."""

from sagaops_engine.decisions.children import Notice, is_same_place, tell_parent
from sagaops_engine.decisions.deploys import fit_among_versions, take_up
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Attention, Discard, Row, Status
from sagaops_engine.decisions.shelves import restock, shelve_crowd
from sagaops_engine.decisions.timing import Fit, beat_deadline
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import to_micros

_CROWD = 16


def rest(
    instance: Instance, outline: Outline, env: Environment, next_up: Row | None = None, needs_other_code: bool = False
) -> None:
    """Leaves nothing due that cannot run, so that no claim finds the instance until something changes.

    `next_up` is a row whose turn has come, and which is left to a later claim. If that is because it needs other code,
    it stays due and holds up all the others.
    """
    if not (instance.waiting or instance.run_first or instance.timed_rows or instance.progress.shelves):
        return
    behind = next_up if needs_other_code else None
    expired = next_up if outline.again and next_up in instance.timed_rows else None
    for row, fit in _discard_useless_events(instance, outline, env, expired=expired):
        if row is not behind:
            stalls_at = row.recorded_at + to_micros(env.settings.stall_after) if fit is Fit.EARLY else None
            instance.schedule(row, None, stalls_at)
            if row.passed_over_by and fit is not Fit.UNKNOWN:
                take_up(instance, row)
    shelve_crowd(instance)
    for position, row in enumerate(instance.run_first):
        if position or row.is_blocked or row.detail.awaited:
            instance.schedule(row, None)
    is_held = bool(instance.run_first or behind)
    for row in instance.timed_rows:
        if row is not behind:
            _rest_timed_row(instance, outline, row, is_held, env)


def _rest_timed_row(instance: Instance, outline: Outline, row: Row, is_held: bool, env: Environment) -> None:
    """A scheduled event is judged at its time, so that a short visit to another state does not cost it its turn."""
    fit = Fit.NOW if row is instance.timer else fit_among_versions(instance, outline, row, env)
    awaits_state = fit is Fit.EARLY and not row.detail.reached and (row.detail.deadline or 0) <= env.now
    if fit is Fit.LATE:
        instance.close(row, Status.DISCARDED, env.now, Discard.DROPPED)
    else:
        instance.schedule(row, None if is_held or awaits_state else row.detail.deadline)


def discard_leftovers(instance: Instance, outline: Outline, env: Environment) -> None:
    """For a run that is over or rolling back. Stopping at the next run's start keeps a backlog of runs linear."""
    # A pruned instance knows some redeliveries that its next run would not.
    next_start = outline.start_event if outline.again and instance.pruned_at is None else None
    _discard_useless_events(instance, outline, env, stop_at=next_start)


def _discard_useless_events(
    instance: Instance, outline: Outline, env: Environment, *, expired: Row | None = None, stop_at: str | None = None
) -> list[tuple[Row, Fit]]:
    """Returns the events that still wait, up to the first of them that is named `stop_at`.

    `expired` is a timed row that may end the run. What came after its time is kept, as it may be the next run's.
    """
    while True:
        left = []
        for row in list(instance.waiting):
            fit = fit_among_versions(instance, outline, row, env)
            is_kept = expired and not beat_deadline(row, expired, env.pauses)
            if is_kept or not discard_if_useless(instance, outline, row, fit, env):
                left.append((row, fit))
                if row.name == stop_at:
                    break
        if not (instance.progress.shelves and restock(instance, env)):
            return left


def discard_if_useless(instance: Instance, outline: Outline, row: Row, fit: Fit, env: Environment) -> bool:
    if fit is Fit.IGNORED:
        instance.close(row, Status.DISCARDED, env.now, Discard.IGNORED)
    elif fit is not Fit.LATE:
        return False
    elif parent := row.detail.parent:
        # A child's start. Either the child was rolled back before it began, or another instance had the id first.
        instance.close(row, Status.DISCARDED, env.now, Discard.DROPPED)
        if not is_same_place(instance.progress.parent, parent):
            tell_parent(instance, parent, Notice.TAKEN, row)
    elif outline.again and row.name == outline.start_event:
        # If it waited for the end of this run, a start that was sent twice by mistake would open another a year later.
        instance.close(row, Status.DISCARDED, env.now, Discard.CONFLICT)
        row.attention = Attention.CONFLICT
    else:
        instance.discard_late(row, env.now)
    return True


def park_crowd(instance: Instance, running: Row) -> None:
    """Other workers' claims would step over each of these rows for as long as the instance is leased."""
    for row in instance.waiting[_CROWD:]:
        if row is not running:
            instance.schedule(row, None, row.stalls_at)
