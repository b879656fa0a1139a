"""The actions `pause` and `unpause`, for a saga and for a service."""

from collections import Counter
from dataclasses import dataclass

from sagaops_engine.decisions.awaiting import will_time_out
from sagaops_engine.decisions.deploys import apply_renames
from sagaops_engine.decisions.services.rows import pause_name
from sagaops_engine.decisions.timers import move_deadline, wait_to_make_up
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.operating.actions.base import Forecast, SagaAction
from sagaops_engine.operating.shared.wording import span
from sagaops_engine.store import loading
from sagaops_engine.store.operating import services, timers, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.saving import save
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.text import counted
from sagaops_engine.values.times import Micros

_SHIFTED_AT_ONCE = 1000


class PauseService(SagaAction):
    is_final = False

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        return f"{saga} is already paused." if pause_name(saga) in snapshot.pauses else None

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        return Forecast("The work that uses it waits, with its timers held. A call that is under way will commit.")

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        writing.begin_pause(snapshot, pause_name(saga))


class UnpauseService(SagaAction):
    """For a service that is down and not paused, it is the operator's word that the service is back."""

    is_final, frees_work = False, True

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        is_held = pause_name(saga) in snapshot.pauses or _is_down(snapshot, saga)
        return None if is_held else f"{saga} is neither paused nor down."

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        if pause_name(saga) in snapshot.pauses and _is_down(snapshot, saga):
            return Forecast("It is still down, so its work waits for a probe. To mark it as up, unpause it again.")
        return Forecast("It counts as up, and its work returns gradually.")

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        if not (pause_name(saga) in snapshot.pauses and _is_down(snapshot, saga)):
            services.mark_up(snapshot, saga)
        writing.end_pause(snapshot, pause_name(saga))


def _is_down(snapshot: Snapshot, service: str) -> bool:
    state, _ = services.read_state(snapshot, service)
    return state.down_since is not None


class Pause(SagaAction):
    is_final, waits_for, for_service = False, "status:running", PauseService

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        return f"{saga} is already paused." if saga in snapshot.pauses else _if_command(snapshot, saga)

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        return Forecast(
            "Its steps and timers are held, and its events are still accepted. A step that is running will commit."
        )

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        writing.begin_pause(snapshot, saga)


@dataclass(frozen=True)
class Unpause(SagaAction):
    shift_deadlines: bool = False
    """Gives each instance back the time that the pause took from it."""

    is_final, frees_work, waits_for, for_service = False, True, "is:due", UnpauseService

    def refusal(self, snapshot: Snapshot, saga: str) -> str | None:
        return None if saga in snapshot.pauses else _if_command(snapshot, saga) or f"{saga} is not paused."

    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        effect, since = "Its held steps and timers are free to run.", snapshot.pauses[saga]
        if not self.shift_deadlines:
            return Forecast(effect, _timeouts_ahead(snapshot, saga, snapshot.now))
        shifted = counted(len(timers.with_deadlines_after(snapshot, saga, since)), "deadline")
        effect += f" It shifts {shifted} by the pause, which has lasted {span(snapshot.now - since)}."
        return Forecast(effect, _timeouts_ahead(snapshot, saga, since))

    def apply(self, snapshot: Snapshot, saga: str) -> None:
        if self.shift_deadlines:
            _shift_deadlines(snapshot, saga)
        writing.end_pause(snapshot, saga)

    def command_options(self, masker: Masker) -> list[str]:
        return ["--shift-deadlines"] if self.shift_deadlines else []

    def audit_detail(self) -> str | None:
        return "shifting deadlines" if self.shift_deadlines else None


def _shift_deadlines(snapshot: Snapshot, saga: str) -> None:
    """One that had passed before the pause stays. One that was set during the pause gains only the rest of it."""
    since, now = snapshot.pauses[saga], snapshot.now
    ids = timers.with_deadlines_after(snapshot, saga, since)
    for start in range(0, len(ids), _SHIFTED_AT_ONCE):
        batch = loading.load(snapshot.database, snapshot.connection, ids[start : start + _SHIFTED_AT_ONCE])
        for instance in batch:
            if (timer := instance.timer) and timer.detail.deadline is not None:
                # The pause and a wait for a service both run until now, so the longer one covers the other.
                lost = max(now - max(since, timer.recorded_at), wait_to_make_up(instance, now))
                move_deadline(instance, timer.detail.deadline + lost, now)
        save(snapshot.database, snapshot.connection, batch, now)


def _if_command(snapshot: Snapshot, name: str) -> str | None:
    is_command = snapshot.outline(name).kind is DefinitionKind.COMMAND
    return f"{name} is a command. Pause the policy or process manager that asks for it." if is_command else None


def _timeouts_ahead(snapshot: Snapshot, saga: str, passed_by: Micros) -> tuple[str, ...]:
    """A sentence for each state in which deadlines had passed by then, with no event to beat them."""
    outline, pauses = snapshot.outline(saga), {saga: timers.pauses_of(snapshot, saga)}
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for instance in timers.with_due_timers(snapshot, saga):
        apply_renames(instance, outline)
        if instance.timer and will_time_out(instance, outline, passed_by, pauses):
            counts[instance.state, instance.timer.detail.target] += 1
    return tuple(
        f"Past the deadline in {state}, {counted(count, 'instance')} will time out at once, "
        + (f"and move to {target}." if target else "and roll back.")
        for (state, target), count in counts.most_common()
    )
