"""When a worker commits, claims and looks for work.

A transaction costs about as much as thirty steps. So an idle worker acts at once, and one that sees a stream of work
waits a few milliseconds to gather it. Times are `time.monotonic` seconds.
"""

import math
import random

_STREAM = 4
"""A commit or claim of this many shows a stream, and so do four times as many in a moment."""
_COMMIT_LINGER, _CLAIM_LINGER = 0.01, 0.02
"""Seconds for which a stream is left to gather."""
_AHEAD_SECONDS, _MOST_AHEAD = 0.08, 1000
"""A worker claims ahead about as many instances as it finishes in this long, up to a limit."""
_SLOW_POLL, _QUICK_POLL, _QUICK_POLL_SECONDS = 0.25, 0.005, 0.05
_HEAD_START, _GAP_BETWEEN_RIVALS, _LONGEST_DEFERENCE = 0.006, 0.001, 0.1
"""A worker that found nothing when it was last woken leaves the next event to the others for this long."""


class WorkerPacing:
    """Holds the times of a worker's next commit, claim and look. Its methods tell it what has just happened."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._ahead = 0.0
        """A count of finished jobs, in which each fades with its age."""
        self._finished_at = self._woken_at = 0.0
        self._deference = 0.0
        self.next_commit = self.next_claim = self.next_look = 0.0

    def room(self, held: int) -> int:
        """How many instances to claim: the free slots, and as many as lately finished in a moment."""
        ahead = min(_MOST_AHEAD, int(self._ahead))
        room = self._concurrency + ahead - held
        return room if room > ahead // 2 else 0

    def is_overbooked(self, held: int) -> bool:
        return held > self._concurrency + _MOST_AHEAD or held > 2 * (self._concurrency + self._ahead)

    def finished(self, count: int, now: float) -> None:
        self._ahead = self._ahead * math.exp((self._finished_at - now) / _AHEAD_SECONDS) + count
        self._finished_at = now
        self.next_commit = now + _COMMIT_LINGER if self._is_stream(count) else 0

    def claimed_too_many(self) -> None:
        self._ahead = 0

    def claimed(self, count: int, may_be_more: bool, is_busy: bool, now: float) -> None:
        self.next_look = now + _QUICK_POLL
        lingers = self._is_stream(count) if is_busy else count >= _STREAM
        self.next_claim = now + _CLAIM_LINGER if lingers and not may_be_more else 0

    def found_no_memory(self, now: float) -> None:
        """The rows stay due, so without a pause the worker would claim in a tight loop."""
        self.next_claim = now + _CLAIM_LINGER

    def _is_stream(self, count: int) -> bool:
        return count >= _STREAM or self._ahead >= 4 * _STREAM

    def competed(self, has_won: bool, rivals: int) -> None:
        """Every worker hears of each event. So that they do not all claim, those that lost hold back until they win.

        That soon leaves the quickest one claiming at once. If it is full or gone, the next steps in a moment later.
        """
        if has_won or not rivals:
            self._deference = 0
        else:  # Losing again shows that it did not wait for as long as the winner's claim takes.
            spread = random.random() * rivals * _GAP_BETWEEN_RIVALS
            self._deference = min(2 * self._deference + _HEAD_START + spread, _LONGEST_DEFERENCE)

    def woken(self, now: float, is_likely: bool) -> bool:
        """Says whether to act at once. Otherwise the next look is soon."""
        if self._deference:
            self.next_look = min(self.next_look, now + self._deference)
        elif is_likely:  # Publishers send one wake-up for a burst, so the worker polls quickly for a while after each.
            self._woken_at = now
        return not self._deference

    def looked(self, seconds_until_due: float | None, now: float) -> None:
        poll = _QUICK_POLL if now - self._woken_at < _QUICK_POLL_SECONDS else _SLOW_POLL
        self.next_look = now + (poll if seconds_until_due is None else min(poll, seconds_until_due))

    def look_soon(self, now: float) -> None:
        self.next_look = min(self.next_look, now + 4 * _QUICK_POLL)
