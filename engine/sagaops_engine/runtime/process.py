"""What a worker does to its process while it has the main thread. On other threads the process is the host's."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def taking_charge(stop: Callable[[], None]) -> Iterator[None]:
    """The first SIGTERM or SIGINT calls `stop`, and the second leaves at once."""
    received: list[int] = []
    owner, earlier = os.getpid(), {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def handle(number: int, _: object) -> None:
        if os.getpid() != owner:  # A step's child process has inherited this handler.
            signal.signal(number, earlier[signal.Signals(number)])
            signal.raise_signal(number)
            return
        if received:
            os._exit(128 + number)
        received.append(number)
        stop()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in earlier.items():
                signal.signal(number, handle)
                stack.callback(signal.signal, number, handler)
            if not gc.get_freeze_count():
                # Batches live just long enough to set off full collections, which would walk every imported module.
                gc.freeze()
                stack.callback(gc.unfreeze)
        yield
