"""Lets a statement run on an event loop's own thread, which spares a hand-over to another thread and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_may_connect = ContextVar("sagaops_may_connect", default=True)


class WouldBlock(Exception):
    """The work needs a thread. Nothing has been written."""


@contextmanager
def without_connecting() -> Iterator[None]:
    """Inside it, a pool that has no idle connection raises WouldBlock."""
    token = _may_connect.set(False)
    try:
        yield
    finally:
        _may_connect.reset(token)


def before_connecting(*_: object) -> None:
    if not _may_connect.get():
        raise WouldBlock


def guarded(connect: Callable[[], Any]) -> Callable[[], Any]:
    """For an Engine's `creator`, which SQLAlchemy calls with no `do_connect` event."""

    def creator() -> Any:
        before_connecting()
        return connect()

    return creator
