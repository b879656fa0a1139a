import os
import signal
import subprocess
from contextlib import suppress

import pytest


@pytest.fixture
def start(tmp_path):
    """Starts a process in a group of its own, which is killed after the test. Its output is in `process.log`."""
    started = []

    def start(*command, environment=(), **options):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as output:
            options |= {"stdout": output, "stderr": output, "env": os.environ | dict(environment)}
            process = subprocess.Popen(list(map(str, command)), cwd=tmp_path, process_group=0, **options)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(process.log.read_text())
