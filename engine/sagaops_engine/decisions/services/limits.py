"""How many calls a service can take now, and when each may begin."""

from math import ceil
from typing import Final, NamedTuple

from msgspec import Struct

from sagaops_engine.decisions.services import ramp
from sagaops_engine.decisions.services.state import ServiceState
from sagaops_engine.definitions.service import Service
from sagaops_engine.values.times import SECOND, Micros

_MOST_AHEAD: Final = 16
"""Calls that are admitted before their time wait in a worker's slots, so there are only this many."""


class Permit(Struct, gc=False):
    """Lets one row call its service once."""

    service: Service
    starts_at: Micros = 0
    expires_at: Micros | None = None
    """A call that began later would come too close to the next ones, so it is not made."""
    was_on_time: bool | None = None
    ended_at: Micros | None = None


class Timing(NamedTuple):
    """The allowances that a real clock needs. With a test's clock they are all zero."""

    lead: Micros = 0
    """How long it takes from admitting a call until it can begin."""
    ahead: Micros = 0
    """How long before its time a call may be admitted, so that a busy worker loses none of the rate."""
    margin: Micros = 0
    """Added to each second, so that a call which arrives a little late does not crowd the second after it."""


def opens_at(state: ServiceState, service: Service, running: int, timing: Timing) -> Micros | None:
    """When the next call can be admitted. None if that waits for the end of another."""
    if _free_places(state, service, running) <= 0:
        return None
    times = [state.wait_until, state.next_probe_at]
    if service.per_second:
        times.append(state.next_call_at - timing.lead - _ahead(service, timing) * 3 // 4)
    if state.ramp and state.ramp.calls_left <= 0:
        times.append(state.ramp.since + ramp.PERIOD)
    return max(times)


def room_for_backlog(state: ServiceState, service: Service, running: int, wanted: int) -> int:
    """How many of the rows that it wants a worker may admit. A caller of `dispatch` is no backlog, and does not ask."""
    return max(0, min(wanted, state.ramp.ceiling - running)) if state.ramp and not service.concurrency else wanted


def start_times(
    state: ServiceState, service: Service, running: int, most: int, now: Micros, timing: Timing
) -> list[Micros]:
    """When each of the calls that can be admitted now would begin."""
    opening = opens_at(state, service, running, timing)
    if opening is None or opening > now:
        return []
    count = min(most, _free_places(state, service, running), state.ramp.calls_left if state.ramp else most)
    if not service.per_second:
        return [now] * count
    first, last = max(state.next_call_at, now + timing.lead), now + timing.lead + _ahead(service, timing)
    return list(range(first, last + 1, _spacing(service, timing))[:count])


def note_admitted(state: ServiceState, service: Service, row_id: int, starts_at: Micros, timing: Timing) -> None:
    if service.per_second:
        state.next_call_at = starts_at + _spacing(service, timing)
    if state.ramp:
        state.ramp.admitted += 1
    if state.down_since is not None:
        state.probe_row = row_id


def _free_places(state: ServiceState, service: Service, running: int) -> int:
    free = (service.concurrency or state.window) - running
    if state.down_since is not None:
        return min(free, int(state.probe_row is None))
    if state.evidence:  # It goes down unless one of the calls under way succeeds.
        return 0
    return min(free, state.ramp.concurrency - running) if state.ramp else free


def _spacing(service: Service, timing: Timing) -> Micros:
    assert service.per_second
    exact = SECOND / service.per_second
    return ceil(exact + timing.margin * min(1, exact / SECOND))


def _ahead(service: Service, timing: Timing) -> Micros:
    return min(timing.ahead, _MOST_AHEAD * _spacing(service, timing))
