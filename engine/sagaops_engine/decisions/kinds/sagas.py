"""Sagas: each row runs a step or a compensation, which is the user's code."""

from itertools import chain, takewhile

from sagaops_engine.decisions.aliases import is_for_earlier_run
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block, give_up
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds.base import Direction, Rank, Rules
from sagaops_engine.decisions.moves import open_new_run
from sagaops_engine.decisions.notices import take_notice, undo_children
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.decisions.rollback import begin_rollback
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.decisions.steps import commit_step
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.definitions.outline import Outline


class SagaRules(Rules):
    def fit(self, instance: Instance, outline: Outline, event: Row) -> Fit:
        state, progress, name = instance.state, instance.progress, event.trigger
        if outline.again and (fit := _fit_between_runs(instance, outline, event)):
            return fit
        has_run = name in progress.fired and event.kind == Kind.EVENT and outline.runs_once(name)
        if instance.finished_at is not None or instance.is_rolling_back or has_run:
            return _late(instance, outline, event)
        if progress.run and is_for_earlier_run(instance, event):
            return Fit.EARLY if state is None or instance.run_first else _late(instance, outline, event)
        if (state, name) in outline.step_at:
            return Fit.NOW
        if (steps := outline.steps_for.get(name)) is None:
            return Fit.UNKNOWN
        is_ahead = any(each and (each not in progress.visited or each in outline.revisit) for each in steps[0].states)
        return Fit.EARLY if is_ahead or state is None else _late(instance, outline, event)

    def rank(self, instance: Instance, outline: Outline, event: str) -> Rank:
        step = outline.step_at[instance.state, event]
        verbs, order = step.verbs, (step.in_any_state, step.verbs.fails, outline.steps.index(step))
        if (verbs.falls_through and step.target) or any(state in outline.chain for state in verbs.jumps):
            return Direction.FORWARD, order
        if verbs.jumps or verbs.may_jump_anywhere:
            return Direction.ASIDE, order
        return Direction.STAYS if verbs.falls_through else Direction.BACK, order

    def settle_without_code(self, instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
        if row.kind == Kind.NOTICE:
            take_notice(instance, definition, row, env)
        elif row.kind == Kind.COMPENSATION and row.name == CHILDREN:
            undo_children(instance, row)
        else:
            return False
        return True

    def done(self, instance: Instance, definition: Definition, row: Row, done: Done, env: Environment) -> None:
        if row.kind == Kind.COMPENSATION:
            super().done(instance, definition, row, done, env)
        elif row.detail.late:
            instance.commit(row, done, env.now)
        else:
            commit_step(instance, definition, row, done, env)

    def out_of_tries(
        self, instance: Instance, definition: Definition, row: Row, env: Environment, *, rolls_back: bool
    ) -> None:
        if not rolls_back or row.kind == Kind.COMPENSATION or row.detail.late:
            block(instance, row)
            return
        if instance.finished_at is not None:
            open_new_run(instance)
        begin_rollback(instance, definition, row, give_up(instance, row, env.now), env)


def _late(instance: Instance, outline: Outline, event: Row) -> Fit:
    if outline.again and event.kind == Kind.EVENT and _follows_held_start(instance, outline, event):
        return Fit.EARLY
    # A pruned instance has lost the context that a `when_late` step would need.
    has_step = event.name in outline.late_steps and event.kind == Kind.EVENT and event.detail.parent is None
    return Fit.STRAGGLER if has_step and instance.pruned_at is None else Fit.LATE


def _has_work_before(instance: Instance, outline: Outline, start: Row) -> bool:
    """That work may end the run. Judging the start only after it keeps the result the same however far workers lag."""
    earlier = takewhile(lambda row: row is not start, instance.waiting)
    return bool(instance.run_first) or any((instance.state, row.name) in outline.step_at for row in earlier)


def _follows_held_start(instance: Instance, outline: Outline, event: Row) -> bool:
    """Whether it came after a start that has yet to be judged, and so may be the next run's."""
    if instance.finished_at is not None or instance.is_rolling_back or event in instance.run_first:
        return False
    earlier = takewhile(lambda row: row is not event, instance.waiting)
    return any(row.name == outline.start_event and _has_work_before(instance, outline, row) for row in earlier)


def _fit_between_runs(instance: Instance, outline: Outline, event: Row) -> Fit | None:
    """For a saga with `again`. Once a run is over or rolling back, a start and all after it are the next run's."""
    if instance.had_before_pruning(event):
        return Fit.IGNORED
    if event.kind != Kind.EVENT:
        return None
    if instance.finished_at is None and not instance.is_rolling_back:
        is_another_start = event.name == outline.start_event and instance.state is not None
        return Fit.EARLY if is_another_start and _has_work_before(instance, outline, event) else None
    for row in chain(instance.run_first, instance.waiting, [event]):
        if row.kind == Kind.EVENT and row.name == outline.start_event and not (row.detail.parent or row.detail.late):
            return Fit.NOW if row is event and instance.finished_at is not None else Fit.EARLY
        if row is event:
            break
    return None
