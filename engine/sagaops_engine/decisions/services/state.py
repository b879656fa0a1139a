"""Whether a service is up or down, as the ends of its calls show.

A commit only reports how its call ended. Whoever next holds the service's lock reviews those reports, so no commit
ever waits for a service.

A try that fails with a `down_on` error is counted like any other, and its row becomes a *suspect*: the fault may be
the row's or the service's. If the service goes down, the row is *excused* and gets its tries back. If other calls
succeed, it is *blamed*, and its retry policy holds.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.decisions.services.ramp import LEVELS, PERIOD, Ramp, new_ramp
from sagaops_engine.values.times import MINUTE, SECOND, Micros

FAILURES_TO_GO_DOWN: Final = 3
"""In a row, and each for another instance."""
FIRST_PROBE_GAP: Final = SECOND
LONGEST_PROBE_GAP: Final = 25 * SECOND
"""It leaves a busy worker time to begin the next probe within 30 seconds."""
SMALLEST_WINDOW: Final = 64
_FIRST_HOLD, _LONGEST_HOLD = MINUTE, 16 * MINUTE
"""How long the return stays at a level that was safe, once a higher one has brought the service down again."""
_WAIT_FOR_OTHER_CALLS: Final = 5 * SECOND
"""Bad rows often fail sooner than good ones succeed, so the calls that are under way get this long to show that."""


class CallEnding(StrEnum):
    """What the end of a call shows about its service."""

    ANSWERED = "answered"
    """The code returned, refused or called `fail`."""
    UNREACHABLE = "unreachable"
    """It raised a `down_on` error."""
    OTHER = "other"
    """It did not run, or raised an error that says nothing about the service."""


class CallReport(Struct, frozen=True, omit_defaults=True):
    """How a call ended."""

    ending: CallEnding
    ended_at: Micros
    wait_until: Micros = 0
    """From a RetryAfter."""
    attempts: int = 0
    """The row's count after this try. The fields from here on are only for UNREACHABLE."""
    policy: int | None = None
    """The position of the retry policy that counted the try."""
    failing_since: Micros | None = None
    """The time of the row's first try that has not been given back, if that is an earlier one."""
    is_evidence: bool = True
    """False for a row that has failed through several outages, and so may have caused them."""
    blame_at: Micros | None = None
    """If the row has no try left: when to blame it, should no other call come."""


class ServiceCall(Struct, frozen=True):
    """A call that was admitted. It counts against the limits until it has a report, or its lease is gone."""

    row_id: int
    lease_token: int
    instance_id: int
    started_at: Micros
    is_leased: bool = True
    report: CallReport | None = None


class Suspect(Struct):
    """A row whose failed tries may be its own fault or the service's."""

    row_id: int
    instance_id: int
    started_at: Micros
    """Of the first try that is in question."""
    last: CallReport
    tries: dict[int, int]
    """How many are in question, by the position of their retry policy. -1 stands for none."""
    is_evidence: bool
    """Whether it belongs to the present run of failures."""


class ServiceState(Struct, omit_defaults=True):
    """Whether a service is up, and how fast its rows may be admitted. It is stored as JSON."""

    down_since: Micros | None = None
    last_down_since: Micros = 0
    up_since: Micros | None = None
    """These two are the beginning and the end of its last outage."""
    probes: int = 0
    """How many have failed in this outage."""
    probes_newest: bool = False
    """Probes come from each end of the queue in turn, so that a run of bad rows cannot keep a healthy service down."""
    next_probe_at: Micros = 0
    probe_row: int | None = None
    """The row of the probe that is under way."""
    wait_until: Micros = 0
    """From a RetryAfter."""
    next_call_at: Micros = 0
    """By `per_second`."""
    ramp: Ramp | None = None
    safe_level: int = 0
    hold: Micros = 0
    """If it went down again during a ramp, the next one stops at `safe_level` until it has been up for this long."""
    window: int = SMALLEST_WINDOW
    """Stands in for a missing `concurrency`, so that a whole fleet does not rush at a service that may be dead.
    It grows with each success for as long as it holds work back."""
    most_answered: int = 0
    """The most calls that it has had at once and answered, since it came up."""
    last_success_at: Micros | None = None
    last_failure: tuple[int, Micros] | None = None
    """Its row and its time."""
    suspects: dict[int, Suspect] = {}
    """By row, as are the next two, which hold verdicts until they have been applied to their rows."""
    excused: dict[int, Suspect] = {}
    blamed: dict[int, Suspect] = {}
    apply_at: Micros = 0
    """When to try again with the verdicts whose instances were busy."""

    @property
    def evidence(self) -> list[Suspect]:
        """The present run of failures, if it is long enough to take the service down."""
        found = [each for each in self.suspects.values() if each.is_evidence]
        return found if len({each.instance_id for each in found}) >= FAILURES_TO_GO_DOWN else []


def under_way(calls: Sequence[ServiceCall]) -> list[ServiceCall]:
    return [call for call in calls if call.report is None and call.is_leased]


