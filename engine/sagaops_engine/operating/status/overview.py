"""The state of the whole ledger, in numbers."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.decisions.instances import FailureStatus
from sagaops_engine.decisions.rows import Attention
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.operating.shared.blockers import lack_of_workers, obstacle
from sagaops_engine.operating.shared.notes import Mute, current_mutes
from sagaops_engine.operating.shared.paging import Count
from sagaops_engine.operating.shared.row_text import when
from sagaops_engine.operating.shared.services import WAITING_CAP, ServiceStatus, service_status
from sagaops_engine.operating.status.charts import by_state
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.operating.status.rollback_reasons import RollbackReason, RollbackWave, rollback_reasons, waves
from sagaops_engine.store.operating import aliases, counting, handover, reading, services
from sagaops_engine.store.operating.instance_search import count_stranded
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import SECOND, to_datetime

CAP = 10_000
"""Due and unrouted rows are counted up to here, unless the caller asks for exact counts."""
_NO_CAP = 2**62
UNDEFINED = "undefined"
"""The kind of a name that has due rows and no stored definition."""


class ConditionCounts(Struct, kw_only=True):
    """Of one saga, or of the whole ledger."""

    suspended: int = 0
    stalled: int = 0
    retrying: int = 0
    rolling_back: int = 0
    in_doubt: int = 0
    stranded: int = 0
    unacknowledged: int = 0
    depth_refusals: int = 0
    """Those among them that were refused for lying deeper than `max_depth`."""
    unclaimed: int = 0
    """Events that wait for an instance to bind their alias. They are counted up to the same cap as `due`."""
    unclaimed_stalled: int = 0
    """Those among them that have waited for too long."""


class SagaStatus(ConditionCounts, kw_only=True):
    name: str
    kind: str
    states: dict[str, int] = {}
    end_states: tuple[str, ...] = ()
    unstarted: int = 0
    total: int = 0
    active: int = 0
    unacknowledged_since: datetime | None = None
    """When the oldest `unacknowledged` row began to wait for `ack`."""
    due: Count = Count(0)
    """Rows that want a worker and have none."""
    lag: float | None = None
    """Seconds for which the oldest of them has been due. None if there is none, or the saga is paused."""
    longest_running: float | None = None
    """Seconds for which its oldest try has been running."""
    paused_since: datetime | None = None
    workers: int = 0

    @property
    def is_workflow(self) -> bool:
        return self.kind in WORKFLOW_KINDS


class WorkerStatus(Struct, frozen=True):
    id: str
    started_at: datetime
    seen_at: datetime
    concurrency: int
    sagas: list[str]
    live: bool


class BlockedWork(Struct, frozen=True):
    """Due rows that no live worker can take."""

    saga: str
    count: Count
    since: datetime
    because: str


class RunningTry(Struct, frozen=True):
    """A step, compensation or command that a live worker was running at its last heartbeat."""

    saga: str
    correlation_id: str
    name: str
    row_id: int
    worker: str
    started_at: datetime
    seconds: float


class Overview(ConditionCounts):
    at: datetime
    sagas: list[SagaStatus]
    workers: list[WorkerStatus]
    blocked: list[BlockedWork]
    attention: dict[str, int]
    unrouted: Count
    running: list[RunningTry]
    """The oldest first."""
    services: list[ServiceStatus]
    rollbacks: list[RollbackReason]
    """Those of the last hour, the most common reason first."""
    waves: list[RollbackWave]
    mutes: list[Mute] = []
    _unmuted: "Overview | None" = None

    def without_muted(self) -> "Overview":
        """As it would be if the rows of muted failure groups were not failing."""
        return self._unmuted or self

    @property
    def live_workers(self) -> int:
        return sum(worker.live for worker in self.workers)

    @property
    def lag(self) -> float | None:
        return max((saga.lag for saga in self.sagas if saga.lag is not None), default=None)


def overview(snapshot: Snapshot, *, exact: bool = False) -> Overview:
    cap = _NO_CAP if exact else CAP
    kinds = {name: str(outline.kind) for name, outline in snapshot.outlines.items()}
    statuses = {
        name: SagaStatus(
            name=name,
            kind=kinds.get(name, UNDEFINED),
            paused_since=when(snapshot.pauses.get(name)),
            workers=len(snapshot.workers_for(name)),
        )
        for name in (*kinds, *snapshot.sagas_with_work)
    }
    _count_states(snapshot, statuses)
    attention = _count_problems(snapshot, statuses)
    blocked = [work for status in statuses.values() for work in _count_due(snapshot, status, cap)]
    for status in statuses.values():
        status.unclaimed, status.unclaimed_stalled = aliases.count_unclaimed(snapshot, status.name, cap)
    running = _running_tries(snapshot)
    for each in reversed(running):
        if each.saga in statuses:
            statuses[each.saga].longest_running = each.seconds
    shown = [status for status in statuses.values() if status.is_workflow or _is_notable(status)]
    workers = [
        WorkerStatus(
            w.id, to_datetime(w.started_at), to_datetime(w.seen_at), w.concurrency, [*w.fingerprints], w.is_live
        )
        for w in snapshot.workers
        if w.concurrency
    ]
    unrouted = Count.up_to(cap, counting.unrouted(snapshot, cap + 1))
    shown.sort(key=lambda status: not status.is_workflow)
    rollbacks = rollback_reasons(snapshot, snapshot.workflows, Period.last(snapshot, 60))
    sudden = waves(snapshot, snapshot.workflows) if rollbacks else []
    used = [service_status(snapshot, name, _NO_CAP if exact else WAITING_CAP) for name in snapshot.services]
    blocked += [work for service in used for work in _waiting_without_worker(snapshot, service, cap)]
    at = to_datetime(snapshot.now)
    whole = Overview(at, shown, workers, blocked, attention, unrouted, running, used, rollbacks, sudden, **_sums(shown))
    return _with_mutes(snapshot, whole)


def _sums(statuses: Collection[SagaStatus]) -> dict[str, Any]:
    return {name: sum(getattr(each, name) for each in statuses) for name in ConditionCounts.__struct_fields__}


def _with_mutes(snapshot: Snapshot, whole: Overview) -> Overview:
    if not (mutes := current_mutes(snapshot)):
        return whole
    cleared = {"suspended": 0, "retrying": 0, "in_doubt": 0, "unacknowledged": 0, "unacknowledged_since": None}
    statuses = {each.name: replace(each, **cleared) for each in whole.sagas}
    attention = _count_problems(snapshot, statuses, list(mutes))
    unmuted = replace(whole, sagas=list(statuses.values()), attention=attention, **_sums(statuses.values()))
    return replace(whole, mutes=list(mutes.values()), _unmuted=unmuted)


def _waiting_without_worker(snapshot: Snapshot, service: ServiceStatus, cap: int) -> Iterator[BlockedWork]:
    """Such rows are not due, but they too need a worker, if only for the next probe."""
    if not service.waiting.value or service.condition == "paused":
        return
    for saga, outline in snapshot.outlines.items():
        is_user = service.name in outline.services and saga not in snapshot.pauses
        if is_user and (because := lack_of_workers(snapshot, saga)):
            count, since = services.waiting_of_saga(snapshot, service.name, saga, cap + 1)
            if since is not None:
                yield BlockedWork(saga, Count.up_to(cap, count), to_datetime(since), because)


def _running_tries(snapshot: Snapshot) -> list[RunningTry]:
    tries = [
        RunningTry(
            each.saga,
            each.correlation_id,
            each.name,
            each.row_id,
            worker.id,
            to_datetime(each.started_at),
            max(0, snapshot.now - each.started_at) / SECOND,
        )
        for worker in snapshot.workers
        if worker.is_live
        for each in worker.running
    ]
    return sorted(tries, key=lambda each: each.started_at)


def _is_notable(status: SagaStatus) -> bool:
    problems = (status.suspended, status.retrying, status.unacknowledged)
    return any((*problems, status.due.value, status.longest_running, status.paused_since))


def _count_states(snapshot: Snapshot, statuses: dict[str, SagaStatus]) -> None:
    unstarted = counting.unstarted(snapshot, snapshot.workflows)
    finished = counting.finished(snapshot, snapshot.workflows)
    for name, moves in counting.moves(snapshot, snapshot.workflows).items():
        status, outline = statuses[name], snapshot.outline(name)
        status.states, status.unstarted = by_state(outline, moves), unstarted.get(name, 0)
        status.end_states = (*outline.end_states, COMPENSATED, CANCELLED)
        status.total = sum(status.states.values()) + status.unstarted
        status.rolling_back = status.states.get(COMPENSATING, 0)
        # A move with no target is a pruning, and what was pruned is among the finished.
        unfinished = Counter(by_state(outline, {move: times for move, times in moves.items() if move[1]}))
        for saga, state, count in finished:
            unfinished[snapshot.current_name(name, state)] -= count * (saga == name)
        status.active = unfinished.total() + status.unstarted
        status.stranded = count_stranded(snapshot, name, +unfinished)


def _count_problems(snapshot: Snapshot, statuses: dict[str, SagaStatus], muted: Collection[str] = ()) -> dict[str, int]:
    """Returns the rows that wait for `ack`, by their reason."""
    counts: Counter[tuple[str, str]] = Counter()
    attention: Counter[str] = Counter()
    for saga, _, failure_status, count in counting.failing(snapshot):
        counts[saga, failure_status] += count
    for saga, _, count in counting.stalled(snapshot):
        counts[saga, "stalled"] += count
    # The oldest come last, so that each saga is left with its own oldest.
    for saga, reason, count, since in sorted(counting.marked(snapshot, muted), key=lambda group: -group[-1]):
        if saga in statuses:
            statuses[saga].unacknowledged_since = to_datetime(since)
        if reason == Attention.DEPTH:
            counts[saga, "depth_refusals"] += count
        counts[saga, "unacknowledged"] += count
        attention[reason] += count
    runs_once = any(outline.effect is Effect.ONCE for versions in snapshot.versions.values() for outline in versions)
    with_commands = statuses.keys() - snapshot.named(DefinitionKind.SAGA)
    if runs_once and any(counts[name, FailureStatus.SUSPENDED] for name in with_commands):
        counts.update({(saga, "in_doubt"): count for saga, count in counting.in_doubt(snapshot).items()})
    for saga, failure_status, count, in_doubt in handover.count_failing(snapshot, muted) if muted else ():
        counts[saga, failure_status] -= count
        counts[saga, "in_doubt"] -= in_doubt
    for (saga, field), count in counts.items():
        if saga in statuses:
            setattr(statuses[saga], field, count)
    return dict(sorted(attention.items()))


def _count_due(snapshot: Snapshot, status: SagaStatus, cap: int) -> list[BlockedWork]:
    """Returns the part that no live worker can take, unless a pause explains it."""
    groups = counting.due(snapshot, status.name, cap + 1)
    status.due = Count.up_to(cap, sum(count for _, count, _, _ in groups))
    if not groups or status.paused_since:
        return []
    status.lag = (snapshot.now - min(since for _, _, since, _ in groups)) / SECOND
    stuck = [group for group in groups if not snapshot.workers_for(status.name, group[0])]
    passed = reading.bare_rows(snapshot, [row_id for passed_over_by, _, _, row_id in stuck if passed_over_by])
    causes: dict[str, list[tuple[int, int]]] = {}
    for _, count, since, row_id in stuck:
        lacking = passed[row_id].detail.passed_because if row_id in passed else None
        because = f"The code that workers have run lacks {lacking}." if lacking else obstacle(snapshot, status.name)
        causes.setdefault(because or "No live worker's code can run it.", []).append((count, since))
    return [
        BlockedWork(
            status.name,
            Count(min(sum(count for count, _ in parts), cap), status.due.capped),
            to_datetime(min(since for _, since in parts)),
            because,
        )
        for because, parts in causes.items()
    ]
