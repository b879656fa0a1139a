"""The one path that every action takes, for one target or a batch, as a dry run or for real."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

from msgspec import Struct

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.interventions import NotApplicable
from sagaops_engine.decisions.rows import Kind, Resolution, Row
from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.operating import consequences, loose_rows
from sagaops_engine.operating.actions import ROLLBACKS, Action, ActionResult, Target
from sagaops_engine.operating.consequences import Verdict
from sagaops_engine.operating.desk import Desk
from sagaops_engine.operating.prospects import obstacle
from sagaops_engine.store import loading
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.saving import save
from sagaops_engine.values.text import digest, storable, to_name

CHANGED = "It has changed since the preview."


class Operation(Struct):
    """An entry of the audit trail. It is written with the first batch that has something to record."""

    action: Action
    description: str
    id: int | None = None


def act_on_one(desk: Desk, action: Action, target: Target, *, dry_run: bool) -> ActionResult:
    operation = Operation(action, describe(target))
    if dry_run:
        with desk.reading() as snapshot:
            (verdict,) = rehearse(desk, snapshot, action, [target])
    else:
        (verdict,) = perform(desk, operation, [target])
    return to_result(action, verdict, operation.id)


def to_result(action: Action, verdict: Verdict, operation_id: int | None) -> ActionResult:
    return ActionResult(
        action=action.name,
        saga=verdict.target.saga,
        correlation_id=verdict.target.correlation_id,
        taken=verdict.refusal is None,
        reason=verdict.refusal,
        effect=verdict.effect,
        queued=verdict.queued,
        obstacle=verdict.obstacle,
        warnings=verdict.warnings,
        row_id=verdict.row.id if verdict.row else verdict.target.row_id,
        operation_id=operation_id,
    )


def describe(target: Target) -> str:
    return f"row {target.row_id}" if target.row_id else f"{target.saga} {target.correlation_id}"


def rehearse(desk: Desk, snapshot: Snapshot, action: Action, targets: Sequence[Target]) -> list[Verdict]:
    return _decide(desk, snapshot, action, targets, for_real=False)


def perform(desk: Desk, operation: Operation, targets: Sequence[Target]) -> list[Verdict]:
    """One transaction, which holds the changes and their audit."""
    action, operation_id = operation.action, operation.id
    with desk.writing(exclusive=action.name in ROLLBACKS) as snapshot:
        verdicts = _decide(desk, snapshot, action, targets, for_real=True)
        if any(verdict.refusal is None or verdict.target.expected for verdict in verdicts):
            operation_id = operation_id or writing.record_operation(
                snapshot, desk.actor, action.name, _reason(action.reason), _with_details(operation)
            )
            items = [
                (
                    each.target.saga,
                    each.target.correlation_id,
                    (each.row and each.row.id) or each.target.row_id,
                    each.refusal,
                )
                for each in verdicts
            ]
            writing.record_items(snapshot, operation_id, items)
        if any(verdict.queued for verdict in verdicts):
            desk.database.dialect.wake_workers(snapshot.connection)
    operation.id = operation_id
    return verdicts


def _with_details(operation: Operation) -> str:
    action = operation.action
    detail = action.answer.replace("_", " ") if action.answer else action.payload is not None and "with a new payload"
    return storable(f"{operation.description} ({detail})" if detail else operation.description)


def _reason(reason: str | None) -> str | None:
    return storable(reason) if reason else None


def _decide(desk: Desk, snapshot: Snapshot, action: Action, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
    if action.name == "ack":
        return loose_rows.acknowledge(snapshot, targets, for_real)
    instances = _load(snapshot, action, targets, for_real)
    named = reading.bare_rows(snapshot, [t.row_id for t in targets if t.row_id] if action.name == "replay" else [])
    verdicts, changed, obstacle_to = [], {}, cache(partial(obstacle, snapshot))
    for target in targets:
        instance = instances.get((target.saga, target.correlation_id))
        try:
            if action.name == "replay" and not target.saga:
                verdicts.append(loose_rows.route_anew(desk, snapshot, target, named.get(target.row_id), for_real))
            elif instance is None:
                raise NotApplicable(_NO_INSTANCE if target.correlation_id else "It belongs to no instance.")
            else:
                verdict = _intervene(snapshot, action, target, instance, named.get(target.row_id))
                verdict.obstacle = obstacle_to(instance.saga) if verdict.queued else None
                verdicts.append(verdict)
                changed[instance] = True
        except NotApplicable as refusal:
            verdicts.append(Verdict(target, refusal=str(refusal)))
    if for_real and any(verdict.needs_reason for verdict in verdicts):
        require_reason(action)
    if for_real and changed:
        save(desk.database, snapshot.connection, list(changed), snapshot.now)
    return verdicts


def require_reason(action: Action) -> None:
    """The reason is the only record of how a skipped compensation's work was done."""
    if not (action.reason or "").strip():
        raise InputError("Skipping a compensation records that it was done by hand, so it needs a reason.")


