"""Instances that rest where nothing would ever move them, because of a deploy or a skipped step.

Each gets a `catch_up` row, so that a worker looks at it. The row says only what may be overdue. The worker judges that
anew, so one that has become needless does no harm.
"""

from collections.abc import Collection

import msgspec
from msgspec import Struct

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.moves import bad_move, enter
from sagaops_engine.decisions.rollback import conclude
from sagaops_engine.decisions.rows import Discard, Kind, Row, Status, own_key
from sagaops_engine.decisions.timers import plan_gathering
from sagaops_engine.definitions.model import CHILDREN, ENTRY, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import TransitionError


class CatchUp(Struct, frozen=True):
    """What may be overdue in a state."""

    state: str
    after: tuple[str, ...] = ()
    """The state is to be left if the steps for these events have had their turn. With none, it lacks what entering it
    now sets off."""

    def is_overdue(self, stayed: Collection[str]) -> bool:
        return all(event in stayed for event in self.after)

    def as_row(self, saga: str, correlation_id: str, version: int) -> Row:
        key = own_key(Kind.CATCH_UP, str(version), *self.after)
        return Row(saga, correlation_id, key, Kind.CATCH_UP, Kind.CATCH_UP, msgspec.json.encode(self).decode())


def catch_ups(old: Outline, new: Outline) -> list[CatchUp]:
    """For the states in which `old` may have left instances that `new` would not have. They have their new names."""
    found = []
    for old_state in old.states:
        state = new.renamed.get(old_state, old_state)
        if new.kind is DefinitionKind.PROCESS_MANAGER:
            if state in new.end_states and old_state not in old.end_states:
                found.append(CatchUp(state))
            continue
        old_entry, moves_on = old.step_at.get((old_state, ENTRY)), _default_target(new, state, ENTRY)
        gathers = (state, CHILDREN) in new.step_at and (old_state, CHILDREN) not in old.step_at
        if gathers or (moves_on and not old_entry):
            found.append(CatchUp(state))
        elif moves_on and old_entry and not old_entry.target:  # It awaited an answer whose step has gone.
            found.append(CatchUp(state, (ENTRY,)))
        old_join = old.joins.get(old_state, [])
        join = new.joins.get(state) or [event for event in old_join if _default_target(new, state, event)][:1]
        if join and set(old_join) - set(join):
            found.append(CatchUp(state, tuple(join)))
    return found


def _default_target(outline: Outline, state: str, event: str) -> str | None:
    step = outline.step_at.get((state, event))
    return step.target if step else None


def catch_up(instance: Instance, outline: Outline, row: Row, env: Environment) -> None:
    wanted = msgspec.json.decode(row.payload or "", type=CatchUp)
    state = outline.renamed.get(wanted.state, wanted.state)
    applies = instance.state == state and instance.finished_at is None and wanted.is_overdue(instance.progress.stayed)
    if applies and not wanted.after:
        instance.close(row, Status.PROCESSED, env.now)
        _enter_belatedly(instance, outline, state, row, env)
    elif not (applies and (target := _default_target(outline, state, wanted.after[0]))):
        instance.close(row, Status.DISCARDED, env.now, Discard.DROPPED)
        conclude(instance, row, env.now)  # It may have come during a rollback, and be the last row of that.
    elif error := bad_move(instance, outline, target):
        fail_at_once(instance, row, error, env)
    else:
        instance.close(row, Status.PROCESSED, env.now)
        enter(instance, outline, target, row, env.now)


def _enter_belatedly(instance: Instance, outline: Outline, state: str, cause: Row, env: Environment) -> None:
    had_or_has = {*instance.progress.stayed, *(row.trigger for row in (*instance.run_first, *instance.scheduled))}
    if outline.kind is DefinitionKind.PROCESS_MANAGER:
        instance.progress.ending |= state in outline.end_states
        conclude(instance, cause, env.now)
    elif _default_target(outline, state, ENTRY) and ENTRY not in had_or_has:
        # The event that it waited for may still be on its way, and the step would then do the same work a second time.
        step = outline.step_at[state, ENTRY]
        entry = instance.own_row(Kind.ENTRY, step.name, "entry", state, instance.progress.reentries)
        instance.add(entry.caused_by(cause), env.now)
        problem = f"It entered {state!r} before that had the entry step {step.name}, and no other step leads on."
        fail_at_once(instance, entry, TransitionError(f"{problem} Resume to run it, skip it, or cancel."), env)
    elif CHILDREN not in had_or_has:
        plan_gathering(instance, outline, cause, env.now, env.now)
