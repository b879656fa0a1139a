"""Runs application.py on a released version, which is taken from the repository's history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import require

RELEASE_0001 = "d235e50"
APPLICATION = Path(__file__).with_name("application.py")


def install_release(commit, folder):
    """Returns a function that starts application.py, in a process that imports that release."""
    command = ["git", "archive", commit, "sagaops", "engine"]
    archive = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[2])
    require(archive.returncode == 0, f"The commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "engine")])}

    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, APPLICATION, *arguments], env=environment, text=True, **pipes)

    return start
