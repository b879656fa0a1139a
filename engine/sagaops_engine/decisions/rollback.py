"""The one rollback path: for `fail`, timeouts, operators' requests and refused commands."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Attention, Discard, Kind, Row, Status, own_key
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import COMPENSATED, COMPENSATING, WORKFLOW_KINDS
from sagaops_engine.values.times import Micros


def begin_rollback(
    instance: Instance,
    definition: Definition,
    cause: Row,
    reason: str,
    now: Micros,
    *,
    ends: str = COMPENSATED,
    refused_leg: Row | None = None,
) -> None:
    """Closes the forward rows, and adds a row for each debt, newest commit first."""
    started = instance.state is not None
    _close_duties(instance, now)
    if refused_leg is None:  # Otherwise the process goes on from that leg's target, where they may still run.
        for event in list(instance.waiting):
            instance.discard_late(event, now)
    progress = instance.progress
    rows = [
        Row(instance.saga, instance.correlation_id, key, Kind.COMPENSATION, undo.name, undo.arguments)
        for key, undo in ((own_key("undo", debt.key), debt.undo) for debt in reversed(progress.owed))
        if undo
    ]
    if refused_leg:
        rows.append(refused_leg)
    elif definition.after_rollback and (started or cause.kind == Kind.EVENT):
        name = definition.after_rollback
        rows.append(Row(instance.saga, instance.correlation_id, own_key("after_rollback"), Kind.COMPENSATION, name))
    progress.owed, progress.rollback_ends, progress.ending = [], ends, False
    instance.reason = reason
    instance.move(COMPENSATING, cause, now)
    for row in rows:
        instance.add(row.caused_by(cause), now)
    conclude(instance, cause, now)


def _close_duties(instance: Instance, now: Micros) -> None:
    for row in list(instance.duties):
        if row.detail.tries and row.kind != Kind.TIMER:
            instance.close(row, Status.DISCARDED, now, Discard.LATE)
            row.attention = Attention.UNCOMMITTED
        else:
            instance.close(row, Status.DISCARDED, now, Discard.SKIPPED)


def conclude(instance: Instance, last: Row, now: Micros) -> None:
    """Finishes the instance if `last`, which has just settled, was all that it still waited for."""
    if instance.duties or instance.finished_at is not None:
        return
    if ends := instance.progress.rollback_ends:
        instance.progress.rollback_ends = None
        instance.move(ends, last, now)
        instance.finish(now)
    elif instance.progress.ending or instance.kind not in WORKFLOW_KINDS:
        instance.finish(now)
