"""Carries out an action and writes its audit entry in the same transaction."""

from collections.abc import Sequence

from msgspec import Struct

from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import InputError, LedgerLockedError
from sagaops_engine.operating.actions.base import ActionResult, TargetAction, Verdict
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.shared.blockers import lack_of_workers
from sagaops_engine.operating.shared.lookup import no_such_group
from sagaops_engine.operating.shared.session import OperatorSession, known_name, name_of
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store.operating import failure_groups, handover, writing
from sagaops_engine.store.operating.hiding import without_secrets_of


class Operation(Struct):
    """An entry of the audit trail. It is written with the first batch that has something to record."""

    action: TargetAction
    description: str
    command_digest: str | None = None
    """For an action that `adds_up`. The entry has it until the last batch commits."""
    unmasked_reason: str | None = None
    """Where that of `action` has had secrets masked."""
    id: int | None = None


def perform(
    session: OperatorSession, operation: Operation, targets: Sequence[Target], *, is_last: bool = True
) -> list[Verdict]:
    """Acts on a batch, in one transaction."""
    action, operation_id = operation.action, operation.id
    action.prepare(session, targets)
    with session.writing() as snapshot:
        verdicts = action.decide(snapshot, targets, for_real=True)
        if any(verdict.refusal is None or verdict.target.expected for verdict in verdicts):
            target, reason, items = action.audit_entry(operation.description, verdicts)
            if operation_id:
                writing.record_items(snapshot, operation_id, items)
            else:
                operation_id = writing.record_operation(snapshot, session.actor, action.name, reason, target, items)
                if operation.unmasked_reason:
                    writing.keep_unmasked_reason(snapshot, operation_id, operation.unmasked_reason)
                if operation.command_digest:
                    writing.mark_unfinished(snapshot, operation_id, operation.command_digest)
        if operation.command_digest and is_last:
            writing.mark_finished(snapshot, operation.command_digest)
        if any(verdict.queued for verdict in verdicts):
            session.database.dialect.wake_workers(snapshot.connection)
    operation.id = operation_id  # Not sooner: a failed commit leaves no entry.
    return verdicts


def act_on_one(session: OperatorSession, action: Action, target: Target, *, dry_run: bool = False) -> ActionResult:
    operation = Operation(action.on_targets, describe(target))
    if dry_run:
        with session.reading() as snapshot:
            (verdict,) = operation.action.decide(snapshot, [target], for_real=False)
    else:
        (verdict,) = perform(session, operation, [target])
        if verdict.refusal is None:
            operation.action.finish(session)
    return _result(action, verdict, operation.id)


def act_on_saga(
    session: OperatorSession, action: Action, saga: str | type | Service, *, dry_run: bool = False
) -> ActionResult:
    handler, operation_id = action.on_saga, None
    with session.reading() as snapshot:
        name = saga.name if isinstance(saga, Service) else name_of(saga)
        if handler.for_service and name in snapshot.services and name not in snapshot.outlines:
            if options := handler.command_options(session.masker):
                raise InputError(f"{options[0]} is for a saga, and {name} is a service.")
            handler = handler.for_service(action.name, action.reason)
            sagas = [each.name for each in snapshot.outlines.values() if name in each.services]
        else:
            sagas = [known_name(snapshot, name, any_kind=True, or_service=bool(handler.for_service))]
        target = Target(name, "")
        if refusal := handler.refusal(snapshot, name):
            return _result(action, Verdict(target, refusal), None)
        effect, warnings = handler.forecast(snapshot, name)
        is_unattended = handler.frees_work and not any(map(snapshot.workers_for, sagas))
        held_up = lack_of_workers(snapshot, sagas[0]) if is_unattended else None
    if not dry_run:
        with session.writing() as snapshot:
            if refusal := handler.refusal(snapshot, name):  # Someone else may have acted meanwhile.
                return _result(action, Verdict(target, refusal), None)
            handler.apply(snapshot, name)
            reason = _with_detail(handler.reason, handler.audit_detail())
            operation_id = writing.record_operation(snapshot, session.actor, action.name, reason, name)
            session.database.dialect.wake_workers(snapshot.connection)
        # A claim that began before a pause may yet lease an instance, which `--wait` must find running.
        if not (handler.frees_work or session.database.wait_for_open_claims()):
            raise LedgerLockedError(
                f"The {action.name} of {name} is recorded, but a worker has frozen in the middle of a claim. "
                "It may start steps when it wakes, so stop it."
            )
    return _result(action, Verdict(target, effect=effect, warnings=warnings, obstacle=held_up), operation_id)


def act_on_group(session: OperatorSession, action: Action, group: str, *, dry_run: bool = False) -> ActionResult:
    handler, operation_id = action.on_group, None
    reason = handler.reason
    if reason and not dry_run and group.isalnum():
        # Now, since the group keeps no record of the rows that leave it.
        with session.with_masking().reading() as snapshot:
            reason = without_secrets_of(snapshot, reason, failure_groups.members(snapshot, group))
    with session.reading() if dry_run else session.writing() as snapshot:
        saga = failure_groups.saga_of(snapshot, group) if group.isalnum() else None
        if saga is None and (handler.needs_failing_rows or not group.isalnum()):
            raise no_such_group(group)
        target = Target(saga or "", "")
        if refusal := handler.refusal(snapshot, group):
            return _result(action, Verdict(target, refusal), None)
        effect, warnings = handler.forecast(snapshot, group)
        if not dry_run:
            handler.apply(snapshot, group)
            named = _with_detail(f"failure group {group}", handler.audit_detail()) or ""
            operation_id = writing.record_operation(snapshot, session.actor, action.name, reason, named)
            handover.link_to_group(snapshot, operation_id, group)
    return _result(action, Verdict(target, effect=effect, warnings=warnings), operation_id)


def _with_detail(reason: str | None, detail: str | None) -> str | None:
    """For an action on a saga, whose entry is found by the bare name in its target."""
    return f"{reason or ''} ({detail})".lstrip() if detail else reason


def _result(action: Action, verdict: Verdict, operation_id: int | None) -> ActionResult:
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
        row_id=verdict.row_id,
        operation_id=operation_id,
    )


def describe(target: Target) -> str:
    return f"row {target.row_id}" if target.row_id else f"{target.saga} {target.correlation_id}"
