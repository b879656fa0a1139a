"""The actions `pause` and `unpause`."""

from collections import Counter

from sagaops_engine.decisions.awaiting import will_time_out
from sagaops_engine.decisions.deploys import apply_renames
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.operating.actions.base import Forecast, SagaAction
from sagaops_engine.operating.shared.wording import counted
from sagaops_engine.store.operating import timers, writing
from sagaops_engine.store.operating.snapshot import Snapshot


class Pause(SagaAction):
    is_final, waits_for = False, "status:running"

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        return f"{saga} is already paused." if saga in snapshot.pauses else _if_command(snapshot, saga)

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        return Forecast(
            "Its steps and timers are held, and its events are still accepted. A step that is running will commit."
        )

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        writing.begin_pause(snapshot, saga)


class Unpause(SagaAction):
    is_final, frees_work, waits_for = False, True, "is:due"

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        return None if saga in snapshot.pauses else _if_command(snapshot, saga) or f"{saga} is not paused."

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        return Forecast("Its held steps and timers are free to run.", _timeouts_ahead(snapshot, saga))

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        writing.end_pause(snapshot, saga)


def _if_command(snapshot: Snapshot, name: str) -> str | None:
    is_command = snapshot.outline(name).kind is DefinitionKind.COMMAND
    return f"{name} is a command. Pause the policy or process manager that asks for it." if is_command else None


def _timeouts_ahead(snapshot: Snapshot, saga: str) -> tuple[str, ...]:
    """A sentence for each state in which deadlines have passed with no event to beat them."""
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
