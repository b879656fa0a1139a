"""The one rollback path: for `fail`, timeouts, operators' requests and refused commands."""

from sagaops_engine.decisions.children import Notice, is_for_children, report_end
from sagaops_engine.decisions.debts import restore
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.occurrences import COMPLETION, ROLLBACK, RollbackCause
from sagaops_engine.decisions.rows import STEP_KINDS, Attention, Call, Discard, Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import Micros


def current_debts(instance: Instance, outline: Outline) -> list[Debt]:
    """Its debts by their present names. Compensations that have become one owe one run, at the place of the first."""
    if outline.kind is not DefinitionKind.SAGA:
        return instance.progress.owed
    by_name: dict[str, Debt] = {}
    for debt in instance.progress.owed:
        if is_for_children(debt.undo):
            by_name[debt.key] = debt
        elif debt.undo:
            name = outline.renamed.get(debt.undo.name, debt.undo.name)
            by_name.setdefault(name, Debt(debt.key, Call(name)))
    return list(by_name.values())


def planned_compensations(instance: Instance, outline: Outline, *, has_started: bool) -> list[Row]:
    """The rows of a rollback that begins now: one for each debt, newest commit first, and then `after_rollback`."""
    debts = reversed(current_debts(instance, outline))
    calls: list[tuple[tuple[str, ...], Call]] = [(("undo", debt.key), debt.undo) for debt in debts if debt.undo]
    if outline.after_rollback and has_started:
        calls.append((("after_rollback",), Call(outline.after_rollback)))
    rows = []
    for key, call in calls:
        rows.append(row := instance.own_row(Kind.COMPENSATION, call.name, *key, payload=call.arguments))
        row.detail.secrets = call.secrets
    return rows


def begin_rollback(
    instance: Instance,
    definition: Outline,
    cause: Row,
    reason: str,
    env: Environment,
    *,
    ends: str = COMPENSATED,
    refused_leg: Row | None = None,
    literal_reason: str = "",
) -> None:
    """Closes the forward rows, and adds the compensations. `choose` then sees to the events that wait."""
    now, progress = env.now, instance.progress
    instance.changes.occurrences += ((ROLLBACK, *_rollback_cause(instance, cause, literal_reason)),)
    _mark_if_unsure(instance, cause)
    if definition.again and instance.state is None and cause.kind == Kind.REQUEST:
        _discard_own_start(instance, definition, now)
    _close_forward_rows(instance, now)
    instance.drop_scheduled(now)
    if progress.omitted_debts:
        restore(progress, env.unloaded.committed_debts(instance))
    # A start step that calls `fail` has run, though it has entered no state.
    has_started = instance.state is not None or cause.kind == Kind.EVENT
    rows = planned_compensations(instance, definition, has_started=has_started)
    if refused_leg:
        rows.append(refused_leg)
    progress.owed, progress.rollback_ends, progress.ending = [], ends, False
    instance.reason = reason
    instance.move(COMPENSATING, cause, now)
    for row in rows:
        instance.add(row.caused_by(cause), now)
    conclude(instance, cause, now)


def _rollback_cause(instance: Instance, row: Row, literal_reason: str) -> RollbackCause:
    detail = ""
    if row.kind == Kind.TIMER:
        trigger = "timeout"
    elif row.kind == Kind.REQUEST:
        trigger = "operator"
    elif row.kind == Kind.NOTICE:
        trigger = "parent" if row.name == Notice.UNDO else "child"
    elif row.status == Status.REFUSED:
        trigger = "refusal"
    elif row.status == Status.FAILED:
        trigger, detail = "error", row.detail.tries[-1].error_type
    else:
        trigger, detail = "fail", literal_reason
    return RollbackCause(trigger, instance.state or "", row.name, detail)


def _mark_if_unsure(instance: Instance, cause: Row) -> None:
    """An abandoned try may take effect after its compensation has run, or with none owed, so someone must look."""
    # A row that is still open gets a mark of its own as it is closed.
    if set(instance.progress.abandoned) - {row.key for row in instance.run_first}:
        cause.attention = cause.attention or Attention.ABANDONED
    instance.progress.abandoned = ()


def _discard_own_start(instance: Instance, outline: Outline, now: Micros) -> None:
    """An operator has cancelled a run before its start was tried. Left waiting, that start would open the next run."""
    starts = [row for row in instance.waiting if row.name == outline.start_event]
    if starts and not instance.run_first and not starts[0].detail.parent:
        instance.discard_late(starts[0], now)


def _close_forward_rows(instance: Instance, now: Micros) -> None:
    for row in list(instance.run_first):
        if row.detail.late or (row.kind == Kind.EVENT and not row.detail.tries):
            _put_off(instance, row)
        elif row.kind == Kind.NOTICE or (row.kind in STEP_KINDS and not row.detail.tries):
            instance.close(row, Status.DISCARDED, now, Discard.DROPPED)
        elif row.detail.tries and row.kind != Kind.TIMER:
            instance.close(row, Status.DISCARDED, now, Discard.LATE)
            row.attention = Attention.UNCOMMITTED
        else:
            instance.close(row, Status.DISCARDED, now, Discard.SKIPPED)


def _put_off(instance: Instance, event: Row) -> None:
    """A `when_late` step that was failing starts afresh once the rollback is over.

    An event that only waited for its service becomes late like any other.
    """
    instance.run_first.remove(event)
    instance.waiting.insert(0, event)
    event.status, event.failure, event.service = Status.PENDING, None, None
    event.detail.counts, event.detail.has_turn, event.detail.out_of_tries = {}, False, None
    instance.touch(event)


def conclude(instance: Instance, last: Row, now: Micros) -> None:
    """Finishes the instance if `last`, which has just settled, was all that it still waited for."""
    if instance.run_first or instance.finished_at is not None:
        return
    if ends := instance.progress.rollback_ends:
        instance.progress.rollback_ends = None
        instance.move(ends, last, now)
        finish(instance, last, now)
    elif instance.progress.ending or instance.kind not in WORKFLOW_KINDS:
        finish(instance, last, now)


def finish(instance: Instance, last: Row, now: Micros) -> None:
    """Ends the instance in the state that it is in. `choose` then sees to the events that wait."""
    instance.finished_at = now
    if instance.state:
        instance.changes.finished_in += ((instance.state, 1),)
        if instance.state not in (COMPENSATED, CANCELLED):
            instance.changes.occurrences += ((COMPLETION,),)
    instance.drop_timer()
    instance.drop_scheduled(now)
    if instance.progress.parent is None:  # A child keeps its debts, for its parent may yet roll back.
        instance.progress.owed, instance.progress.omitted_debts = [], 0
    report_end(instance, last)
