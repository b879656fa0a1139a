"""Builds the classes of the planned workflows. Each run draws its verbs, and tells the world which it used."""

from dataclasses import dataclass, field, make_dataclass
from datetime import timedelta

from sagaops import (
    CHILDREN,
    FAIL,
    Alias,
    RetryPolicy,
    Saga,
    after_rollback,
    compensation,
    during,
    on_entry,
    start_with,
    when_late,
)
from tests.simulation.calls import end_as_told, hang_if_told, service_of, stage_events
from tests.simulation.names import ENDS, NEW, UNDOS
from tests.simulation.workflows.plans import ENTRY, GATHER, START, alias_of, child_id

TypedContext = make_dataclass("TypedContext", [("runs", list[int], field(default_factory=list))])
MAX_ATTEMPTS = 2


@dataclass
class Verbs:
    """What one run of a step asked for. Times are the world's seconds."""

    target: str | None = None
    stays: bool = False
    deadline: float | None = None
    reminder_at: float | None = None
    unschedules: bool = False
    alias: str | None = None
    children: dict = field(default_factory=dict)
    """By id, whether each is required."""


def build_workflows(world, is_new):
    classes = {}
    for plan in reversed(world.plan.workflows):
        classes[plan.name] = _Builder(world, plan, is_new, classes.get(plan.child)).saga_class()
    return list(classes.values())