_NO_INSTANCE = "It has no row that a worker has tried or parked."


def _load(
    snapshot: Snapshot, action: Action, targets: Sequence[Target], lock: bool
) -> dict[loading.InstanceKey, Instance]:
    keys = [*dict.fromkeys((target.saga, target.correlation_id) for target in targets if target.correlation_id)]
    # Locks are taken in the order of ids, so those are found first.
    locks_rows = lock and snapshot.database.dialect.has_row_locks
    ids = loading.find_ids(snapshot.database, snapshot.connection, keys) if locks_rows else {}
    read = {} if locks_rows else reading.instances_with_keys(snapshot, keys)
    unseen = [
        Instance(saga, correlation_id, snapshot.outline(saga).kind, active_at=snapshot.now)
        for saga, correlation_id in keys
        if action.name in ROLLBACKS and (saga, correlation_id) not in ids and (saga, correlation_id) not in read
    ]
    loaded = loading.load(snapshot.database, snapshot.connection, ids.values(), [*read.values(), *unseen])
    return {(instance.saga, instance.correlation_id): instance for instance in loaded}


def _intervene(snapshot: Snapshot, action: Action, target: Target, instance: Instance, named: Row | None) -> Verdict:
    row = interventions.row_meant(instance, action.name, target.row_id, named)
    condition = _condition(action, instance, row)
    interventions.require_applicable(instance, action.name, row, snapshot.now, action.payload is not None)
    if target.expected not in (None, condition):
        raise NotApplicable(CHANGED)
    effect, warnings = consequences.foresee(snapshot, action, instance, row)
    row = _change(snapshot, action, instance, row)
    queued = instance.finished_at is None and (action.name != "skip" or consequences.goes_on(instance))
    needs_reason = action.name == "skip" and row.kind == Kind.COMPENSATION
    return Verdict(target, None, condition, row, effect, warnings, queued, needs_reason=needs_reason)


def _condition(action: Action, instance: Instance, row: Row | None) -> str:
    """What must stay as a preview found it. A retry that fails in the same way changes nothing that matters."""
    if action.name in ROLLBACKS or row is None:
        return f"{instance.state} {len(instance.progress.owed)} {instance.trouble is not None}"
    if action.name == "resolve" and row.detail.tries:  # An answer is about one try: the next may have happened.
        return f"{row.id} {len(row.detail.tries)} {row.detail.tries[-1].at}"
    return f"{row.id} {row.failure} {digest(row.payload or '', length=8)}"


def _change(snapshot: Snapshot, action: Action, instance: Instance, row: Row | None) -> Row:
    now, reason = snapshot.now, _reason(action.reason)
    if action.name in ROLLBACKS:
        return interventions.request_rollback(instance, now, cancel=action.name == "cancel", reason=reason)
    assert row is not None
    match action.name:
        case "resume":
            interventions.resume(instance, row, now, action.stored_payload())
        case "retry_stalled":
            interventions.retry_stalled(instance, now)
        case "skip":
            interventions.skip(instance, row, now, reason)
        case "replay":
            interventions.replay(instance, row, now)
        case _:
            interventions.resolve(instance, row, now, _resolution(snapshot, action, row))
    return row


def _resolution(snapshot: Snapshot, action: Action, row: Row) -> Resolution | None:
    declared = snapshot.outline(row.name).emits
    for event, _ in action.events:
        if event not in declared:
            raise InputError(f"{row.name} does not emit {event!r}. {suggestion(event, declared)}")
    if action.answer == "run_again":
        return None
    return Resolution(action.answer == "happened", action.stored_events(), _reason(action.reason))


def record(desk: Desk, action: str, description: str, reason: str | None, targets: Iterable[Target]) -> int:
    items = [(target.saga, target.correlation_id, target.row_id, None) for target in targets]
    with desk.writing() as snapshot:
        name, target = to_name(action, "An action's name"), storable(description)
        operation_id = writing.record_operation(snapshot, desk.actor, name, _reason(reason), target)
        writing.record_items(snapshot, operation_id, items)
    return operation_id
