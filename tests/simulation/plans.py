"""Random sagas, process managers and policies, as plain data. The invariants read these, not the engine's model."""

from dataclasses import dataclass, replace

from tests.simulation.names import ENDS, UNDOS
from tests.simulation.workflows.plans import draw_workflows

EFFECTS = ("local", "idempotent", "once")
PROCESS = "Flow"


@dataclass(frozen=True)
class StepPlan:
    event: str
    states: tuple
    """(None,) for the start."""
    compensate: str | None = None
    repeats: bool = False
    jump: str | None = None
    publishes: str | None = None
    timeout: int | None = None
    on_timeout: str | None = None
    is_new: bool = False
    """Only the second release has it."""
    new_state: str | None = None
    """One more that it can run in, in the second release."""

    stays: bool = False

    def states_in(self, is_new):
        return (*self.states, self.new_state) if is_new and self.new_state else self.states


@dataclass(frozen=True)
class SagaPlan:
    name: str
    states: tuple
    steps: tuple
    after_rollback: bool
    max_attempts: int | None
    renamed: frozenset
    dropped: str | None
    """A compensation that the second release no longer has."""
    by_function: bool = False
    """Only code can find its ids."""
    is_new: bool = False

    def step(self, event):
        return next(step for step in self.steps if step.event == event)

    def timeout(self, state):
        return min(step.timeout for step in self.steps if step.timeout and step.states == (state,))


@dataclass(frozen=True)
class CallPlan:
    tag: str
    effect: str
    emits: str | None = None
    undo_effect: str | None = None


@dataclass(frozen=True)
class LegPlan:
    event: str | None
    """None for a REFUSED leg."""
    source: str
    target: str
    calls: tuple
    repeats: bool = False


@dataclass(frozen=True)
class PolicyPlan:
    name: str
    event: str
    call: CallPlan
    for_each: bool


@dataclass(frozen=True)
class ServicePlan:
    """All commands but the local ones use it. So do most of the workflows' steps, and some compensations."""

    concurrency: int | None
    per_second: float | None


@dataclass(frozen=True)
class Plan:
    sagas: tuple
    legs: tuple
    renamed_states: frozenset
    policies: tuple
    workflows: tuple = ()
    service: ServicePlan | None = None

    def workflow(self, name):
        return next((each for each in self.workflows if each.name == name), None)

    def goes_by_alias(self, event):
        return any(step.name == event and step.by_alias for each in self.workflows for step in each.steps)

    def saga(self, name):
        return next((saga for saga in self.sagas if saga.name == name), None)

    def events_of(self, consumer):
        if consumer == PROCESS:
            return [*dict.fromkeys(leg.event for leg in self.legs if leg.event), "Closed"] if self.legs else []
        if saga := self.saga(consumer):
            return [step.event for step in saga.steps]
        if workflow := self.workflow(consumer):
            return workflow.events
        return [policy.event for policy in self.policies if policy.name == consumer]

    @property
    def consumers(self):
        return [each.name for each in (*self.sagas, *self.workflows, *self.policies)] + [PROCESS] * bool(self.legs)

    def recipients(self, event, is_new):
        """In the second release, or in the first."""
        known = [name for name in self.consumers if event in self.events_of(name)]
        return [n for n in known if is_new or not ((saga := self.saga(n)) and (saga.is_new or saga.step(event).is_new))]

    def repeats(self, event):
        """Whether each one needs an event_id."""
        if self.workflows:
            return any(event in each.events and each.needs_event_id(event) for each in self.workflows)
        parts = (*self.legs, *(step for saga in self.sagas for step in saga.steps))
        return event.startswith("rung") or any(part.event == event and part.repeats for part in parts)


def draw_plan(chance, *, of_workflows):
    """Either workflows, or all else. That keeps a seed cheap, and its story short enough to read."""
    plan = Plan((), (), frozenset(), (), draw_workflows(chance)) if of_workflows else _all_else(chance)
    if chance.random() < (0.3 if of_workflows else 0.15):
        return replace(plan, service=ServicePlan(chance.choice((None, 1, 2)), chance.choice((None, None, 0.5, 100))))
    return plan


