"""Runs command lines: in this process, as a real process, or on a real terminal."""

import fcntl
import io
import json
import os
import pty
import re
import select
import shlex
import struct
import subprocess
import sys
import termios
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from sagaops.cli import main
from tests.support import wait_until

ROOT = Path(__file__).parents[2]
APP = "tests.cli.shop:app"
PROGRAM = [sys.executable, "-m", "sagaops"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def commands(self):
        """Those that it suggests, each on a line of its own."""
        return re.findall(r"^  (sagaops .*)$", self.out + self.err, re.M)


def sagaops(line, *words, stdin=b"", code=0):
    """In this process. `words` follow the line as they are, and `code` is the exit code to insist on."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    given = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.stdin", given):
        exit_code = main([*shlex.split(line.removeprefix("sagaops ")), *map(str, words)])
    ran = Ran(exit_code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert code is None or ran.code == code, ran
    return ran


def lines_of(*events):
    return "".join(json.dumps({"event": name, "payload": payload}) + "\n" for name, payload in events)


def send(ids, *events, down="", **payload):
    """Publishes the events for each id, and runs a worker while the calls in `down` raise."""
    keys = [ids] if isinstance(ids, str) else ids
    sagaops("publish --file -", stdin=lines_of(*((name, {"id": key, **payload}) for key in keys for name in events)))
    drain(down)


def drain(down=""):
    with mock.patch.dict(os.environ, DOWN=down):
        sagaops("worker --drain --concurrency 4")


def ids(line):
    return sorted(each["correlation_id"] for each in sagaops(f"{line} --json").json)


def shown(key):
    return sagaops("show --json --", key).json


def environment(**others):
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "engine")]), **others}


def in_shell(script, **others):
    """Real processes, with `sagaops` as a command of bash."""
    whole = f'set -o pipefail; sagaops() {{ {shlex.join(PROGRAM)} "$@"; }}; {script}'
    done = subprocess.run(["bash", "-c", whole], capture_output=True, text=True, env=environment(**others), input="")
    return Ran(done.returncode, done.stdout, done.stderr)


class Terminal:
    """A real process on a pseudo-terminal."""

    def __init__(self, line, columns=80, **others):
        self._own, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        variables = environment(TERM="xterm-256color", COLUMNS=str(columns), **others)
        command = [*PROGRAM, *shlex.split(line)]
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=variables)
        os.close(theirs)
        self.raw, self._is_over = b"", False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._own)

    @property
    def text(self):
        while not self._is_over and select.select([self._own], [], [], 0)[0]:
            try:
                data = os.read(self._own, 65536)
            except OSError:
                data = b""
            self.raw, self._is_over = self.raw + data, not data
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace")).replace("\r\n", "\n")

    def wait_for(self, words):
        wait_until(lambda: words in self.text or self._is_over)
        assert words in self.text

    def type(self, keys):
        os.write(self._own, keys.encode())

    def finish(self):
        wait_until(lambda: self.text is not None and self._is_over)
        return self.process.wait()
