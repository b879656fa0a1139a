"""Installs the package as users do. The git URL gives the last commit, and the wheel the working tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import require, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
TYPED_USE = """
from sagaops import App
from sagaops.testing import Harness

reveal_type(App("ledger.db").publish("placed", {})[0].correlation_id)
reveal_type(Harness(App("ledger.db")).instance(1).suspended)
App("ledger.db", leese=1)
"""
DJANGO_USE = """
from sagaops.integrations.django import app

import django.conf, django.core.management

databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}}
django.conf.settings.configure(INSTALLED_APPS=["sagaops.integrations.django"], DATABASES=databases)
django.setup()
django.core.management.call_command("migrate")
django.core.management.call_command("sagaops", "status")
"""


class Installation:
    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "venv" / "bin"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("SAGAOPS_", "PYTHON", "TMUX"))}
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)

    def attempt(self, program, *arguments):
        command = [self.programs / program, *arguments]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    def run(self, program, *arguments):
        finished = self.attempt(program, *arguments)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def tmux(self, *arguments, check=True):
        command = ["tmux", "-S", "tmux.socket", "-f", os.devnull, *arguments]
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        return subprocess.run(command, check=check, **options).stdout

    def run_demo_and_console(self):
        self.run("sagaops", "demo")
        assert "ORDER-42" in self.run("sagaops", "list", "--suspended")
        self.tmux("new-session", "-d", "-x", "140", "-y", "45", self.programs / "sagaops", "tui")
        try:
            wait_until(lambda: "GatewayUnavailable" in self.tmux("capture-pane", "-p"))
        finally:
            self.tmux("kill-server", check=False)

    def use_extras(self, installed, postgres_url):
        uses = {
            "postgres": ("sagaops", "migrate", "--db", postgres_url),
            "celery": ("python", "-c", "import sagaops.integrations.celery"),
            "opentelemetry": ("python", "-c", "import sagaops.integrations.opentelemetry"),
            "django": ("python", "-c", DJANGO_USE),
        }
        for extra, command in uses.items():
            if extra in installed:
                self.run(*command)
            else:
                assert f"pip install '.[{extra}]'" in self.attempt(*command).stderr


@pytest.mark.parametrize(
    ("source", "extras"),
    [("wheel", ["django", "postgres", "opentelemetry", "celery"]), ("git", ["celery", "postgres"])],
)
def test_the_installed_package_works_with_and_without_each_extra(tmp_path, postgres_url, source, extras):
    require(shutil.which("tmux") and shutil.which("git"), "tmux or git")
    site = Installation(tmp_path)
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # Older pips refuse a URL with no host.
    if source == "wheel":
        site.run("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("sagaops-*.whl")).as_uri()
    for count in range(len(extras) + 1):
        site.run("pip", "install", f"sagaops[{','.join(extras[:count])}] @ {url}")
        site.use_extras(extras[:count], postgres_url)
        site.run_demo_and_console()
    assert site.run("python", "-c", "import sagaops; print(sagaops.__file__)").startswith(str(tmp_path))
    site.run("sagaops", "demo", "banking")

    site.run("pip", "install", "mypy")
    (tmp_path / "typed_use.py").write_text(TYPED_USE)
    report = site.attempt("mypy", "--strict", "typed_use.py").stdout.replace("builtins.", "")
    for expected in ('type is "str"', 'type is "bool"', 'argument "leese"', "Found 1 error"):
        assert expected in report
