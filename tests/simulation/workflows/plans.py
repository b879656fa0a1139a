"""Random sagas with entry steps, schedules, joins, stragglers, loops, new runs, aliases and children, as plain data."""

from dataclasses import dataclass, replace

from tests.simulation.names import ENDS, UNDOS

GENERATIONS = ("Parent", "Child", "Grandchild")
START, ENTRY, EVENT, GATHER = "start", "entry", "event", "children"
"""The kinds of step. The last three are also the kinds of their rows."""


@dataclass(frozen=True)
class StepPlan:
    name: str
    """Of its method, and of its event if it has one."""
    kind: str
    states: tuple
    compensate: str | None = None
    then_fail: bool = False
    join: bool = False
    repeats: bool = False
    by_alias: bool = False
    has_late_step: bool = False
    uses_service: bool = False
    """If the seed has one."""
    verbs: frozenset = frozenset()
    """The names of those that it tends to use. Each run decides anew."""


@dataclass(frozen=True)
class WorkflowPlan:
    name: str
    states: tuple
    steps: tuple
    timeouts: dict
    """By state: the seconds, and the state that follows. None rolls back."""
    revisit: tuple
    again: bool
    is_typed: bool
    after_rollback: bool
    renamed: frozenset
    child: str | None

    def step(self, name):
        return next((step for step in self.steps if step.name == name), None)

    def steps_in(self, state, kind):
        return [step for step in self.steps if step.kind == kind and state in step.states]

    @property
    def start(self):
        return self.steps[0].name

    @property
    def reminder(self):
        """The event that it schedules."""
        return self.step(f"{self.name}_reminder")

    @property
    def events(self):
        return [step.name for step in self.steps if step.kind in (START, EVENT)]

    @property
    def features(self):
        jumps = [step for step in self.steps if "jump" in step.verbs]
        loops = [step for step in self.steps if jumps and jumps[-1].states[0] and step.states[0] in self.revisit]
        has = {
            "alias": any(step.by_alias for step in self.steps),
            "children": self.child,
            "entry in a loop": any(step.kind == ENTRY for step in loops),
            "join in a loop": any(step.join and "jump" in step.verbs for step in loops),
            "new runs": self.again,
            "reminder": self.reminder,
            "typed": self.is_typed,
        }
        return {name for name, is_there in has.items() if is_there}

    def runs_per_event(self, step):
        return step.repeats or bool(set(step.states) & set(self.revisit))

    def needs_event_id(self, event):
        return self.again or self.runs_per_event(self.step(event))

    def default_target(self, step):
        """Where a step leads if it uses no verb, and completes its join. None stays."""
        chain = (None, *self.states, ENDS[0])
        state = step.states[0]
        awaits_an_answer = step.kind == ENTRY and (self.steps_in(state, EVENT) or self.steps_in(state, GATHER))
        if step.repeats or len(step.states) > 1 or awaits_an_answer:
            return None
        return chain[chain.index(state) + 1]


def alias_of(correlation_id):
    return f"ref-{correlation_id}"


def child_id(parent_id, number):
    return f"{parent_id}.{number}"


def draw_workflows(chance):
    names = GENERATIONS[: chance.choice((1, 1, 1, 2, 2, 3))]
    return tuple(_workflow(chance, name, child) for name, child in zip(names, (*names[1:], None), strict=True))


def _workflow(chance, name, child):
    is_top = name == GENERATIONS[0]
    if is_top:
        choices = ("entry", "event", "request", "join", "join", "webhook", "webhook")
        shapes = chance.choices(choices, k=chance.randint(1, 2 if child else 4))
    else:
        shapes = chance.choices(("entry", "entry", "event"), k=chance.randint(1, 1 if child else 2))
    if child and chance.random() < 0.85:
        shapes.insert(chance.randint(0, len(shapes)), "gather")
    states = tuple(f"s{number}" for number in range(len(shapes)))

    def step(label, kind, where, **options):
        compensate = chance.choice(UNDOS) if chance.random() < 0.7 else None
        has_late_step = kind == EVENT and chance.random() < 0.5
        then_fail, options["uses_service"] = chance.random() < 0.45, chance.random() < 0.75
        return StepPlan(f"{name}_{label}", kind, where, compensate, then_fail, has_late_step=has_late_step, **options)

    steps = [step("start", START, (None,))]
    for state, shape in zip(states, shapes, strict=True):
        if shape in ("entry", "request") or (shape != "event" and chance.random() < 0.5):
            steps.append(step(f"enter_{state}", ENTRY, (state,)))
        if shape == "join":
            steps += [step(f"{state}_{n}", EVENT, (state,), join=True) for n in range(chance.randint(2, 3))]
        if shape == "gather":
            steps.append(step(f"gather_{state}", GATHER, (state,)))
        elif shape != "entry" and (shape != "join" or chance.random() < 0.2):
            steps.append(step(state, EVENT, (state,), by_alias=shape == "webhook"))
    if is_top and chance.random() < 0.7:
        where = tuple(sorted(chance.sample(states, chance.randint(1, min(2, len(states))))))
        steps.append(step("reminder", EVENT, where, repeats=chance.random() < 0.5))
    if is_top and chance.random() < 0.3:
        steps.append(step("note", EVENT, (chance.choice(states),), repeats=True))

    timeouts = {}
    for position, (state, shape) in enumerate(zip(states, shapes, strict=True)):
        # A child gets few events from outside, so its deadline is what ends it.
        if chance.random() < 0.45 or (not is_top and shape == "event"):
            targets = (None, chance.choice((*states[position + 1 :], *ENDS)))
            timeouts[state] = (chance.choice((5, 30, 100, 300)), chance.choice(targets))
    # All the states from some point on, so that no default move can lead back into one that allows no second visit.
    revisit = states[chance.randrange(len(states)) :] if is_top and chance.random() < 0.45 else ()
    again = chance.random() < (0.4 if is_top else 0.1)
    renamed = frozenset(each for each in (*states, *UNDOS) if chance.random() < 0.3)
    is_typed, tidies = chance.random() < 0.2, chance.random() < 0.4
    steps = _with_verbs(chance, steps, bool(child))
    return WorkflowPlan(name, states, steps, timeouts, revisit, again, is_typed, tidies, renamed, child)


def _with_verbs(chance, steps, has_children):
    likelihoods = {"jump": 0.4, "stay": 0.1, "set_deadline": 0.3, "schedule": 0.5, "unschedule": 0.1}
    verbs = [{verb for verb, likelihood in likelihoods.items() if chance.random() < likelihood} for _ in steps]
    for position, step in enumerate(steps):
        if step.by_alias:
            verbs[chance.randrange(position)].add("alias")
    if has_children:
        gathering = next((position for position, step in enumerate(steps) if step.kind == GATHER), len(steps))
        verbs[chance.randrange(gathering)].add("start_child")
        if chance.random() < 0.4:
            chance.choice(verbs).add("start_child")
    return tuple(replace(step, verbs=frozenset(its)) for step, its in zip(steps, verbs, strict=True))
