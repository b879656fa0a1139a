import os
import sys
from contextlib import contextmanager

import pytest

from sagaops import App
from tests.cli import shop
from tests.cli.driving import APP, sagaops
from tests.support import running, wait_until


@pytest.fixture(autouse=True)
def bare_folder(tmp_path, monkeypatch):
    """Each test starts in an empty folder with no settings, and leaves none of that folder's modules behind."""
    for name in [name for name in os.environ if name.startswith("SAGAOPS_") and "TEST" not in name]:
        monkeypatch.delenv(name)
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def _migrated(url, monkeypatch):
    monkeypatch.setenv("SAGAOPS_DB", url)
    monkeypatch.setenv("SAGAOPS_APP", APP)
    sagaops("migrate")
    return url


@pytest.fixture
def ledger(sqlite_url, monkeypatch):
    """The shop on SQLite, named in the environment."""
    return _migrated(sqlite_url, monkeypatch)


@pytest.fixture
def each_ledger(database_url, monkeypatch):
    return _migrated(database_url, monkeypatch)


@pytest.fixture
def live_worker():
    """A context in which a worker runs the shop."""

    @contextmanager
    def start():
        app = App(os.environ["SAGAOPS_DB"], shop.app.sagas, shop.app.domains, stall_after=0)
        with running(app.worker(8)):
            wait_until(lambda: app.operator.overview().live_workers)
            yield
        app.close()

    return start


@pytest.fixture(scope="module")
def _module_ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("shared") / "ledger.db"
    sagaops("migrate --app", APP, "--db", path)
    return path


@pytest.fixture
def shared_ledger(_module_ledger, monkeypatch):
    """An empty one, for tests that must leave it so."""
    monkeypatch.setenv("SAGAOPS_DB", str(_module_ledger))
    monkeypatch.setenv("SAGAOPS_APP", APP)
    yield
    assert sagaops("events --count").out == "0\n"
