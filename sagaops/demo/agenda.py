"""Events that a demo's outside world will send."""

import heapq
import itertools
from typing import Any


class Agenda:
    def __init__(self) -> None:
        self.now = 0.0
        self.minute = 60.0
        """How many seconds a minute of waiting takes."""
        self._events: list[tuple[float, int, str, dict[str, Any]]] = []
        self._turn = itertools.count()

    def send(self, minutes: float, event: str, **payload: Any) -> None:
        heapq.heappush(self._events, (self.now + minutes * self.minute, next(self._turn), event, payload))

    def take_due(self) -> list[tuple[str, dict[str, Any]]]:
        due = []
        while self._events and self._events[0][0] <= self.now:
            due.append(heapq.heappop(self._events)[2:])
        return due
