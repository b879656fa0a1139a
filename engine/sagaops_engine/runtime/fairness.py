"""Decides which queues a claim serves first, so that no backlog holds up other work and none is starved."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sagaops_engine.store.claims import Found, Quota
from sagaops_engine.store.queues import Queue
from sagaops_engine.values.times import Micros

_TURNS_BETWEEN_STARTS = 2.5
"""While a saga's started instances have a backlog too, its starts get one turn in four. The half breaks ties."""


class Room(NamedTuple):
    """How many instances a worker can take for its steps' slots, and for those of its `local` commands."""

    steps: int
    local: int


class FairShare:
    """Queues that are keeping up go first, and share the claim. Those with a backlog take turns at all that is left.

    So a cancel, or the next step of a started instance, is in the next claim however many starts are waiting.
    """

    def __init__(self, starts: Collection[tuple[str, str]]) -> None:
        """`starts` has the saga and the name of each event that opens an instance."""
        self._starts = starts
        self._claims = 0
        self._last_claim: dict[str, int] = {}
        """For each saga, the last claim in which it had a turn."""
        self._turns: Counter[str] = Counter()
        self._backlogs: dict[Queue, float] = {}
        """For each queue that had more rows than it was let give, which of its saga's turns it waits for."""

    def plan(self, due: Mapping[Queue, Micros], limit: int) -> list[Quota]:
        """`due` has the queues with a due row, and since when."""
        self._backlogs = backlogs = {queue: turn for queue, turn in self._backlogs.items() if queue in due}
        keeping_up = sorted(due.keys() - backlogs, key=lambda queue: (self._is_start(queue), due[queue], queue))
        behind = sorted(backlogs, key=lambda queue: (self._last_claim[queue.saga], backlogs[queue], queue))
        share = -(-limit // (len(due) or 1))
        return [*(Quota(queue, share) for queue in keeping_up), *(Quota(queue, limit) for queue in behind)]

    def note(self, plan: Sequence[Quota], found: Sequence[Found], limit: int) -> bool:
        """Learns from what the claim found, and says whether more may be due."""
        counts = Counter([(row[0], row[1]) for row in found])
        self._claims += 1
        room, may_be_more = limit, False
        for queue, quota in plan:
            if counts[queue] < min(quota, room):
                self._backlogs.pop(queue, None)
            elif room:  # Otherwise the claim was full before it came to this queue, which keeps its place.
                self._send_to_back(queue)
                may_be_more = True
            room -= counts[queue]
        return may_be_more

    def _send_to_back(self, queue: Queue) -> None:
        self._last_claim[queue.saga] = self._claims
        self._turns[queue.saga] += 1
        self._backlogs[queue] = self._turns[queue.saga] + (_TURNS_BETWEEN_STARTS if self._is_start(queue) else 0)

    def _is_start(self, queue: Queue) -> bool:
        return (queue.saga, queue.name) in self._starts