def _all_else(chance):
    sagas = [_saga(chance, name) for name in ("A", "B")[: chance.choice((1, 1, 2))]]
    legs = _legs(chance) if chance.random() < 0.6 else []
    bells = [f"rung{number}" for number in range(chance.choice((0, 1, 1, 2)))]
    targets = [step.event for step in sagas[-1].steps if not (step.is_new or step.stays)] + [
        leg.event for leg in legs if leg.event
    ]
    policies = [_policy(chance, bell, targets) for bell in bells]
    first = [replace(step, publishes=_maybe(chance, 0.25, targets + bells * 3)) for step in sagas[0].steps]
    # A repeating step that publishes its own event would never end.
    first = [replace(step, publishes=None) if step.repeats and step.publishes == step.event else step for step in first]
    sagas[0] = replace(sagas[0], steps=tuple(first))
    if chance.random() < 0.5:
        sagas.append(_newcomer(chance, sagas[-1]))
    renamed = frozenset(leg.source for leg in legs if chance.random() < 0.35)
    return Plan(tuple(sagas), tuple(legs), renamed, tuple(policies))


def _newcomer(chance, neighbour):
    """A saga of the second release, which waits for events that the first release publishes for another."""
    start, awaited = chance.sample(
        [step.event for step in neighbour.steps if not (step.repeats or step.is_new or step.stays)], 2
    )
    steps = (StepPlan(start, (None,), UNDOS[0]), StepPlan(awaited, ("s0",), timeout=chance.choice((5, 30))))
    return SagaPlan("N", ("s0",), steps, False, 2, frozenset(), None, chance.random() < 0.5, is_new=True)


def _maybe(chance, likelihood, choices):
    return chance.choice(choices) if choices and chance.random() < likelihood else None


def _saga(chance, name):
    states = tuple(f"s{number}" for number in range(chance.randint(2, 4)))
    undos = UNDOS[: chance.choice((2, 4))]

    def step(event, where, **options):
        return StepPlan(f"{name}_{event}", where, _maybe(chance, 0.8, undos), **options)

    steps = [step("start", (None,))]
    for position, state in enumerate(states):
        ahead, others = [*states[position + 1 :], *ENDS], [each for each in (*states, *ENDS) if each != state]
        for suffix in ("", "_other")[: chance.choice((1, 1, 2))]:
            timeout = _maybe(chance, 0.6, (2, 5, 10, 30))
            target = timeout and _maybe(chance, 0.5, chance.choice((ahead, ahead, others)))
            jump = _maybe(chance, 0.2, chance.choice((ahead, others)))
            steps.append(step(state + suffix, (state,), jump=jump, timeout=timeout, on_timeout=target))
    if chance.random() < 0.4:
        steps.append(step("part", (chance.choice(states),), repeats=True))
    steps += [step("aside", tuple(chance.sample(states, 2)))] * (chance.random() < 0.4)
    steps += [step("widened", (states[0],), new_state=states[1], stays=True)] * (chance.random() < 0.6)
    steps += [step("novelty", states, is_new=True)] * (chance.random() < 0.5)
    dropped = _maybe(chance, 0.15, undos)
    renamable = chance.choice((states, undos, undos, (*states, *undos)))
    renamed = frozenset(each for each in renamable if each != dropped and chance.random() < 0.6)
    tidies, attempts = chance.random() < 0.4, chance.choice((1, 2, 3, None))
    return SagaPlan(name, states, tuple(steps), tidies, attempts, renamed, dropped, by_function=chance.random() < 0.4)


def _calls(chance, tag, emits):
    count = chance.randint(bool(emits), 3)
    emitter = chance.randrange(count or 1)
    return tuple(
        CallPlan(f"{tag}.{n}", chance.choice(EFFECTS), emits if n == emitter else None, _maybe(chance, 0.8, EFFECTS))
        for n in range(count)
    )


def _legs(chance):
    count = chance.randint(1, 3)
    events = ["Opened", *(f"Moved{number}" for number in range(1, count)), "Closed"]
    legs = []
    for number in range(count):
        source, target = f"p{number}", f"p{number + 1}"
        emits = _maybe(chance, 0.6, [events[number + 1]])
        legs.append(LegPlan(events[number], source, target, _calls(chance, source, emits)))
        if chance.random() < 0.3:
            legs.append(LegPlan(f"Part{number}", target, target, _calls(chance, f"part{number}", None), repeats=True))
        if rests_in := _maybe(chance, 0.6, ("reversed", "reversed", target)):
            calls = _calls(chance, f"refused{number}", _maybe(chance, 0.3, ["Closed"]))
            legs.append(LegPlan(None, target, rests_in, calls, repeats=rests_in == target))
    return legs


def _policy(chance, bell, targets):
    for_each = chance.random() < 0.3
    emits = _maybe(chance, 0.6, targets if for_each else chance.choice((targets, [bell])))
    return PolicyPlan(f"On_{bell}", bell, CallPlan(bell, chance.choice(EFFECTS), emits), for_each)
