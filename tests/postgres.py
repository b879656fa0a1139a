"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_programs():
    """The folder that holds initdb, or None."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return installed[-1].parent if installed else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Arguments for subprocess, since PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def server_folder(prefix):
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    if owner := unprivileged():
        os.chown(folder, owner["user"], owner["group"])
    return folder


@contextmanager
def alone_in(url):
    """A connection, after all others to that database have been ended."""
    with psycopg.connect(url, autocommit=True) as connection:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        connection.execute(f"SELECT pg_terminate_backend(pid) {others}")
        yield connection


class PostgresServer:
    """Without `durable` it skips fsync, which only a power cut would show. With `standby_of` it is a read-only copy."""

    def __init__(self, durable=False, standby_of=None):
        self._primary = standby_of
        self.programs, self.port, self.durable = find_programs(), free_port(), durable
        self.folder = server_folder("sagaops-postgres-")

    def __enter__(self):
        if self._primary:
            self._run("pg_basebackup", "--dbname", self._primary.url(), "-R", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate", check=False)
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c max_connections=200 -c max_prepared_transactions=2"
        options += "" if self.durable else " -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="fast", check=True):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode, check=check)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def major_version(self):
        return int((self.folder / "data" / "PG_VERSION").read_text())

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program, *arguments, check=True):
        command = [self.programs / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, check=check, capture_output=True, cwd=self.folder, **unprivileged())
