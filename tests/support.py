"""Small tools that tests of every part share."""

import os
import threading
import time
from contextlib import contextmanager

import pytest


def require(is_present, what):
    """Skips the test where a program is missing, unless SAGAOPS_TEST_REQUIRE_ALL forbids that."""
    if not is_present:
        report = pytest.fail if os.environ.get("SAGAOPS_TEST_REQUIRE_ALL") else pytest.skip
        report(f"{what} is not installed")


class FakeClock:
    def __init__(self, start=1_800_000_000.0):
        self.now = start

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


@contextmanager
def running(worker):
    """Runs a worker on a thread, and raises whatever ended it."""
    errors = []

    def run():
        try:
            worker.run()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield worker
    finally:
        worker.stop()
        thread.join(60)
    assert not thread.is_alive(), "the worker did not stop"
    if errors:
        raise errors[0]
