"""What a saga's step changes when it commits. Its verbs take effect together, or the step fails and none does."""

from sagaops_engine.decisions.aliases import bind_aliases
from sagaops_engine.decisions.children import start_children
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import fail_at_once
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.lag import forget_lag
from sagaops_engine.decisions.moves import bad_move, enter, open_new_run
from sagaops_engine.decisions.outcomes import Done, Plans
from sagaops_engine.decisions.rows import Call, Discard, Kind, Row, Status
from sagaops_engine.decisions.timers import note_state, plan_gathering, schedule_event, set_timer
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.errors import AliasTakenError, SagaopsError, TransitionError
from sagaops_engine.values.times import Micros


def step_for(instance: Instance, outline: Outline, row: Row) -> Step:
    """The step that a chosen row runs. The only other one that a finished instance can run is a new run's start."""
    if row.detail.late:
        return outline.late_steps[row.name]
    return outline.step_at[instance.state if instance.finished_at is None else None, row.trigger]


def commit_step(instance: Instance, outline: Outline, row: Row, done: Done, env: Environment) -> None:
    step, plans, now = step_for(instance, outline, row), done.plans, env.now
    target = _target(instance, outline, step, done)
    error: SagaopsError | None = bad_move(instance, outline, target) if target is not None else None
    if plans and not error:
        error = _bad_plans(instance, outline, plans, target or instance.state, env)
    if error:
        fail_at_once(instance, row, error, env)
        return
    if instance.finished_at is not None:
        open_new_run(instance)
    instance.commit(row, done, now)
    _remember(instance, outline, step, row, now)
    if row.kind == Kind.EVENT and (target is None or len(step.states) > 1 or step.in_any_state):
        _note_heard(instance, outline, step, plans)
    if instance.progress.lag and target and not (instance.progress.parent or (plans and plans.deadline)):
        forget_lag(instance, now)  # A new timeout runs from now, so its children are owed nothing for earlier lag.
    if plans:
        _carry_out(instance, outline, row, plans, env)
    if target:
        enter(instance, outline, target, row, now)
    elif not step.repeats and step.event not in instance.progress.stayed:
        instance.progress.stayed += (step.event,)
    if plans and instance.finished_at is None:
        if plans.deadline is not None:
            set_timer(instance, outline, row, plans.deadline, now).detail.is_fixed = True
        if plans.children:
            plan_gathering(instance, outline, row, now, now)
        note_state(instance, outline)


def _target(instance: Instance, outline: Outline, step: Step, done: Done) -> str | None:
    """None stays."""
    if done.target is not None:
        return done.target
    if done.plans and done.plans.stays:
        return None
    if step.join and not {step.event, *instance.progress.stayed}.issuperset(outline.joins[instance.state]):
        return None
    return step.target


def _bad_plans(
    instance: Instance, outline: Outline, plans: Plans, state: str | None, env: Environment
) -> SagaopsError | None:
    if plans.deadline is not None and state not in outline.timeouts:
        return TransitionError(f"set_deadline needs a timeout in the state {state!r}. Give one of its steps timeout=.")
    for name, value in plans.aliases:
        holder = env.alias_holders.get((instance.saga, name, value))
        if holder and holder.is_open and holder.correlation_id != instance.correlation_id:
            return AliasTakenError(
                f"The {name} {value!r} is an alias of {holder.correlation_id!r}, which is still open."
            )
    return None


def _remember(instance: Instance, outline: Outline, step: Step, row: Row, now: Micros) -> None:
    """What a committed step owes, and that it has had its turn."""
    progress = instance.progress
    if name := step.compensate:
        # Under its old name, if it has one, so that a worker with the old code finds it owed already.
        debt = Debt(outline.old_names[name][0] if name in outline.old_names else name, Call(name))
        for owed in progress.owed:
            if owed.key == debt.key or owed.undo == debt.undo:
                break
        else:
            progress.owed.append(debt)
    if row.kind == Kind.CHILDREN:
        progress.gathered = progress.children
    if row.kind in (Kind.EVENT, Kind.SCHEDULED) and not outline.runs_per_event(step):
        _use_up_turn(instance, outline, row, now)


def _use_up_turn(instance: Instance, outline: Outline, row: Row, now: Micros) -> None:
    """For a step that runs once. Of an outside event and a scheduled one, only the first counts."""
    if instance.scheduled:
        _drop_scheduled(instance, row.name, now)
    # Mostly the row's key refuses a second event. It does not where the ledger must take one for another run.
    has_rivals = outline.again or row.kind == Kind.SCHEDULED or (instance.progress.run and row.detail.alias)
    if has_rivals and row.name not in instance.progress.fired:
        instance.progress.fired.append(row.name)


def _note_heard(instance: Instance, outline: Outline, step: Step, plans: Plans | None) -> None:
    """A step that schedules its own event has asked to run again."""
    if not (outline.runs_per_event(step) or (plans and plans.schedule.get(step.event))):
        instance.progress.heard += (step.event,)


def _carry_out(instance: Instance, outline: Outline, row: Row, plans: Plans, env: Environment) -> None:
    for name, event in plans.schedule.items():
        schedule_event(instance, row, name, event, env.now)
        if name in instance.progress.heard and outline.runs_once(name):
            _drop_scheduled(instance, name, env.now)
    if plans.aliases:
        bind_aliases(instance, plans.aliases, env)
    if plans.children:
        start_children(instance, row, list(plans.children.values()))


def _drop_scheduled(instance: Instance, name: str, now: Micros) -> None:
    for scheduled in instance.scheduled:
        if scheduled.kind == Kind.SCHEDULED and scheduled.name == name:
            instance.close(scheduled, Status.DISCARDED, now, Discard.DROPPED)
