"""Pausing a saga, and letting it run again."""

from collections import Counter

from sagaops_engine.decisions.awaiting import will_time_out
from sagaops_engine.decisions.deploys import apply_renames
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.operating.actions import ActionResult
from sagaops_engine.operating.desk import Desk, known_name
from sagaops_engine.operating.prospects import obstacle
from sagaops_engine.operating.wording import counted
from sagaops_engine.store.operating import timers, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import storable

PAUSED = "Its steps and timers are held, and its events are still accepted. A step that is running will commit."
UNPAUSED = "Its held steps and timers are free to run."


def set_paused(desk: Desk, saga: str | type, paused: bool, reason: str | None, dry_run: bool) -> ActionResult:
    action, operation_id = "pause" if paused else "unpause", None
    warnings: tuple[str, ...] = ()
    if not paused:
        with desk.reading() as snapshot:  # Apart from the write, which holds up every claim.
            warnings = _timeouts_ahead(snapshot, known_name(snapshot, saga, any_kind=True))
    with desk.reading() if dry_run else desk.writing(exclusive=True) as snapshot:
        name = known_name(snapshot, saga, any_kind=True)
        if refusal := _refusal(snapshot, name, paused):
            return ActionResult(action=action, saga=name, correlation_id="", taken=False, reason=refusal)
        if not dry_run:
            (writing.begin_pause if paused else writing.end_pause)(snapshot, name)
            operation_id = writing.record_operation(
                snapshot, desk.actor, action, storable(reason) if reason else None, name
            )
            desk.database.dialect.wake_workers(snapshot.connection)
        snapshot.pauses.pop(name, None)
        return ActionResult(
            action=action,
            saga=name,
            correlation_id="",
            taken=True,
            effect=PAUSED if paused else UNPAUSED,
            obstacle=None if paused else obstacle(snapshot, name),
            warnings=warnings,
            operation_id=operation_id,
        )


def _refusal(snapshot: Snapshot, name: str, paused: bool) -> str | None:
    if snapshot.outline(name).kind is DefinitionKind.COMMAND:
        return f"{name} is a command. Pause the policy or process manager that asks for it."
    if paused == (name in snapshot.pauses):
        return f"{name} is {'already' if paused else 'not'} paused."
    return None


def _timeouts_ahead(snapshot: Snapshot, saga: str) -> tuple[str, ...]:
    """A sentence for each state in which deadlines have passed with no event to beat them."""
    if saga not in snapshot.pauses:
        return ()
    outline, pauses = snapshot.outline(saga), {saga: timers.pauses_of(snapshot, saga)}
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for instance in timers.with_due_timers(snapshot, saga):
        apply_renames(instance, outline)
        if instance.timer and will_time_out(instance, outline, snapshot.now, pauses):
            counts[instance.state, instance.timer.detail.target] += 1
    return tuple(
        f"Past the deadline in {state}, {counted(count, 'instance')} will time out at once, "
        + (f"and move to {target}." if target else "and roll back.")
        for (state, target), count in counts.most_common()
    )
