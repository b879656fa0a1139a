"""Sagas: each event has one step, which is the user's code."""

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.kinds.base import Direction, Rank, Rules
from sagaops_engine.decisions.moves import bad_move, enter
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.decisions.rows import (
    Call,
    Kind,
    Row,
)
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline


class SagaRules(Rules):
    def fit(self, instance: Instance, outline: Outline, event: Row) -> Fit:
        state, steps = instance.state, outline.steps_for.get(event.name)
        if (state, event.name) in outline.step_at:
            return Fit.NOW
        if instance.is_rolling_back:
            return Fit.LATE
        if steps is None:
            return Fit.UNKNOWN
        is_ahead = any(each is not None and each not in instance.progress.visited for each in steps[0].states)
        return Fit.EARLY if is_ahead or state is None else Fit.LATE

    def rank(self, instance: Instance, outline: Outline, event: str) -> Rank:
        step = outline.step_at[instance.state, event]
        verbs, order = step.verbs, (step.in_any_state, step.verbs.fails, outline.steps.index(step))
        if (verbs.falls_through and step.target) or any(state in outline.chain for state in verbs.jumps):
            return Direction.FORWARD, order
        if verbs.jumps or verbs.may_jump_anywhere:
            return Direction.ASIDE, order
        return Direction.STAYS if verbs.falls_through else Direction.BACK, order

    def done(self, instance: Instance, definition: Definition, row: Row, done: Done, env: Environment) -> None:
        if row.kind == Kind.COMPENSATION:
            super().done(instance, definition, row, done, env)
            return
        step = definition.step_at[instance.state, row.name]
        target = step.target if done.target is None else done.target
        if target is not None and (error := bad_move(instance, definition, target)):
            fail_at_once(instance, row, error, env)
            return
        instance.commit(row, done, env.now)
        if name := step.compensate:
            # Under its old name, if it has one, so that a worker with the old code finds it owed already.
            debt = Debt(definition.old_names.get(name, [name])[0], Call(name))
            if all(owed.key != debt.key and owed.undo != debt.undo for owed in instance.progress.owed):
                instance.progress.owed.append(debt)
        if target is not None:
            enter(instance, definition, target, row, env.now)
