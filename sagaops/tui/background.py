"""Runs work off the UI thread.

Textual's own thread workers run in an executor that is joined at exit, so a slow query would hold up quitting. These
are daemon threads.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from textual.message import Message
from textual.widget import Widget

from sagaops_engine.errors import SagaopsError

Answer = TypeVar("Answer")

_MOST_THREADS = 3
_PAUSE_FACTOR, _LONGEST_PAUSE = 5, 30.0


class BackgroundRequest(NamedTuple):
    work: Callable[[], Any]
    then: Callable[[Any], object]
    failed: Callable[[Exception], object] | None


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, SagaopsError) else f"Unexpected {type(error).__name__}: {error}"


class BackgroundRunner:
    """Runs requests on threads, and delivers only the latest one's result."""

    class ErrorChanged(Message):
        pass

    def __init__(self, owner: Widget) -> None:
        self.owner = owner
        self.error: str | None = None
        """Why the last request failed, unless it had a handler of its own."""
        self.answered_at: float | None = None
        self._latest: BackgroundRequest | None = None
        self._held: BackgroundRequest | None = None
        self._threads = 0
        self._due_at = self._asked_at = 0.0
        _RUNNERS.add(self)

    @property
    def busy(self) -> bool:
        return self._latest is not None

    @property
    def waited(self) -> float:
        """The seconds for which the latest request has gone unanswered."""
        return time.monotonic() - self._asked_at if self.busy else 0.0

    @property
    def is_due(self) -> bool:
        """Whether to refresh. A costly request is asked less often, to spare the database."""
        return not self.busy and time.monotonic() >= self._due_at

    def ask(
        self,
        work: Callable[[], Answer],
        then: Callable[[Answer], object],
        failed: Callable[[Exception], object] | None = None,
        *,
        delay: float = 0,
    ) -> None:
        """Runs `work` on a thread and `then` on the UI's. A request that is replaced within `delay` never starts."""
        self._asked_at = time.monotonic()
        self._latest = request = BackgroundRequest(work, then, failed)
        if delay:
            asyncio.get_running_loop().call_later(delay, self._start, request)
        else:
            self._start(request)

    def drop(self) -> None:
        self._latest, self._due_at = None, 0.0
        self._report(None)

    def _start(self, request: BackgroundRequest) -> None:
        if request is not self._latest:
            return
        if self._threads == _MOST_THREADS:
            self._held = request
            return
        self._threads += 1
        threading.Thread(target=self._work, args=(request,), name="sagaops-console", daemon=True).start()

    def _work(self, request: BackgroundRequest) -> None:
        began, answer, error = time.monotonic(), None, None
        try:
            answer = request.work()
        except Exception as raised:
            error = raised
        self.tell(partial(self._finish, request, began, answer, error))

    def tell(self, callback: Callable[[], object]) -> None:
        """Calls back on the UI thread, from any other, unless the console has closed."""
        with suppress(RuntimeError):
            self.owner.call_later(callback)

    def _finish(self, request: BackgroundRequest, began: float, answer: object, error: Exception | None) -> None:
        self._threads -= 1
        if held := self._held:
            self._held = None
            self._start(held)
        if request is not self._latest:
            return
        self._latest, now = None, time.monotonic()
        if error is None:
            self.answered_at, self._due_at = now, now + min(_PAUSE_FACTOR * (now - began), _LONGEST_PAUSE)
            self._report(None)
            request.then(answer)
        elif request.failed:
            request.failed(error)
        else:
            self._report(explained(error))

    def _report(self, error: str | None) -> None:
        if error != self.error:
            self.error = error
            self.owner.post_message(self.ErrorChanged())


_RUNNERS: WeakSet[BackgroundRunner] = WeakSet()


def runners_within(region: Widget) -> list[BackgroundRunner]:
    return [runner for runner in _RUNNERS if region in runner.owner.ancestors_with_self]
