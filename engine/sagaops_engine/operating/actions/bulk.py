"""Works through a preview's targets: a canary first, then batches at a rate, halting if failures return."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.audit import Outcome, outcomes
from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.performing import Operation, perform
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.paging import optional_count
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import span
from sagaops_engine.store.operating import audit_trail
from sagaops_engine.store.operating.audit_trail import Ending
from sagaops_engine.values.times import to_micros

BATCH = 500
TIMEOUT, PATIENCE, TOLERANCE = 300.0, 5.0, 0.2
STOPPED = "It was stopped."

_IN_FLIGHT = 1000
"""After a canary, the most that are queued with no outcome yet. It bounds the harm if the cause returns."""
_RECENT, _FEWEST_FAILURES = 100, 3
_POLL_SECONDS, _GAP_SECONDS = 0.05, 0.002


class Pace(Struct, frozen=True):
    canary: int | None = None
    """So many go first. If one of them fails again, the run halts."""
    rate: float | None = None
    """The most that are queued in a second."""
    wait: bool = False
    """Whether the run ends only when every outcome is known."""
    timeout: float = TIMEOUT
    """Seconds with no new outcome after which waiting ends."""
    patience: float = PATIENCE
    """The same, while no live worker can take the work."""
    tolerance: float = TOLERANCE
    """The share of the last 100 outcomes that may be failures."""

    def __post_init__(self) -> None:
        optional_count(self.canary, "The canary")
        if self.rate is not None and not (isinstance(self.rate, int | float) and 0 < self.rate < math.inf):
            raise InputError(f"The rate is a number of targets a second, above 0, not {self.rate!r}.")

    @property
    def watches(self) -> bool:
        return bool(self.canary or self.rate or self.wait)


class Progress(Struct, kw_only=True):
    total: int
    operation_id: int | None = None
    queued: int = 0
    """The action was taken on these. They are done, failed or pending."""
    done: int = 0
    failed: int = 0
    pending: int = 0
    ineligible: int = 0
    """They had changed since the preview, and were left alone."""
    remaining: int = 0
    phase: str = "queueing"
    halted: str | None = None
    obstacle: str | None = None
    """Why no live worker can take the queued work."""

    @property
    def complete(self) -> bool:
        return not (self.halted or self.failed or self.ineligible or self.remaining)


class _Halt(Exception):
    pass


class BulkRun:
    """One run of an action over a preview's targets."""

    def __init__(
        self,
        session: OperatorSession,
        operation: Operation,
        targets: Sequence[Target],
        pace: Pace,
        on_progress: Callable[[Progress], object] | None,
        stop: Event,
    ) -> None:
        self._session, self._operation, self._targets, self._pace = session, operation, targets, pace
        self._on_progress, self._stop = on_progress, stop
        self._progress = Progress(total=len(targets), remaining=len(targets))
        self._pending: deque[int] = deque()
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._sagas: set[str] = set()
        self._last_item = self._failed_again = 0
        self._news_at = self._polled_at = time.monotonic()

    def run(self) -> Progress:
        progress = self._progress
        try:
            if self._pace.canary:
                self._try_canary(self._pace.canary)
            progress.phase = "queueing"
            self._queue(progress.total)
            if self._pace.wait:
                progress.phase = "waiting"
                self._await(0)
        except _Halt as halt:
            progress.halted = str(halt)
        except BaseException as error:
            progress.halted = f"It was interrupted: {str(error) or type(error).__name__}"
            raise
        finally:
            progress.phase = "ended"
            self._report()
            if progress.queued:
                self._operation.action.finish(self._session)
        return progress

    def _try_canary(self, size: int) -> None:
        self._progress.phase = "canary"
        self._queue(size)
        self._await(0)
        if self._failed_again:
            raise _Halt(f"The canary failed: {self._failed_again:,} of {self._progress.queued:,} did not recover.")

    def _queue(self, up_to: int) -> None:
        """Until the action has been taken on `up_to` targets, or none is left."""
        progress, rate = self._progress, self._pace.rate
        size = BATCH if rate is None else min(BATCH, math.ceil(rate / 10))
        next_at = time.monotonic()
        while progress.remaining and progress.queued < up_to:
            if self._pace.canary:
                self._await(_IN_FLIGHT - size)
            self._rest_until(next_at)
            self._halt_if_failing()
            began, start = time.monotonic(), progress.total - progress.remaining
            taken = self._take(self._targets[start : start + min(size, up_to - progress.queued)])
            # On SQLite the pause is when workers and publishers get the write lock.
            next_at = max(began + taken / rate if rate else 0, time.monotonic() + _GAP_SECONDS)

    def _take(self, batch: Sequence[Target]) -> int:
        progress = self._progress
        verdicts = perform(self._session, self._operation, batch, is_last=len(batch) == progress.remaining)
        taken = [verdict for verdict in verdicts if verdict.refusal is None]
        awaited = len(taken) if self._pace.watches else sum(verdict.queued for verdict in taken)
        progress.operation_id = self._operation.id
        progress.remaining -= len(batch)
        progress.ineligible += len(batch) - len(taken)
        progress.queued += len(taken)
        progress.pending += awaited
        progress.done += len(taken) - awaited
        progress.obstacle = next((verdict.obstacle for verdict in taken if verdict.obstacle), None)
        self._sagas.update(verdict.target.saga for verdict in taken if verdict.queued)
        self._news_at = time.monotonic()
        self._report()
        return len(taken)

    def _rest_until(self, moment: float) -> None:
        while True:
            if self._stop.wait(min(max(moment - time.monotonic(), 0), 4 * _POLL_SECONDS)):
                raise _Halt(STOPPED)
            if self._pace.watches and time.monotonic() - self._polled_at > _POLL_SECONDS:
                self._poll()
            if time.monotonic() >= moment:
                return

    def _await(self, most_pending: int) -> None:
        progress = self._progress
        while progress.pending > most_pending:
            self._poll()
            if progress.pending <= most_pending:
                return
            self._halt_if_failing()
            if silence := _too_long(time.monotonic() - self._news_at, progress.obstacle, self._pace):
                raise _Halt(f"{silence} What is queued stays queued.")
            if self._stop.wait(_POLL_SECONDS):
                raise _Halt(STOPPED)

    def _halt_if_failing(self) -> None:
        failed, outcomes = self._recent.count(True), len(self._recent)
        is_past_canary = self._progress.phase == "queueing"
        if is_past_canary and failed >= _FEWEST_FAILURES and failed > self._pace.tolerance * outcomes:
            raise _Halt(f"Failures have returned: {failed} of the last {outcomes} did not recover.")

    def _poll(self) -> None:
        progress, operation = self._progress, self._operation
        if operation.id is None or not progress.pending:
            return
        with self._session.reading() as snapshot:
            if len(self._pending) < progress.pending:
                self._pending += audit_trail.taken_items(snapshot, operation.id, self._last_item)
                self._last_item = max([self._last_item, *self._pending])
            asked = [self._pending.popleft() for _ in range(min(_IN_FLIGHT, len(self._pending)))]
            endings = audit_trail.endings_of(snapshot, operation.action.outcome_rule, asked)
            progress.obstacle = next(filter(None, (obstacle(snapshot, saga) for saga in self._sagas if saga)), None)
        still = [item for item in asked if endings.get(item) == Ending.PENDING]
        self._count([ending for item in asked if (ending := endings.get(item, Ending.DONE)) != Ending.PENDING])
        if len(still) < len(asked):
            self._pending.extendleft(reversed(still))
        else:  # These may be stuck, and must not hide the ones behind them.
            self._pending.extend(still)
        self._polled_at = time.monotonic()
        self._report()

    def _count(self, endings: list[str]) -> None:
        progress, done = self._progress, endings.count(Ending.DONE)
        progress.done += done
        progress.failed += len(endings) - done
        progress.pending -= len(endings)
        if endings:
            self._news_at = time.monotonic()
        failures = [ending in (Ending.FAILED, Ending.STALLED) for ending in endings]
        self._failed_again += sum(failures)
        self._recent.extend(failures)

    def _report(self) -> None:
        if self._on_progress:
            self._on_progress(replace(self._progress))


def _too_long(silence: float, held_up: str | None, pace: Pace) -> str | None:
    if held_up and silence >= min(pace.patience, pace.timeout):
        return held_up
    return f"No outcome came for {span(to_micros(silence))}." if silence >= pace.timeout else None


def await_outcome(session: OperatorSession, result: ActionResult, pace: Pace, stop: Event) -> Outcome | None:
    """It is still pending if waiting had to end. None if the action has no outcome to wait for."""
    began = time.monotonic()
    while result.operation_id and (outcome := next(outcomes(session, result.operation_id, 0, 1), None)):
        if outcome.outcome != Ending.PENDING:
            return outcome
        with session.reading() as snapshot:
            held_up = obstacle(snapshot, outcome.saga)
        if why := STOPPED if stop.wait(_POLL_SECONDS) else _too_long(time.monotonic() - began, held_up, pace):
            return replace(outcome, detail=why)
    return None
