"""Rollbacks, grouped by what began them, and whether there are suddenly far more than usual."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import sqrt
from typing import Final

from msgspec import Struct

from sagaops_engine.decisions.occurrences import COMPLETION, ROLLBACK, RollbackCause
from sagaops_engine.decisions.rows import is_command_name
from sagaops_engine.decisions.timers import TIMEOUT
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING
from sagaops_engine.operating.status.periods import Period
from sagaops_engine.store.operating import counting
from sagaops_engine.store.operating.history import totals_of
from sagaops_engine.store.operating.snapshot import Snapshot

WAVE_MINUTES: Final = 15
_SENTENCES = {
    "timeout": "timed out in {state}",
    "fail": "fail() on {name}",
    "error": "gave up on {name}",
    "refusal": "{name} was refused",
    "child": "a child rolled back",
    "parent": "its parent rolled back",
    "operator": "{name} by an operator",
}
_MENTIONS = {
    "timeout": TIMEOUT,
    "fail": "{detail}",
    "error": "{detail}",
    "child": "its child",
    "parent": "its parent",
}
_NO_SURPRISE = ("operator", "parent")
"""Somebody has asked for these, or the parent's own rollback is counted."""


class RollbackReason(Struct, frozen=True, kw_only=True):
    """The rollbacks of one saga that began in the same way."""

    saga: str
    trigger: str
    """One of timeout, fail, error, refusal, child, parent and operator."""
    reason: str
    command: str
    """The command that was refused or given up on, if that began them."""
    count: int
    mention: str
    """Words that the `reason` of each of these instances has, for a filter. Empty if they need share none."""
    trend: list[int]
    """The count in each of some equal parts of the period, oldest first."""


class RollbackWave(Struct, frozen=True, kw_only=True):
    """Far more of a saga's instances have rolled back in the last minutes than usually do."""

    saga: str
    count: int
    ended: int
    """These, and those that completed meanwhile."""
    reason: str
    """The most common one."""


def rollback_reasons(snapshot: Snapshot, sagas: Sequence[str], period: Period) -> list[RollbackReason]:
    """The most common first."""
    counts: dict[tuple[str, str, str, str, str], Counter[int]] = {}
    for each in totals_of(snapshot, ROLLBACK, sagas, period.since, period.until, over_time=True):
        cause = RollbackCause(*each.parts)
        cause = cause._replace(detail=snapshot.masker.free_text(cause.detail))
        mention = _MENTIONS.get(cause.trigger, "").format(detail=cause.detail.removesuffix("…").strip())
        command = cause.name if is_command_name(cause.name) else ""
        key = (each.saga, cause.trigger, _in_words(snapshot, each.saga, cause), mention, command)
        counts.setdefault(key, Counter())[each.at] += each.times
    found = [
        RollbackReason(
            saga=saga,
            trigger=trigger,
            reason=reason,
            command=command,
            count=times.total(),
            mention=mention,
            trend=period.trend(times),
        )
        for (saga, trigger, reason, mention, command), times in counts.items()
    ]
    return sorted(found, key=lambda each: (-each.count, each.saga, each.reason))


def _in_words(snapshot: Snapshot, saga: str, cause: RollbackCause) -> str:
    sentence = _SENTENCES[cause.trigger].format(state=snapshot.current_name(saga, cause.state), name=cause.name)
    return f"{sentence}: {cause.detail}" if cause.detail else sentence


def waves(snapshot: Snapshot, sagas: Sequence[str]) -> list[RollbackWave]:
    period = Period.last(snapshot, WAVE_MINUTES)
    by_saga: dict[str, list[RollbackReason]] = {}
    for each in rollback_reasons(snapshot, sagas, period):
        if each.trigger not in _NO_SURPRISE:
            by_saga.setdefault(each.saga, []).append(each)
    if not by_saga:
        return []
    completed = {
        each.saga: each.times for each in totals_of(snapshot, COMPLETION, [*by_saga], period.since, period.until)
    }
    moves, finished = counting.moves(snapshot, [*by_saga]), counting.finished(snapshot, [*by_saga])
    found = []
    for saga, reasons in by_saga.items():
        recent = _Endings(sum(each.count for each in reasons), completed.get(saga, 0))
        ever = _all_endings(moves[saga], {state: count for name, state, count in finished if name == saga})
        if _is_sudden(recent, _Endings(ever.rolled_back - recent.rolled_back, ever.completed - recent.completed)):
            found.append(
                RollbackWave(saga=saga, count=recent.rolled_back, ended=recent.total, reason=reasons[0].reason)
            )
    return found


class _Endings(Struct, frozen=True):
    rolled_back: int
    completed: int

    @property
    def total(self) -> int:
        return self.rolled_back + self.completed


def _all_endings(moves: Mapping[counting.MoveKey, int], finished: Mapping[str, int]) -> _Endings:
    rolled_back = sum(times for (_, target, _), times in moves.items() if target == COMPENSATING)
    return _Endings(rolled_back, sum(n for state, n in finished.items() if state not in (COMPENSATED, CANCELLED)))


def _is_sudden(recent: _Endings, earlier: _Endings) -> bool:
    """Whether the share that rolls back is 20 points above the usual one, and by more than chance explains.

    Some sagas roll back all day, as abandoned carts do, so a count alone says nothing.
    """
    # As if 4 of 20 had rolled back before the ledger began, which gives a new saga a usual share too.
    usual = (max(earlier.rolled_back, 0) + 4) / (max(earlier.rolled_back, 0) + max(earlier.completed, 0) + 20)
    standard_error = sqrt(usual * (1 - usual) / recent.total)
    return recent.rolled_back / recent.total - usual >= max(0.2, 4 * standard_error)
