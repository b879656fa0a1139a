"""The `sagaops` command. Each command's module is imported when it is used, and none imports SQLAlchemy at its top."""

import os
import sys
import threading
from collections.abc import Sequence

_EXIT_SECONDS = 2


def main(arguments: Sequence[str] | None = None, *, is_whole_process: bool = False, host_app: str | None = None) -> int:
    """Runs one command line, and returns its exit code.

    `host_app`, as module:attribute, is the app of a program such as `manage.py` that offers this command line.
    """
    from sagaops.cli.application import run

    code = run(arguments, host_app)
    if arguments is None or is_whole_process:
        _leave_abandoned_code(code)
    return code


def _leave_abandoned_code(code: int) -> None:
    """At its exit Python waits for the threads of every pool, even one in which an abandoned step hangs."""
    # If it was never imported, no step has run.
    timekeeper = sys.modules.get("sagaops_engine.runtime.calling.timekeeper")
    if timekeeper and timekeeper.count_abandoned():
        sys.stdout.flush()
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [code])
        timer.daemon = True
        timer.start()
