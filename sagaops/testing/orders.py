"""Tries every order in which some events could arrive, with redeliveries and crashes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import combinations, permutations
from math import factorial
from typing import Any, NamedTuple

from sagaops import InputError
from sagaops.testing.harness import Harness
from sagaops_engine.runtime.publisher import Event

__tracebackhide__ = True

MAX_EVENTS = 6
_EVERY_STEP = "every step"


class Arrival(NamedTuple):
    """One way in which events could come."""

    events: tuple[Event, ...]
    crash: str | None = None
    """The step whose first commit is lost, as `Saga.event`, or "every step"."""

    def __str__(self) -> str:
        lines = [f"  {number}. {' '.join([e[0], *map(repr, e[1:])])}" for number, e in enumerate(self.events, 1)]
        return "\n".join([*lines, f"  with a crash after {self.crash}"] if self.crash else lines)


class OrderError(AssertionError):
    """`arrival` is the shortest one that goes wrong."""

    def __init__(self, arrival: Arrival, problem: str) -> None:
        super().__init__(f"When the events arrive like this:\n{arrival}\n{problem}")
        self.arrival = arrival


def try_every_order(
    harness: Harness,
    events: Sequence[Event],
    *,
    invariant: Callable[[Harness], object] | None = None,
    reset: Callable[[], object] | None = None,
    outcome: Callable[[Harness], object] | None = None,
) -> int:
    """Raises OrderError if any order ends otherwise than the given one. Returns the number of runs.

    Each run starts from the harness as it is now, after a call of `reset`, which should clear the test's fakes.
    `invariant` is called after each event, and must neither raise nor return False.
    `outcome` gives what to compare, in place of every instance's state, context and condition.
    """
    given = _checked(harness, events)
    harness.run()
    with harness.checkpoint() as rewind:
        trial = _Trial(harness, rewind, invariant, reset, outcome or _instances)
        if error := trial.search(given):
            fewer = (part for size in range(1, len(given)) for part in combinations(given, size))
            raise next(filter(None, map(trial.search, fewer)), error)
    return trial.runs


def _checked(harness: Harness, events: Sequence[Event]) -> tuple[Event, ...]:
    if not isinstance(events, Sequence) or not events:
        raise InputError("Give try_every_order a list of one or more (event, payload) tuples.")
    if len(events) > MAX_EVENTS:
        raise InputError(
            f"{len(events):,} events are too many: {MAX_EVENTS} have {factorial(MAX_EVENTS)} orders, and that is the "
            "limit. Publish the first ones beforehand, and try the orders of the rest."
        )
    for event in events:
        if not isinstance(event, tuple | list) or len(event) not in (2, 3):
            raise InputError(f"Each event is (name, payload) or (name, payload, event_id), not {event!r:.60}.")
        harness.app.recipients(*event)
    return tuple(events)


def _instances(harness: Harness) -> dict[str, Any]:
    return {
        f"{each.saga} {each.correlation_id} {part}": getattr(each, part)
        for each in harness.app.instances()
        for part in ("state", "condition", "context")
    }


@dataclass
class _Trial:
    harness: Harness
    rewind: Callable[[], None]
    invariant: Callable[[Harness], object] | None
    reset: Callable[[], object] | None
    outcome: Callable[[Harness], object]
    runs: int = 0
    steps: list[str] = field(default_factory=list)
    """Those of the last run."""

    def search(self, events: tuple[Event, ...]) -> OrderError | None:
        """The first fault of these events: in an order alone if there is one, else with one mishap, else with all."""
        try:
            expected = self._run(Arrival(events))
            if (again := self._run(Arrival(events))) != expected:
                raise InputError(
                    f"The given order does not end the same way twice: {_difference(again, expected)}. "
                    "Clear your fakes in reset=, or leave random values and times out with outcome=."
                )
        except OrderError as error:
            return error
        orders = sorted(permutations(range(len(events))), key=_swaps)
        arrivals = [Arrival(tuple(events[place] for place in order)) for order in orders]
        if found := self._first_fault(iter(arrivals[1:]), expected):
            return found
        for arrival in arrivals:
            if found := self._first_fault(iter([Arrival(_doubled(arrival.events), _EVERY_STEP)]), expected):
                return self._first_fault(self._single_mishaps(arrival, list(self.steps)), expected) or found
        return None

    def _single_mishaps(self, arrival: Arrival, steps: list[str]) -> Iterator[Arrival]:
        events = arrival.events
        yield from (Arrival(events, step) for step in dict.fromkeys(steps))
        yield from (Arrival((*events[: place + 1], *events[place:])) for place in range(len(events)))
        yield from (Arrival((*events, event)) for event in events)

    def _first_fault(self, arrivals: Iterator[Arrival], expected: object) -> OrderError | None:
        for arrival in arrivals:
            try:
                if (ended := self._run(arrival)) != expected:
                    return OrderError(arrival, f"it ends differently: {_difference(ended, expected)}.")
            except OrderError as error:
                return error
        return None

    def _run(self, arrival: Arrival) -> object:
        def dies_after(step: str) -> bool:
            self.steps.append(step)
            return arrival.crash in (step, _EVERY_STEP)

        stepper, usual = self.harness.stepper, self.harness.stepper.dies_after
        self.rewind()
        if self.reset:
            self.reset()
        self.runs, self.steps, stepper.dies_after = self.runs + 1, [], dies_after
        try:
            for count, event in enumerate(arrival.events, 1):
                self._deliver(event, arrival._replace(events=arrival.events[:count]))
        finally:
            stepper.dies_after = usual
        return deepcopy(self.outcome(self.harness))  # It may be a fake's own list, which the next run refills.

    def _deliver(self, event: Event, so_far: Arrival) -> None:
        culprit = "a step"
        try:
            self.harness.publish(*event)
            culprit = "the invariant"
            holds = self.invariant is None or self.invariant(self.harness) is not False
        except Exception as error:
            raise OrderError(so_far, f"{culprit} raises {type(error).__name__}: {error}") from error
        if not holds:
            raise OrderError(so_far, "the invariant is false.")


def _swaps(order: tuple[int, ...]) -> int:
    return sum(earlier > later for earlier, later in combinations(order, 2))


def _doubled(events: tuple[Event, ...]) -> tuple[Event, ...]:
    """Each comes twice at once, and a third time after all the others."""
    return (*(event for event in events for _ in range(2)), *events)


def _difference(found: object, expected: object) -> str:
    if isinstance(found, Mapping) and isinstance(expected, Mapping):
        key = next(key for key in [*expected, *found] if found.get(key, ...) != expected.get(key, ...))
        return f"{key} is {found.get(key)!r}, and in the given order {expected.get(key)!r}"
    return f"{found!r}, and in the given order {expected!r}"
