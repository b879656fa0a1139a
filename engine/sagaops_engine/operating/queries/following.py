"""Follows the ledger. On PostgreSQL a row can commit after one with a higher id, and some ids never commit at all."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from sagaops_engine.operating.queries.records import LedgerRow
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.store.operating import reading, tailing
from sagaops_engine.store.operating.screening import Screened
from sagaops_engine.store.operating.snapshot import Snapshot

_AT_ONCE = 1000
_WATCHED = 5000
"""Open rows that did not match are looked at again, since they may yet fail or stall. These many are kept."""
_LOOK_BACK, _LOOK_BACK_PAST_WRITERS = 1000, 200_000


class Follower:
    """Each row comes once. Every id up to the floor has been seen, or belongs to a transaction that left no row."""

    def __init__(
        self,
        session: OperatorSession,
        search: Callable[[Snapshot], Screened[reading.StoredRow]],
        read: Callable[[Snapshot, Sequence[int]], list[LedgerRow]],
        backlog: int,
    ) -> None:
        self._session, self._read = session, read
        self._watched: list[int] = []
        with session.reading() as snapshot:
            newest, writers = tailing.newest_id(snapshot), tailing.writers(snapshot)
            self._floor = newest - (_LOOK_BACK_PAST_WRITERS if writers else _LOOK_BACK)
            self._seen = set(tailing.ids_after(snapshot, self._floor))
            self._marks = [(newest, writers)]
            self._unread = deque(reversed(search(snapshot).ids(backlog)) if backlog > 0 else ())

    def poll(self) -> list[LedgerRow]:
        """The next rows, oldest first, or none. After an error it can be called again, and loses nothing."""
        with self._session.reading() as snapshot:
            self._notice(snapshot)
            fresh = list(islice(self._unread, _AT_ONCE))
            candidates = [*self._watched, *fresh]
            found = self._read(snapshot, candidates) if candidates else []
            passed = list(set(candidates) - {row.id for row in found})
            watched = sorted(tailing.still_open(snapshot, passed))[-_WATCHED:] if passed else []
        self._watched = watched
        for _ in fresh:
            self._unread.popleft()
        return found[::-1]

    @property
    def is_behind(self) -> bool:
        """Whether another poll would have more rows to look at straight away."""
        return bool(self._unread)

    def _notice(self, snapshot: Snapshot) -> None:
        ids, writers = tailing.ids_after(snapshot, self._floor), tailing.writers(snapshot)
        self._unread.extend(each for each in ids if each not in self._seen)
        # These marks' writers had all ended before this snapshot began, so it holds whatever they committed.
        self._floor = max([self._floor, *(newest for newest, open_then in self._marks if not open_then)])
        self._seen = {each for each in ids if each > self._floor}
        self._marks = [(newest, open_then & writers) for newest, open_then in self._marks if newest > self._floor]
        if self._seen and (not self._marks or ids[-1] > self._marks[-1][0]):
            self._marks.append((ids[-1], writers))
