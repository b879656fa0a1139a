"""A fake payment gateway that records the calls of any process, in order.

Calls travel through a named pipe, so that neither a kill nor a limit on the size of files can lose one.
"""

import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    order: str
    key: str


class Line:
    """A process's way to the gateway."""

    def __init__(self, path):
        self._pipe = os.open(path, os.O_WRONLY)

    def call(self, name, order="-", key="-"):
        os.write(self._pipe, f"{name} {order} {key}\n".encode())


class Gateway:
    def __init__(self, folder):
        self.path, self.calls = Path(folder, "gateway"), []
        self._by_name = defaultdict(list)
        self._caught_up = threading.Semaphore(0)
        os.mkfifo(self.path)
        self._pipe = os.open(self.path, os.O_RDWR)
        self._recorder = threading.Thread(target=self._record, daemon=True)
        self._recorder.start()

    def close(self):
        os.write(self._pipe, b"close\n")
        self._recorder.join()

    def _record(self):
        with os.fdopen(self._pipe) as lines:
            for line in iter(lines.readline, "close\n"):
                if line == "catch up\n":
                    self._caught_up.release()
                else:
                    self.calls.append(call := Call(*line.split()))
                    self._by_name[call.name].append(call)

    def called(self, name):
        """All such calls that were made before now."""
        os.write(self._pipe, b"catch up\n")
        self._caught_up.acquire()
        return list(self._by_name[name])

    def effects(self, *names):
        """What happened to each order. As at a real gateway, a call with a key that was used before does nothing."""
        self.called(None)
        effects = defaultdict(list)
        for call in dict.fromkeys(self.calls):
            if call.name in names:
                effects[call.order].append(call.name)
        return dict(effects)
