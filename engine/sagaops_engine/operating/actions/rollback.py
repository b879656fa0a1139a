"""The actions `compensate` and `cancel`, and the warnings that a rollback deserves."""

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.deploys import as_renamed
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.actions.base import NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import (
    InstanceAction,
    require_no_forced_work,
    require_unchanged,
    require_unfinished,
)
from sagaops_engine.operating.shared.blockers import lost_undo, owed_names
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating.audit_trail import Ending, OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot


class Compensate(InstanceAction):
    """Queues a request, which a worker takes before all the instance's other work."""

    is_final, asks_first, is_on_whole_instance = True, True, True
    outcome_rule, comes = OutcomeRule(if_discarded=Ending.TOO_LATE), "before_row"
    ends_as = COMPENSATED

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        _require_reversible(instance)
        owed = len(instance.progress.owed)
        condition = require_unchanged(
            target, instance, f"{instance.state} {owed} {instance.failure_status is not None}"
        )
        names = owed_names(instance, snapshot.outline(instance.saga))
        work = f"It runs {', then '.join(names)}" if names else "It has nothing to undo"
        warnings, cancel = rollback_warnings(snapshot, instance), self.ends_as == CANCELLED
        row = interventions.request_rollback(instance, snapshot.now, cancel=cancel, reason=self.stored_reason)
        return Verdict(target, None, condition, row, f"{work}, and ends as {self.ends_as}.", warnings, queued=True)


class Cancel(Compensate):
    ends_as = CANCELLED


def _require_reversible(instance: Instance) -> None:
    if instance.finished_at is not None and instance.progress.parent and instance.progress.owed:
        raise NotApplicable(f"It has finished as {instance.state}, and only its parent's rollback can undo it.")
    require_unfinished(instance)
    if instance.kind not in WORKFLOW_KINDS:
        raise NotApplicable("It is a single command, with nothing to undo. Use replay or skip.")
    require_no_forced_work(instance)
    if instance.request:
        raise NotApplicable(f"A request to {instance.request.name} it is already queued.")
    if (head := instance.head) and head.status == Status.IN_DOUBT:
        raise NotApplicable(f"{head.name} is in doubt. Answer that with resolve first.")


def rollback_warnings(snapshot: Snapshot, instance: Instance) -> tuple[str, ...]:
    """For a rollback that has not begun."""
    warnings = []
    outline = snapshot.outline(instance.saga)
    head = instance.head
    if running := instance.running_row:
        warnings.append(f"{running.name} is running. If it commits, {_after_commit(instance, outline, running)}.")
    elif head and head.detail.tries and head.kind not in (Kind.TIMER, Kind.NOTICE) and not head.detail.late:
        runs = "runs" if head.service else "is resumed"
        warnings.append(
            f"{head.name} was tried and never committed, so it may have had effects that will not be undone. "
            f"If it {runs} first and commits, {_after_commit(instance, outline, head)}."
        )
    untried = [head] if head and head.kind == Kind.EVENT and not head.detail.tries else []  # It waits for a service.
    waiting = dict.fromkeys(
        row.name for row in (*untried, *instance.waiting) if row is not running and not row.detail.parent
    )
    if discarded := [name for name in waiting if name not in outline.late_steps]:
        warnings.append(f"Its waiting events are discarded as late: {listed(discarded)}.")
    if stragglers := [name for name in waiting if name in outline.late_steps]:
        warnings.append(f"After the rollback, when_late steps run for {listed(stragglers)}.")
    if scheduled := [row.name for row in instance.scheduled if row.kind == Kind.SCHEDULED]:
        warnings.append(f"Its scheduled events are dropped: {listed(sorted(scheduled))}.")
    if (parent := instance.progress.parent) and parent.required:
        warnings.append(
            f"It is a required child. Unless its parent ({parent.saga}) has finished, "
            "that rolls back too, with all its other children."
        )
    if missing := lost_undo(snapshot, instance):
        warnings.append(f"The current code lacks {missing}, so the rollback will stop there.")
    return tuple(warnings)


def _after_commit(instance: Instance, outline: Outline, row: Row) -> str:
    """What a rollback can still do about a step or command, once that has committed."""
    if row.detail.late:
        return "a rollback has nothing to undo it with"
    if outline.kind is DefinitionKind.PROCESS_MANAGER:
        if row.kind == Kind.EVENT:
            return "its leg fires"
        undo = row.detail.undo and row.detail.undo.name
        must_end = may_end = instance.progress.ending and row is instance.run_first[-1]
    elif step := outline.step_at.get((as_renamed(instance, outline).state, row.trigger)):
        verbs, undo = step.verbs, step.compensate
        targets = [*verbs.jumps, *([step.target] if verbs.falls_through else [])]
        if not targets and not verbs.may_jump_anywhere:
            return "it rolls the saga back by itself"
        ends = [target in outline.end_states for target in targets]
        must_end = all(ends) and not (verbs.may_jump_anywhere or verbs.fails)
        may_end = any(ends) or verbs.may_jump_anywhere
    else:
        return "that is under other code than the current definition"
    if must_end:
        return "the instance finishes, and can no longer be rolled back"
    undoing = f"a rollback undoes it with {undo}" if undo else "a rollback has nothing to undo it with"
    return f"it may finish the instance, and otherwise {undoing}" if may_end else undoing
