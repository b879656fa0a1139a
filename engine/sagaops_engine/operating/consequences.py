"""What an action will lead to, in sentences that hold no ids, so that a preview can count the alike ones."""

from msgspec import Struct

from sagaops_engine.decisions.awaiting import fitting_events
from sagaops_engine.decisions.deploys import as_renamed
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.actions import ROLLBACKS, Action, Target
from sagaops_engine.operating.prospects import awaited_states, lost_undo, owed_names
from sagaops_engine.operating.wording import listed
from sagaops_engine.store.operating.snapshot import Snapshot


class Verdict(Struct, gc=False):
    """What an action did, or would do, to one target."""

    target: Target
    refusal: str | None = None
    condition: str | None = None
    row: Row | None = None
    effect: str | None = None
    warnings: tuple[str, ...] = ()
    queued: bool = False
    obstacle: str | None = None
    needs_reason: bool = False


def foresee(snapshot: Snapshot, action: Action, instance: Instance, row: Row | None) -> tuple[str, tuple[str, ...]]:
    """The effect and the warnings, from the instance as it is before the action."""
    if action.name in ROLLBACKS or row is None:
        return _rollback_effect(snapshot, action, instance), rollback_warnings(snapshot, instance)
    match action.name:
        case "retry_stalled":
            return _retry(snapshot, instance)
        case "skip":
            return _skip(snapshot, instance, row)
        case "resolve":
            return _resolve(snapshot, action, instance, row)
    if action.payload is not None:
        return f"{row.name} runs again with the new payload. The original is kept.", ()
    if row.status == Status.PENDING:
        return f"{row.name} runs now, without waiting for its backoff.", ()
    return f"{row.name} runs again, with its count of attempts cleared.", ()


def _rollback_effect(snapshot: Snapshot, action: Action, instance: Instance) -> str:
    ends = CANCELLED if action.name == "cancel" else COMPENSATED
    if names := owed_names(instance, snapshot.outline(instance.saga)):
        return f"It runs {', then '.join(names)}, and ends as {ends}."
    return f"It has nothing to undo, and ends as {ends}."


def rollback_warnings(snapshot: Snapshot, instance: Instance) -> tuple[str, ...]:
    """For a rollback that has not begun."""
    warnings = []
    outline = snapshot.outline(instance.saga)
    head = instance.run_first[0] if instance.run_first else None
    if running := next((row for row in instance.open_rows if row.key == instance.running_key), None):
        warnings.append(f"{running.name} is running. If it commits, {_after_commit(instance, outline, running)}.")
    elif head and head.detail.tries and head.kind != Kind.TIMER:
        warnings.append(
            f"{head.name} was tried and never committed, so it may have had effects that will not be undone. "
            f"If it is resumed first and commits, {_after_commit(instance, outline, head)}."
        )
    if waiting := [row.name for row in instance.waiting if row is not running]:
        warnings.append(f"Its waiting events are discarded as late: {listed(dict.fromkeys(waiting))}.")
    if missing := lost_undo(snapshot, instance):
        warnings.append(f"The current code lacks {missing}, so the rollback will stop there.")
    return tuple(warnings)


def _after_commit(instance: Instance, outline: Outline, row: Row) -> str:
    """What a rollback can still do about a step or command, once that has committed."""
    if outline.kind is DefinitionKind.PROCESS_MANAGER:
        if row.kind == Kind.EVENT:
            return "its leg fires"
        undo = row.detail.undo and row.detail.undo.name
        must_end = may_end = instance.progress.ending and row is instance.run_first[-1]
    elif step := outline.step_at.get((as_renamed(instance, outline).state, row.name)):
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


def _retry(snapshot: Snapshot, instance: Instance) -> tuple[str, tuple[str, ...]]:
    outline = snapshot.outline(instance.saga)
    names = dict.fromkeys(row.name for row in instance.waiting if row.stalls_at is not None)
    runnable = fitting_events(as_renamed(instance, outline), outline)
    warnings = tuple(
        f"That cannot help {name}: it waits for {awaited_states(outline, instance.state, name)}, and will stall again."
        for name in names
        if name not in runnable
    )
    return f"A worker looks at {listed(names)} again.", warnings


def _skip(snapshot: Snapshot, instance: Instance, row: Row) -> tuple[str, tuple[str, ...]]:
    if row.kind == Kind.COMPENSATION:
        return f"{row.name} is recorded as done by hand, and the rollback goes on.", ()
    warnings = []
    if row.detail.tries and row.kind != Kind.TIMER:
        warnings.append(f"{row.name} was tried and never committed. No rollback will undo what it may have done.")
    if row.kind == Kind.EVENT and row.key == row.name and instance.kind != DefinitionKind.POLICY:
        warnings.append(f"If {row.name} is published again for this id, it counts as a duplicate and does not run.")
    if instance.deadline is not None and instance.deadline <= snapshot.now and row in instance.run_first:
        warnings.append("Its deadline has passed, so its timeout fires next.")
    return f"{row.name} is set aside and never runs.", tuple(warnings)


def _resolve(snapshot: Snapshot, action: Action, instance: Instance, row: Row) -> tuple[str, tuple[str, ...]]:
    if action.answer == "run_again" and instance.request and not instance.must_finish:
        effect = f"The queued request to {instance.request.name} it goes first, so {row.name} does not run again."
        return effect, ("If it did happen, it will not be undone.",)
    if action.answer == "run_again":
        return f"{row.name} runs again.", ("If it did happen the first time, it now happens twice.",)
    if action.answer == "not_happened":
        return f"{row.name} counts as refused.", ()
    emits = snapshot.outline(row.name).emits
    silent = f"It can emit {listed(emits, 'or')}, and no event was given. Whatever waits for one will go on waiting."
    emitted = listed(name for name, _ in action.events)
    return f"{row.name} counts as done, and emits {emitted}.", (silent,) if emits and not action.events else ()


def goes_on(instance: Instance) -> bool:
    """Whether a worker has something to do for it."""
    return any(row.due_at is not None and row.stalls_at is None for row in instance.open_rows)
