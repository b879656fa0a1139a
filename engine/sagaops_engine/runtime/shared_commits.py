"""Lets publishers that arrive together share a commit. Each still fails only for its own fault."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from sagaops_engine.decisions.publications import Publication
from sagaops_engine.errors import LedgerDeadlockError, LedgerLockedError, LedgerUnavailableError
from sagaops_engine.store.nonblocking import WouldBlock
from sagaops_engine.store.publishing import Delivered, is_one_statement

Store: TypeAlias = Callable[[list[Publication], bool], list[Delivered]]
"""Writes events in one transaction. The flag says that others wait for it, so it must not wait for a locked row."""
StoreOnLoop: TypeAlias = Callable[[list[Publication]], Awaitable[list[Delivered]]]
"""The same for events that others wait for, with no thread. It raises WouldBlock if it needs one."""


class _Request(Struct, eq=False):
    events: list[Publication]
    is_tried: bool = False
    outcomes: list[Delivered] | None = None
    error: Exception | None = None
    """With neither this nor outcomes, a request that was tried must be tried again by itself."""


class _LoopQueue:
    def __init__(self) -> None:
        self.waiting: list[tuple[_Request, asyncio.Future[None]]] = []
        self.flusher: asyncio.Task[None] | None = None


class SharedCommits:
    def __init__(self, store: Store, store_on_loop: StoreOnLoop) -> None:
        self._store, self._store_on_loop = store, store_on_loop
        self._writing, self._queueing = threading.Lock(), threading.Lock()
        self._waiting: list[_Request] = []
        self._on_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopQueue] = weakref.WeakKeyDictionary()

    def write(self, events: list[Publication]) -> list[Delivered]:
        request = _Request(events)
        if is_one_statement(events):
            self._share([request])
        return self._finish(request)

    async def write_async(self, events: list[Publication]) -> list[Delivered]:
        loop, request = asyncio.get_running_loop(), _Request(events)
        if is_one_statement(events):
            queue = self._on_loops.get(loop) or self._on_loops.setdefault(loop, _LoopQueue())
            tried = loop.create_future()
            queue.waiting.append((request, tried))
            if queue.flusher is None or queue.flusher.done():
                queue.flusher = loop.create_task(self._flush(queue))
            await tried
        return request.outcomes or await asyncio.to_thread(self._finish, request)

    def _finish(self, request: _Request) -> list[Delivered]:
        if request.error is not None:
            raise request.error
        return request.outcomes or self._store(request.events, False)

    async def _flush(self, queue: _LoopQueue) -> None:
        try:
            while queue.waiting:
                batch, queue.waiting = queue.waiting, []
                try:
                    await self._share_on_loop([request for request, _ in batch])
                finally:
                    for _, tried in batch:
                        if not tried.done():
                            tried.set_result(None)
                await asyncio.sleep(0)  # The callers that were just answered can join the next commit.
        finally:
            queue.flusher = None  # The task refers to its loop, which would keep both alive.

    async def _share_on_loop(self, batch: list[_Request]) -> None:
        try:
            _hand_out(batch, await self._store_on_loop(_events_of(batch)))
        except WouldBlock:
            await asyncio.to_thread(self._share, batch)
        except Exception as error:
            _hand_out_error(batch, error)

    def _share(self, requests: list[_Request]) -> None:
        """Whoever gets the lock writes for everyone who is waiting."""
        with self._queueing:
            self._waiting += requests
        with self._writing:
            if not requests[0].is_tried:
                with self._queueing:
                    batch, self._waiting = self._waiting, []
                self._try_together(batch)

    def _try_together(self, batch: Sequence[_Request]) -> None:
        for request in batch:
            request.is_tried = True
        try:
            _hand_out(batch, self._store(_events_of(batch), True))
        except Exception as error:
            _hand_out_error(batch, error)


def _events_of(batch: Sequence[_Request]) -> list[Publication]:
    return [event for request in batch for event in request.events]


def _hand_out(batch: Sequence[_Request], delivered: list[Delivered]) -> None:
    outcomes = iter(delivered)
    for request in batch:
        request.outcomes = [next(outcomes) for _ in request.events]


def _hand_out_error(batch: Sequence[_Request], error: Exception) -> None:
    """An error that one request may have caused for the others goes to none, so that each tries again alone."""
    is_lock = isinstance(error, LedgerLockedError | LedgerDeadlockError)
    if not is_lock and (isinstance(error, LedgerUnavailableError) or len(batch) == 1):
        for request in batch:
            request.error = error
