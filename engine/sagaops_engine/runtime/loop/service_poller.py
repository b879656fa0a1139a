"""When a worker looks at its services, and how much of its room their work gets. Times are `time.monotonic` seconds."""

import math
import time

from sagaops_engine.definitions.commands import Effect
from sagaops_engine.runtime.admission import Admission, Admitter
from sagaops_engine.runtime.session import WorkerSession

_POLL_SECONDS = 0.25
"""How soon it notices what other processes have changed."""
_LOCKED_SECONDS = 0.005


class ServicePoller:
    def __init__(self, session: WorkerSession) -> None:
        self._session, self._admitter = session, Admitter(session)
        commands = session.catalog.commands.values()
        self.has_local_commands = any(each.service and each.effect is Effect.LOCAL for each in commands)
        self._next_poll = 0.0
        self._lacked_room = self._gets_odd_place = False
        self._served_at: dict[str, float] = {}

    def next_poll(self, room: int) -> float:
        session = self._session
        if not self._admitter.has_services or session.is_ending:
            return math.inf
        return 0 if session.has_service_news or (self._lacked_room and room) else self._next_poll

    def poll(self, room: int, *, has_other_work: bool) -> Admission:
        """Serves at most one service, so that its jobs can begin at once. They take turns."""
        self._session.has_service_news = self._lacked_room = False
        room, started = self._share_of(room, has_other_work), time.monotonic()
        self._next_poll = started + _POLL_SECONDS
        for times in sorted(self._admitter.look(), key=lambda each: self._served_at.get(each.service.name, 0)):
            if times.review_in <= 0 or (times.admit_in <= 0 and room):
                admission = self._admitter.admit(times.service, room)
                if admission.has_changed:
                    self._served_at[times.service.name] = self._next_poll = started
                    return admission
                seconds = _LOCKED_SECONDS
            elif times.admit_in <= 0:
                self._lacked_room, seconds = True, times.review_in
            else:
                seconds = min(times.review_in, times.admit_in)
            self._next_poll = min(self._next_poll, time.monotonic() + seconds)
        return Admission([], False)

    def is_work_left(self) -> bool:
        """For a drain, which waits for a service's limits, but not for its return or for a RetryAfter."""
        return any(each.is_flowing or min(each.review_in, each.admit_in) <= 0 for each in self._admitter.look())

    def _share_of(self, room: int, has_other_work: bool) -> int:
        """Other work keeps half of the room, and an odd place goes to each side in turn."""
        if has_other_work and room:
            self._gets_odd_place = not self._gets_odd_place
            room = (room + self._gets_odd_place) // 2
        return min(room, self._session.registration.concurrency)
