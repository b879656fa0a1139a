"""Measures the console on a ledger, which it opens read-only: python -m tests.benchmarks.console URL"""

import asyncio
import json
import os
import pty
import re
import select
import statistics
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

SIZE = (200, 60)
LAUNCHES, KEYS, PAGES = 5, 200, 500
KEY_REPEAT = 1 / 30
DOWN, PAGE_DOWN = b"j", b"\x1b[6~"
OVERVIEW, LIST, POINTER = "eeds attention", "CONDITION|No saga has started", "▌"


class Terminal:
    """`sagaops tui` as a process of its own, on a pseudo-terminal."""

    def __init__(self, process, descriptor):
        self._process, self._descriptor = process, descriptor

    def wait_for(self, pattern):
        seen = b""
        while not (found := re.search(pattern.encode(), seen)):
            assert select.select([self._descriptor], [], [], 60)[0], f"the console never showed {pattern!r}"
            seen = seen[-100:] + os.read(self._descriptor, 1 << 16)
        return found[0].decode()

    def rest(self, seconds):
        end = time.perf_counter() + seconds
        while select.select([self._descriptor], [], [], max(0, end - time.perf_counter()))[0]:
            os.read(self._descriptor, 1 << 16)

    def send(self, key):
        os.write(self._descriptor, key)

    def answer_ms(self, key):
        """Until the cursor is drawn again. Keys come as fast as a held key repeats."""
        self.rest(KEY_REPEAT)
        began = time.perf_counter()
        self.send(key)
        self.wait_for(POINTER)
        return since(began)

    @property
    def memory_mib(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self._process.pid)])) / 1024


@contextmanager
def launched(url):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, SIZE[::-1])
    command = [sys.executable, "-m", "sagaops", "tui", "--db", url, "--read-only"]
    environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    environment |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def since(began):
    return 1000 * (time.perf_counter() - began)


def launch_ms(url, key, pattern):
    """From the start of the process. The key is pressed as soon as there is a screen."""
    began = time.perf_counter()
    with launched(url) as terminal:
        if key:
            terminal.wait_for("Instances")
            terminal.send(key)
        terminal.wait_for(pattern)
        return since(began)


def scrolling(url):
    """Nothing, for a ledger with too few instances to scroll through."""
    from sagaops_engine.operating.operator import Operator

    with Operator(url, read_only=True) as operator:
        if not operator.instances().capped_count(PAGES * SIZE[1]).capped:
            return {}
    with launched(url) as terminal:
        terminal.wait_for(OVERVIEW)
        terminal.send(b"2")
        terminal.wait_for(LIST)
        terminal.rest(1)
        keys = [terminal.answer_ms(DOWN) for _ in range(KEYS)]
        pages = [terminal.answer_ms(PAGE_DOWN) for _ in range(PAGES // 2)]
        halfway = terminal.memory_mib
        pages += [terminal.answer_ms(PAGE_DOWN) for _ in range(PAGES // 2)]
        memory = {"memory_halfway_mib": halfway, "memory_at_end_mib": terminal.memory_mib}
    return spread("key", keys) | spread("page", pages) | memory


def spread(name, times):
    return {f"{name}_median_ms": statistics.median(times), f"{name}_p99_ms": statistics.quantiles(times, n=100)[98]}


async def filling(url):
    """From a view's key until all of it is drawn, its counts and its detail pane too."""
    from sagaops.tui.views.catalog import VIEWS
    from sagaops_engine.operating.operator import Operator
    from tests.tui.driving import opened

    times = {}
    with Operator(url, read_only=True, mask=True) as operator:
        async with opened(operator, SIZE) as console:
            for number, name in reversed(list(enumerate(VIEWS, 1))):
                began = time.perf_counter()
                await console.press(str(number))
                times[f"fill_{name}_ms"] = since(began)
                assert "Cannot read" not in console.screen, console.screen
    return times


def measure(url: str) -> dict[str, float]:
    starts = {"first_overview_ms": (None, OVERVIEW), "first_rows_ms": (b"2", LIST)}
    launches = {name: min(launch_ms(url, *how) for _ in range(LAUNCHES)) for name, how in starts.items()}
    return {name: round(value, 1) for name, value in (launches | scrolling(url) | asyncio.run(filling(url))).items()}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]), indent=2))
