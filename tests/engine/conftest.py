import pytest
from sqlalchemy import create_engine, make_url

from sagaops import App, Saga, start_with
from tests.engine.shop import NO_RETRY, Driver, Script, order_saga
from tests.postgres import alone_in


@pytest.fixture(scope="session")
def reused_database(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def postgres_url(reused_database):
    """An empty ledger that keeps its tables from test to test, as making them takes longer than most tests do."""
    yield reused_database
    with alone_in(reused_database) as connection:
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'sagaops_version'"
        for (table,) in connection.execute(tables).fetchall():
            connection.execute(f"DELETE FROM {table}" if table.startswith("sagaops_") else f"DROP TABLE {table}")


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def drive(make_app, clock):
    """Makes an app on the fake clock, and a driver for its first saga."""

    def make(*sagas, **options):
        return Driver(make_app(*sagas, clock=clock, **options), sagas[0], clock)

    return make


@pytest.fixture
def manage(make_app, clock):
    """Gives a domain the process manager Flow, from Opened to Closed, and makes a driver for it."""

    def make(domain, *legs, max_depth=5, **options):
        usual = {"correlate_by": "id", "starts_on": "Opened", "ends_on": "Closed"}
        domain.process_manager("Flow", legs=legs, **usual | options)
        return Driver(make_app(domains=[domain], clock=clock, max_depth=max_depth), "Flow", clock)

    return make


@pytest.fixture
def make_single(sqlite_url):
    """Makes a driver for a saga of one step."""

    def make(step, retries=NO_RETRY, others=(), **settings):
        members = {"correlate_by": "id", "finish_with": "done", "retry_policy": retries, "go": start_with("go")(step)}
        saga = type("Single", (Saga,), members)
        return Driver(App(sqlite_url, [saga, *others], **settings), saga)

    return make


@pytest.fixture
def make_shop(drive, script):
    def make(*others, retries=NO_RETRY, **options):
        return drive(order_saga(script, retries), *others, **options)

    return make


@pytest.fixture
def shop(make_shop):
    return make_shop()


@pytest.fixture
def engine(database_url):
    """The application's own way into the test's database."""
    url = make_url(database_url)
    made = create_engine(url if url.get_backend_name() == "sqlite" else url.set(drivername="postgresql+psycopg"))
    yield made
    made.dispose()
