"""The numbers for graphs and sparklines, from the running totals."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from sagaops_engine.decisions.instances import FailureStatus
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError
from sagaops_engine.store import tallies
from sagaops_engine.store.operating import counting
from sagaops_engine.store.operating.counting import MoveKey
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import MINUTE, to_datetime

KEPT_MINUTES = 24 * 60


class GraphCounts(Struct, frozen=True):
    """Instances by state, where None is before the start, and how often each move was made."""

    states: dict[str | None, int]
    suspended: dict[str | None, int]
    stalled: dict[str | None, int]
    moves: dict[MoveKey, int]


class Series(Struct, frozen=True):
    """One number a minute, oldest first. The last minute is still going on."""

    start: datetime
    processed: list[int]
    failures: list[int]


def by_state(outline: Outline, moves: Mapping[MoveKey, int]) -> dict[str, int]:
    """Every declared state in order, and then the others that hold an instance."""
    counts = Counter(dict.fromkeys((*outline.states, *RESERVED_STATES), 0))
    for (source, target, _), times in moves.items():
        for state, change in ((source, -times), (target, times)):
            if state:
                counts[outline.renamed.get(state, state)] += change
    return {state: count for state, count in counts.items() if count or state in outline.states}


def graph_counts(snapshot: Snapshot, saga: str) -> GraphCounts:
    def current(state: str | None) -> str | None:
        return state and snapshot.current_name(saga, state)

    moves = counting.moves(snapshot, [saga])[saga]
    states: dict[str | None, int] = {None: counting.unstarted(snapshot, [saga]).get(saga, 0)}
    states.update(by_state(snapshot.outline(saga), moves).items())
    suspended: Counter[str | None] = Counter()
    stalled: Counter[str | None] = Counter()
    edges: Counter[MoveKey] = Counter()
    for name, state, failure_status, count in counting.failing(snapshot):
        suspended[current(state)] += count * (name == saga and failure_status == FailureStatus.SUSPENDED)
    for name, state, count in counting.stalled(snapshot):
        stalled[current(state)] += count * (name == saga)
    for (source, target, name), times in moves.items():
        is_renaming = source != target and current(source) == current(target)
        if target and not is_renaming:
            edges[current(source), current(target), snapshot.current_name(saga, name)] += times
    return GraphCounts(states, dict(+suspended), dict(+stalled), dict(edges))


def series(snapshot: Snapshot, sagas: list[str], minutes: int) -> Series:
    if type(minutes) is not int or not 0 < minutes <= KEPT_MINUTES:
        raise InputError(f"Totals by the minute are kept for a day, so ask for 1 to {KEPT_MINUTES:,} minutes.")
    first = snapshot.now // MINUTE - minutes + 1
    totals = (
        counting.by_minute(snapshot, kind, sagas, first * MINUTE) for kind in (tallies.PROCESSED, tallies.FAILURES)
    )
    processed, failures = ([each[minute] for minute in range(first, first + minutes)] for each in totals)
    return Series(to_datetime(first * MINUTE), processed, failures)
