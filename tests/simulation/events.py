"""The events that the outside world sends, interleaved and as far out of order as a seed likes. A few never come."""

from tests.simulation.workflows.plans import alias_of, child_id
from tests.simulation.world import Event


def draw_events(world):
    disorder = world.chance.choice((0, 2, 10))
    ranked = _for_workflows(world) if world.plan.workflows else _for_others(world)
    return [event for _, event in sorted((rank + world.chance.uniform(0, disorder), event) for rank, event in ranked)]


def _copies(world, name, id, label=""):
    """An event that repeats comes several times, each with an event_id of its own."""
    if not world.plan.repeats(name):
        return [Event(name, id, "-", None)]
    is_crowd = world.has_low_thresholds and name.endswith(("part", "note", "Part0"))
    count = (
        world.chance.randint(3, 7)
        if is_crowd
        else 1
        if name.endswith("start")
        else world.chance.randint(1, 3 if world.plan.workflows else 2)
    )
    return [Event(name, id, token, token) for token in (f"{name}-{id}-{label}{n}" for n in range(count))]


def _for_others(world):
    plan, chance = world.plan, world.chance
    for consumer in plan.consumers:
        for id in map(str, range(chance.randint(1, 3))):
            start = chance.uniform(0, 5)
            for position, name in enumerate(plan.events_of(consumer)):
                if world.happens(0.4 if name.endswith("other") else 0.87):
                    is_aside = name.endswith(("part", "aside", "novelty"))
                    rank = 1.5 if name.endswith("widened") else chance.uniform(1, 4) if is_aside else position
                    yield from ((start + rank, event) for event in _copies(world, name, id))


def _for_workflows(world):
    top, chance = world.plan.workflows[0], world.chance
    child = world.plan.workflow(top.child)
    # It takes three instances to bring a service down, and two to contend for an alias.
    count = 3 if world.plan.service and not child else 2 if "alias" in world.features else chance.randint(1, 2)
    for id in map(str, range(count)):
        start = chance.uniform(0, 3)
        for run in range(chance.randint(1, 3) if top.again else 1):
            for position, name in enumerate(top.events):
                step = top.step(name)
                if world.happens(0.25 if step is top.reminder else 0.9):
                    rank = chance.uniform(0, 3) if name.endswith("note") else position
                    copies = _copies(world, name, alias_of(id) if step.by_alias else id, f"{run}.")
                    yield from ((start + 6 * run + rank, event) for event in copies)
        for number in range(2 if child else 0):
            for name in child.events:
                # A start from outside takes the id that a child will want, or gives a finished child a new run.
                if world.happens(0.1 if name == child.start else 0.6):
                    rank = start + chance.uniform(0, 5)
                    yield from ((rank, event) for event in _copies(world, name, child_id(id, number)))
