"""Runs sagaops in a process that lacks the names that Python lacks on Windows. It is no test on Windows itself."""

import os
import subprocess
import sys

PROGRAM = """
import os, select, selectors, signal, sys

os.supports_dir_fd.clear()  # As on Windows. `shutil` reads it when it is imported.

# These choose their own implementation by the platform's name, which is still that of this machine.
import asyncio, celery.app.base, psycopg, subprocess, textual.app

def remove(module, names):
    for name in names.split():
        vars(module).pop(name, None)

remove(os, "fork register_at_fork getuid geteuid getgid killpg setsid uname fchmod nice O_NONBLOCK")
remove(signal, "SIGURG SIGPIPE SIGHUP SIGQUIT SIGKILL SIGALRM SIGUSR1 SIGCHLD SIGWINCH pthread_kill alarm setitimer")
remove(select, "poll epoll")
remove(selectors, "PollSelector EpollSelector")
selectors.DefaultSelector = selectors.SelectSelector
asyncio.ProactorEventLoop = asyncio.new_event_loop = type("Proactor", (asyncio.SelectorEventLoop,), {})
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))

import importlib, pkgutil, threading
import sagaops, sagaops_engine

for package in (sagaops, sagaops_engine):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith("__main__") and ".django" not in module.name:
            importlib.import_module(module.name)

from sagaops import App, Domain, Saga, StepTimeout, during, start_with
from sagaops.cli import main
from sagaops.integrations.celery import install
from sagaops.testing import Harness

class Order(Saga):
    correlate_by, finish_with = "id", "paid"

    @start_with("placed", time_limit=0.2)
    def place(self, payload):
        if payload.get("hangs"):
            threading.Event().wait()

    @during("unpaid", on="paid")
    async def pay(self, payload):
        assert not isinstance(asyncio.get_running_loop(), asyncio.ProactorEventLoop)  # psycopg refuses that one.

shop = Domain("Shop")

@shop.command("Ping", effect="local")
def ping(command):
    command.connection.exec_driver_sql("SELECT 1")

url = sys.argv[1]
app = App(url, [Order], [shop])
install(celery.Celery(broker="memory://"), App(url))
app.migrate()
app.publish_many([("placed", {"id": 1}), ("paid", {"id": 1})])
app.worker().run(drain=True)
app.dispatch("Ping")
assert app.operator.find(1).state == "paid"
assert main(["pause", "Order", "--db", url]) == main(["audit", "--db", url]) == 0

with Harness(Order, raise_on="nothing") as harness:
    harness.publish("placed", {"id": 2, "hangs": True})
    assert type(harness.failures[0].error) is StepTimeout
"""


def test_the_engine_the_command_line_and_the_harness_do_without_what_windows_lacks(database_url, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    nameless = {name: value for name, value in os.environ.items() if name not in ("LOGNAME", "USER", "USERNAME")}
    command = [sys.executable, "program.py", database_url]
    finished = subprocess.run(command, cwd=tmp_path, env=nameless, capture_output=True, text=True, timeout=60)
    assert finished.returncode == 0, finished.stderr
    assert "unknown" in finished.stdout  # The audit trail's name for a user who has none.
