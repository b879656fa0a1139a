from contextlib import ExitStack, closing

import pytest

from tests.engine.processes import started
from tests.faults import shop
from tests.faults.gateway import Gateway
from tests.postgres import PostgresServer, find_programs
from tests.support import require


@pytest.fixture
def gateway(tmp_path):
    with closing(Gateway(tmp_path)) as made:
        yield made


@pytest.fixture
def cleanup(gateway):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup, gateway):
    """Runs `program(url, gateway, *arguments)` as a process, until the test ends."""
    return lambda program, url, *arguments: cleanup.enter_context(started(program, url, gateway.path, *arguments))


@pytest.fixture
def open_shop(cleanup):
    def open_at(url, *arguments, **options):
        app = cleanup.enter_context(closing(shop.make(url, *arguments, **options)))
        app.migrate()
        return app

    return open_at


@pytest.fixture
def own_server(cleanup):
    """A PostgreSQL that the test may stop."""
    require(find_programs(), "PostgreSQL (initdb)")
    return cleanup.enter_context(PostgresServer(durable=True))
