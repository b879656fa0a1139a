"""Shares a claim among sagas, so that one saga's backlog cannot starve another."""

from collections.abc import Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import TypeAlias

from sagaops_engine.store.claims import DueRow

Wanted: TypeAlias = tuple[str, str, int | None]
"""Saga, correlation id, and the instance's id if it has one."""


class FairShare:
    """Picks the instances for a claim from each saga in turn, and starts with another saga each time."""

    def __init__(self) -> None:
        self._busy_sagas, self._turn = 1, 0

    def share_of(self, limit: int) -> int:
        """How many rows of each saga to ask for, going by the number that had work last time."""
        return -(-limit // self._busy_sagas)

    def pick(self, due: Sequence[DueRow], limit: int) -> tuple[list[Wanted], bool]:
        """Takes the oldest instance of each saga in turn. Also says whether more may be due."""
        queues: dict[str, list[Wanted]] = {}
        for _, _, saga, correlation_id, instance_id in sorted(due, key=itemgetter(0, 1)):
            queues.setdefault(saga, []).append((saga, correlation_id, instance_id))
        any_cut_short = self.share_of(limit) in map(len, queues.values())
        self._busy_sagas, self._turn = len(queues) or 1, self._turn + 1
        in_order, lead = sorted(queues.values()), self._turn % self._busy_sagas
        rounds = zip_longest(*in_order[lead:], *in_order[:lead])
        wanted = list(dict.fromkeys(each for one_round in rounds for each in one_round if each))
        return wanted[:limit], any_cut_short or len(wanted) > limit