class _Builder:
    def __init__(self, world, plan, is_new, child_class):
        self.world, self.plan, self.child_class = world, plan, child_class
        self.renamed = {name: name + NEW for name in sorted(plan.renamed) if is_new}

    def named(self, name):
        return self.renamed.get(name, name)

    def _service_for(self, name):
        step = self.plan.step(name)
        return service_of(self.world) if name in UNDOS[:2] or (step and step.uses_service) else None

    def saga_class(self):
        plan = self.plan
        body = {"correlate_by": "id", "finish_with": ENDS, "renamed": self.renamed}
        body |= {"revisit": [*map(self.named, plan.revisit)], "retry_policy": RetryPolicy(MAX_ATTEMPTS, base=2)}
        for step in plan.steps:
            body[step.name] = self._decorator(step)(self._method(step.name, step, has_argument=step.kind != ENTRY))
            if step.has_late_step:
                body[f"late_{step.name}"] = when_late(step.name)(self._method(f"late {step.name}", has_argument=True))
        for name in UNDOS:
            undoing = compensation(retry_policy=RetryPolicy(2, base=2), uses=self._service_for(name))
            body[self.named(name)] = undoing(self._method(name))
        if plan.after_rollback:
            body["tidy"] = after_rollback(self._method("tidy"))
        if plan.is_typed:
            body["__orig_bases__"] = (Saga[TypedContext],)
        return type(plan.name, (Saga,), body)

    def _decorator(self, step):
        options = {"compensate": self.named(step.compensate), "uses": self._service_for(step.name)}
        if step.then_fail:
            options["retry_policy"] = RetryPolicy(MAX_ATTEMPTS, base=2, then=FAIL)
        if step.kind == START:
            return start_with(step.name, again=self.plan.again, **options)
        states = [*map(self.named, step.states)]
        if len(states) == 1 and (timeout := self.plan.timeouts.get(step.states[0])):
            options |= {"timeout": timeout[0], "on_timeout": self.named(timeout[1]) or FAIL}
        if step.kind == ENTRY:
            return on_entry(states[0], **options)
        if step.by_alias:
            options["correlate_by"] = Alias("ref", "id")
        event = CHILDREN if step.kind == GATHER else step.name
        where = states if len(states) > 1 else states[0]
        return during(where, on=event, join=step.join, repeats=step.repeats, **options)

    def _method(self, name, step=None, has_argument=False):
        # Behind a list, so that no seed spends time on having the verbs read from the source.
        plays = [self._play]
        if has_argument:
            return lambda self, argument: plays[0](self, name, step, argument)
        return lambda self: plays[0](self, name, step, None)

    def _play(self, saga, name, step, argument):
        world = self.world
        runs = saga.context.runs if self.plan.is_typed else saga.context.setdefault("runs", [])
        facts = {"owes": step and step.compensate, "saw": [*runs], "uses_service": bool(self._service_for(name))}
        run = world.begin_run(name, saga.idempotency_key, declining=step and "gave_up", **facts)
        runs.append(run.number)
        stage_events(world, run, saga.publish, saga.correlation_id)
        if step:
            run.verbs = self._draw_verbs(step, saga.correlation_id)
            self._use(run, saga)
        if step and step.kind == GATHER:
            run.gathered = [(child.correlation_id, child.state) for child in argument]
        if step and self.plan.is_typed and run.outcome == "done" and world.happens(world.weather.raising):
            run.outcome = "spoiled its context"
            runs.append("no number")
        hang_if_told(world, run, **{"alias": lambda: saga.alias("ref", "too late")} if step else {})
        end_as_told(run, saga)

    def _draw_verbs(self, step, id):
        """Only the storm has loops and stolen ids, so that everything can settle after it."""
        world, plan, chance, verbs = self.world, self.plan, self.world.chance, Verbs()
        state, is_storm = step.states[-1], "calm" not in world.marks

        def uses(verb, likelihood):
            return verb in step.verbs and world.happens(likelihood)

        if uses("jump", world.weather.jumping):
            ahead = plan.states[plan.states.index(state) + 1 :] if state else plan.states
            verbs.target = chance.choice((*ahead, *plan.revisit * 4, ENDS[1]))
        elif state and uses("stay", 0.6):
            verbs.stays = True
        # Unless it leads where it names, the step may be in either of two states, or be part of a join.
        could_be_in = {verbs.target} if verbs.target else {*step.states, plan.default_target(step) or state}
        if could_be_in - {None} <= plan.timeouts.keys() and uses("set_deadline", 0.8):
            verbs.deadline = world.seconds + chance.choice((-1, 3, 20, 200))
        if plan.reminder and uses("schedule", 0.8) and (is_storm or step is not plan.reminder):
            verbs.reminder_at = world.seconds + chance.choice((-1, 1, 4, 15))
        elif plan.reminder and uses("unschedule", 0.8):
            verbs.unschedules = True
        if "clear_up" not in world.marks and uses("alias", 0.95):
            verbs.alias = alias_of(chance.choice("01") if is_storm and world.happens(0.4) else id)
        if (is_storm or step.kind != GATHER) and uses("start_child", 0.9):
            verbs.children = self._draw_children(id)
        return verbs

    def _draw_children(self, parent_id):
        """The first ones have events from outside. One now and then gets an id that may be taken."""
        world, children = self.world, {}
        for _ in range(world.chance.choice((1, 1, 2, 3) if self.plan is world.plan.workflows[0] else (1, 1, 2))):
            number = world.children_drawn[parent_id]
            world.children_drawn[parent_id] += 1
            children[child_id(parent_id, 0 if world.happens(0.08) else number)] = world.happens(0.7)
        return children

    def _use(self, run, saga):
        verbs, now = run.verbs, self.world.seconds
        if verbs.target:
            saga.transition_to(self.named(verbs.target))
        if verbs.stays:
            saga.stay()
        if verbs.deadline:
            saga.set_deadline(at=saga.now + timedelta(seconds=verbs.deadline - now))
        if verbs.reminder_at:
            saga.schedule(self.plan.reminder.name, {"token": run.token}, after=verbs.reminder_at - now)
        if verbs.unschedules:
            saga.unschedule(self.plan.reminder.name)
        if verbs.alias:
            saga.alias("ref", verbs.alias)
        for id, is_required in verbs.children.items():
            saga.start_child(self.child_class, {"id": id, "token": run.token}, required=is_required)
