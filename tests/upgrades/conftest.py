import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import require

RELEASE_0001 = "d235e50"
APPLICATION = Path(__file__).with_name("application.py")


@pytest.fixture(scope="session")
def run_0001(tmp_path_factory):
    """Starts application.py in a process that imports the release which wrote format 0001."""
    command = ["git", "archive", RELEASE_0001, "sagaops", "engine"]
    archive = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[2])
    require(archive.returncode == 0, f"The commit {RELEASE_0001}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "engine")])}

    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, APPLICATION, *arguments], env=environment, text=True, **pipes)

    return start
