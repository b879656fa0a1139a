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
_REST_FACTOR, _LONGEST_REST = 5, 30.0


class BackgroundRequest(NamedTuple):
    work: Callable[[], Any]
    then: Callable[[Any], object]
    failed: Callable[[Exception], object] | None


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, SagaopsError) else f"Unexpected {type(error).__name__}: {error}"


class BackgroundRunner:
    """Runs requests on threads, and delivers only the latest one's result."""

    class TroubleChanged(Message):
        pass

    def __init__(self, owner: Widget) -> None:
        self.owner = owner
        self.trouble: str | None = None
        """Why the last question failed, unless it had a handler of its own."""
        self.answered_at: float | None = None
        self._latest: BackgroundRequest | None = None
        self._held: BackgroundRequest | None = None
        self._threads = 0
        self._rests_until = self._asked_at = 0.0
        _RUNNERS.add(self)

    @property
    def busy(self) -> bool:
        return self._latest is not None

    @property
    def waited(self) -> float:
        """The seconds for which the latest question has gone unanswered."""
        return time.monotonic() - self._asked_at if self.busy else 0.0

    @property
    def rested(self) -> bool:
        """Whether to refresh. A costly question is asked less often, to spare the database."""
        return not self.busy and time.monotonic() >= self._rests_until

    def ask(
        self,
        work: Callable[[], Answer],
        then: Callable[[Answer], object],
        failed: Callable[[Exception], object] | None = None,
        *,
        delay: float = 0,
    ) -> None:
        """Runs `work` on a thread and `then` on the UI's. A question that is replaced within `delay` never starts."""
        self._asked_at = time.monotonic()
        self._latest = question = BackgroundRequest(work, then, failed)
        if delay:
            asyncio.get_running_loop().call_later(delay, self._start, question)
        else:
            self._start(question)

    def drop(self) -> None:
        self._latest, self._rests_until = None, 0.0
        self._report(None)

    def _start(self, question: BackgroundRequest) -> None:
        if question is not self._latest:
            return
        if self._threads == _MOST_THREADS:
            self._held = question
            return
        self._threads += 1
        threading.Thread(target=self._work, args=(question,), name="sagaops-console", daemon=True).start()

    def _work(self, question: BackgroundRequest) -> None:
        began, answer, error = time.monotonic(), None, None
        try:
            answer = question.work()
        except Exception as raised:
            error = raised
        self.tell(partial(self._finish, question, began, answer, error))

    def tell(self, callback: Callable[[], object]) -> None:
        """Calls back on the UI thread, from any other, unless the console has closed."""
        with suppress(RuntimeError):
            self.owner.call_later(callback)

    def _finish(self, question: BackgroundRequest, began: float, answer: object, error: Exception | None) -> None:
        self._threads -= 1
        if held := self._held:
            self._held = None
            self._start(held)
        if question is not self._latest:
            return
        self._latest, now = None, time.monotonic()
        if error is None:
            self.answered_at, self._rests_until = now, now + min(_REST_FACTOR * (now - began), _LONGEST_REST)
            self._report(None)
            question.then(answer)
        elif question.failed:
            question.failed(error)
        else:
            self._report(explained(error))

    def _report(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self.owner.post_message(self.TroubleChanged())


_RUNNERS: WeakSet[BackgroundRunner] = WeakSet()


def runners_within(region: Widget) -> list[BackgroundRunner]:
    return [runner for runner in _RUNNERS if region in runner.owner.ancestors_with_self]
