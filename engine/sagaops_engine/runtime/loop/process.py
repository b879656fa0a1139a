"""What a worker does to its process while it has the main thread. On other threads the process is the host's."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_YOUNG_OBJECTS = 20_000
"""More than a batch makes, so that the garbage collector seldom walks one that is about to be freed anyway."""
_earlier_handlers: dict[int, Any] = {}


def _restore_handlers() -> None:
    while _earlier_handlers:
        signal.signal(*_earlier_handlers.popitem())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_handlers)  # Or a step's child process could not be terminated.


@contextmanager
def owning_process(stop: Callable[[], None]) -> Iterator[None]:
    """The first SIGTERM or SIGINT calls `stop`, and the second leaves at once."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if received:
            os._exit(128 + number)
        received.append(number)
        stop()

    with ExitStack() as stack:
        if _has_main_thread():
            stack.callback(_restore_handlers)
            for number in (signal.SIGTERM, signal.SIGINT):
                _earlier_handlers[number] = signal.signal(number, handle)
            if not gc.get_freeze_count():
                # Batches live just long enough to set off full collections, which would walk every imported module.
                gc.freeze()
                stack.callback(gc.unfreeze)
        yield


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Spaces out garbage collections. Unlike `gc.freeze`, it suits a drain that its host calls over and over."""
    with ExitStack() as stack:
        if _has_main_thread() and 0 < gc.get_threshold()[0] < _YOUNG_OBJECTS:
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_YOUNG_OBJECTS)
        yield


def _has_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
