import os
import signal
from contextlib import suppress

import pytest
from psycopg.errors import DeadlockDetected

from sagaops import App
from tests.postgres import PostgresServer, alone_in, find_programs
from tests.support import FakeClock, require, wait_until

SLOW = (
    *("tests/faults/", "tests/demo/", "tests/cli/test_hung_steps.py"),
    *(f"tests/tui/test_{topic}.py" for topic in ("steadiness", "views", "on_call", "aim", "workflows", "actions")),
    *("tests/integrations/test_celery.py", "tests/integrations/test_django.py"),
    "tests/simulation/test_seeds.py::test_a_broken_engine",
)
SLOW_ON_POSTGRES = ("tests/cli/", "tests/tui/", "tests/operating/", "tests/engine/test_children_and_lag.py")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects, so that it sees the marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.startswith(SLOW) or (item.nodeid.startswith(SLOW_ON_POSTGRES) and "postgres" in item.name):
            item.add_marker("slow")
    is_whole_suite = config.args_source is pytest.Config.ArgsSource.TESTPATHS
    left_out = {"long", "slow"} if is_whole_suite and not config.option.markexpr else {"long"}
    if "long" not in config.option.markexpr:
        dropped = {item for item in items if left_out.intersection(mark.name for mark in item.iter_markers())}
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def pytest_sessionstart():
    """A shell starts a background job with SIGINT ignored, which the processes that tests interrupt would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers():
    """Many tests wait for a server or a process, so one worker for each core would leave cores idle."""
    return os.cpu_count() + 1


@pytest.fixture(scope="session")
def postgres():
    require(find_programs(), "PostgreSQL (initdb)")
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_postgres_database(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def postgres_url(shared_postgres_database):
    """An empty database. Emptying one is much quicker than making one."""
    yield shared_postgres_database
    wait_until(lambda: _emptied(shared_postgres_database))


def _emptied(url):
    """A thread that outlives its test may connect again, and its read can deadlock with the drop."""
    with suppress(DeadlockDetected), alone_in(url) as connection:
        schemas = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'"
        for (schema,) in connection.execute(schemas).fetchall():
            connection.execute(f'DROP SCHEMA "{schema}" CASCADE')
        connection.execute("CREATE SCHEMA public")
        return True
    return False


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'ledger.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def make_app(database_url):
    """Makes migrated apps on the test's database."""
    apps = []

    def make(*sagas, **options):
        apps.append(App(database_url, sagas, **options))
        apps[-1].migrate()
        return apps[-1]

    yield make
    for app in apps:
        app.close()
