"""The `sagaops` command. Each command's module is imported when it is used, and none imports SQLAlchemy at its top."""

import os
import sys
import threading
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit code."""
    from sagaops.cli.application import run

    code = run(arguments)
    if arguments is None and _would_wait_for_hung_code():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    return code


def _would_wait_for_hung_code() -> bool:
    """At its exit Python waits for the threads of every pool, such as one in which an abandoned step hangs."""
    if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        return False
    from sagaops_engine.runtime.timekeeper import count_abandoned

    return count_abandoned() > 0