def review(state: ServiceState, calls: Sequence[ServiceCall], is_work_waiting: bool, now: Micros) -> None:
    """Brings the state up to date with the calls that have ended. Afterwards only those `under_way` need be kept."""
    running = under_way(calls)
    ended = [(call, call.report) for call in calls if call.report]
    if ended and state.down_since is None and all(report.ending is CallEnding.ANSWERED for _, report in ended):
        state.most_answered = max(state.most_answered, len(calls))
    for call, report in sorted(ended, key=lambda each: (each[1].ended_at, each[0].row_id)):
        _take_report(state, call, report)
    if is_work_waiting and 2 * len(calls) >= state.window:
        state.window += sum(report.ending is CallEnding.ANSWERED for _, report in ended)
    if state.ramp:
        state.ramp.most_calls = max(state.ramp.most_calls, len(calls))
    if all(call.row_id != state.probe_row for call in running):
        state.probe_row = None
    if (evidence := state.evidence) and (not running or now >= _goes_down_at(evidence)):
        _go_down(state, evidence, now)
    if not (running or is_work_waiting):
        _review_idle(state, now)
    if state.ramp and not state.evidence:
        is_held = now < (state.up_since or 0) + state.hold
        state.ramp = state.ramp.at(now, state.safe_level if is_held else None)
    if state.ramp is None and state.down_since is None:
        state.hold = 0


def next_review_at(state: ServiceState, is_idle: bool) -> Micros | None:
    """When the passing of time alone calls for another review."""
    times = [state.apply_at] if state.excused or state.blamed else []
    if evidence := state.evidence:
        times.append(_goes_down_at(evidence))
    if is_idle:
        times += [each.last.blame_at for each in state.suspects.values() if each.last.blame_at is not None]
    return min(times, default=None)


def bring_up(state: ServiceState, now: Micros, paused_since: Micros | None = None) -> None:
    outage = now - min(state.down_since or now, paused_since or now)
    state.ramp, state.most_answered = new_ramp(now, outage, state.most_answered, has_collapsed=bool(state.hold)), 0
    state.down_since, state.up_since, state.probes, state.next_probe_at = None, now, 0, 0


def _take_report(state: ServiceState, call: ServiceCall, report: CallReport) -> None:
    state.wait_until = max(state.wait_until, report.wait_until)
    if report.ending is CallEnding.ANSWERED:
        _take_success(state, call, report)
    elif report.ending is CallEnding.UNREACHABLE:
        _take_failure(state, call, report)
    if state.down_since is not None and call.row_id == state.probe_row:
        state.probes += report.ending is CallEnding.UNREACHABLE
        state.probes_newest = not state.probes_newest
        gap = min(FIRST_PROBE_GAP << min(state.probes, 8), LONGEST_PROBE_GAP)
        state.next_probe_at = call.started_at + gap


def _take_success(state: ServiceState, call: ServiceCall, report: CallReport) -> None:
    state.last_success_at = max(state.last_success_at or 0, report.ended_at)
    if state.ramp:
        state.ramp.has_success = True
    if state.down_since is not None and call.row_id == state.probe_row:
        bring_up(state, report.ended_at)
    state.suspects.pop(call.row_id, None)
    for suspect in list(state.suspects.values()):
        # A call that began before the failure may have been the last to get through, so it blames nobody.
        if suspect.last.ended_at <= call.started_at:
            del state.suspects[suspect.row_id]
            if suspect.last.blame_at is not None:
                state.blamed[suspect.row_id] = suspect
        elif suspect.last.ended_at <= report.ended_at:
            suspect.is_evidence = False


def _take_failure(state: ServiceState, call: ServiceCall, report: CallReport) -> None:
    state.last_failure = call.row_id, report.ended_at
    is_in_outage = state.down_since is not None or call.started_at < (state.up_since or 0)
    suspects = state.excused if is_in_outage else state.suspects
    suspect = suspects.setdefault(
        call.row_id, Suspect(call.row_id, call.instance_id, call.started_at, report, {}, False)
    )
    policy = -1 if report.policy is None else report.policy
    suspect.last, suspect.tries[policy] = report, suspect.tries.get(policy, 0) + 1
    if report.is_evidence and not _fails_among_successes(report, state.last_success_at):
        suspect.is_evidence = True


def _fails_among_successes(report: CallReport, last_success_at: Micros | None) -> bool:
    if last_success_at is None:
        return False
    has_kept_failing = report.failing_since is not None and report.failing_since <= last_success_at
    return has_kept_failing or report.ended_at < last_success_at


def _goes_down_at(evidence: Sequence[Suspect]) -> Micros:
    return sorted(each.last.ended_at for each in evidence)[FAILURES_TO_GO_DOWN - 1] + _WAIT_FOR_OTHER_CALLS


def _go_down(state: ServiceState, evidence: Sequence[Suspect], now: Micros) -> None:
    if (ramp := state.ramp) and ramp.level:  # The returning work may have overloaded it.
        # Workers may have used less than the level allows. A handful of calls, though, says nothing about load.
        level_in_use = max(3, (ramp.most_calls - 1).bit_length())
        state.safe_level = min(ramp.level, level_in_use) - 1
        state.hold = min(2 * state.hold or _FIRST_HOLD, _LONGEST_HOLD)
    state.down_since = state.last_down_since = min(each.started_at for each in evidence)
    state.next_probe_at, state.ramp, state.window = now + FIRST_PROBE_GAP, None, SMALLEST_WINDOW
    state.excused, state.suspects, state.apply_at = state.excused | state.suspects, {}, 0


def _review_idle(state: ServiceState, now: Micros) -> None:
    """No call is under way or waiting, so none will soon decide for the rows that have no try left.

    They stay suspects. If the service goes down after all, those that were suspended are taken up again.
    """
    for suspect in state.suspects.values():
        if suspect.last.blame_at is not None and suspect.last.blame_at <= now:
            suspect.last = replace(suspect.last, blame_at=None)
            state.blamed[suspect.row_id] = suspect
    state.window = SMALLEST_WINDOW
    if now >= (state.up_since or 0) + LEVELS * PERIOD:
        state.ramp = None
