"""What a parent or a child does about a notice from the other."""

from sagaops_engine.decisions.children import REPORTS, Notice, as_child_at, is_same_place, positions_of, tell_parent
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.lag import note_turn, sent_at
from sagaops_engine.decisions.rollback import begin_rollback, conclude
from sagaops_engine.decisions.rows import Attention, Call, Discard, Row, Status
from sagaops_engine.decisions.timers import plan_gathering
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import ChildIdTakenError
from sagaops_engine.values.text import storable


def take_notice(instance: Instance, outline: Outline, notice: Row, env: Environment) -> None:
    instance.active_at = env.now
    assert notice.detail.parent
    # A plain report overtakes events that came before it, and must not make them look late.
    if instance.progress.parent and (notice.name not in REPORTS or _is_bad_news(notice)):
        note_turn(instance, notice, env.now)
    if notice.name == Notice.UNDO:
        _undo_for_parent(instance, outline, notice, env)
    elif notice.detail.parent.run != instance.progress.run or instance.pruned_at is not None:
        instance.close(notice, Status.DISCARDED, env.now, Discard.LATE)
        notice.attention = Attention.CHILD if _is_bad_news(notice) else None
    elif notice.name in REPORTS:
        _count_report(instance, outline, notice, env)
    else:
        _count_undone(instance, notice, env)


def undo_children(instance: Instance, row: Row) -> None:
    """Asks the children of one step to roll back. The row then stays parked until the last of them has answered."""
    instance.changes.children_to_undo = positions = positions_of(Call(row.name, row.payload))
    row.detail.awaited = len(positions)
    instance.touch(row)


def _close(instance: Instance, notice: Row, env: Environment) -> None:
    instance.close(notice, Status.PROCESSED, env.now)


def _is_bad_news(notice: Row) -> bool:
    assert notice.detail.parent
    return notice.name == Notice.TAKEN or (notice.name == Notice.ROLLED_BACK and notice.detail.parent.required)


def _count_report(instance: Instance, outline: Outline, notice: Row, env: Environment) -> None:
    assert notice.detail.child
    child = "{} {!r}".format(*notice.detail.child)
    progress = instance.progress
    progress.last_report_at = max(progress.last_report_at, sent_at(notice))
    if not notice.detail.tries:
        progress.open_children -= 1
    if instance.is_rolling_back or instance.state in (COMPENSATED, CANCELLED):
        _close(instance, notice, env)
    elif notice.name == Notice.TAKEN:
        error = ChildIdTakenError(f"{child} exists already, so it was not started as a child. Skip this, or cancel.")
        fail_at_once(instance, notice, error, env)
    elif not _is_bad_news(notice):
        _close(instance, notice, env)
    elif instance.finished_at is not None:
        _close(instance, notice, env)
        notice.attention = Attention.CHILD
    else:
        _close(instance, notice, env)
        reason = storable(f"its child {child} rolled back: {notice.detail.note}")
        begin_rollback(instance, outline, notice, reason, env)
    if progress.open_children == 0 and len(notice.detail.tries) <= 1:
        plan_gathering(instance, outline, notice, max(progress.last_report_at, instance.entered_at or 0), env.now)


def _count_undone(instance: Instance, notice: Row, env: Environment) -> None:
    _close(instance, notice, env)
    notice.attention = Attention.CHILD if notice.name == Notice.OUT_OF_REACH else None
    if (row := instance.head) and row.detail.awaited:
        row.detail.awaited -= 1
        instance.touch(row)
        if not row.detail.awaited:
            instance.close(row, Status.PROCESSED, env.now)
            conclude(instance, row, env.now)


def _undo_for_parent(instance: Instance, outline: Outline, request: Row, env: Environment) -> None:
    parent, progress = request.detail.parent, instance.progress
    assert parent
    if not is_same_place(progress.parent, parent):
        # Either its id was taken and it never was that child, or a start from outside has given it a new run since.
        instance.close(request, Status.DISCARDED, env.now, Discard.IGNORED)
        tell_parent(instance, parent, Notice.OUT_OF_REACH if as_child_at(instance, parent) else Notice.UNDONE, request)
        return
    _close(instance, request, env)
    progress.undo_requested = True
    if instance.state in (COMPENSATED, CANCELLED):
        tell_parent(instance, parent, Notice.UNDONE, request)
    elif not instance.is_rolling_back:
        if instance.finished_at is not None:
            instance.changes.finished_in += ((instance.state or "", -1),)
            instance.finished_at = None
        reason = f"its parent {parent.saga} {parent.correlation_id!r} rolled back"
        begin_rollback(instance, outline, request, reason, env)
