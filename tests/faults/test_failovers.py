"""A second PostgreSQL server that is a copy of the first, and a server that falls silent."""

from contextlib import closing

import pytest
from sqlalchemy import create_engine, make_url, text

from sagaops import App, ConfigurationError, LedgerUnavailableError
from sagaops_engine.store.dialects import postgres as postgres_dialect, watchdog
from tests.engine.shop import listener
from tests.faults.proxy import Proxy
from tests.postgres import PostgresServer, find_programs
from tests.support import require, running, wait_until


@pytest.fixture(scope="module")
def primary():
    require(find_programs(), "PostgreSQL (initdb)")
    with PostgresServer() as server:
        with closing(App(server.url(), [listener("told", [])])) as app:
            app.migrate()
        yield server


@pytest.fixture(scope="module")
def standby(primary):
    with PostgresServer(standby_of=primary) as server:
        yield server


@pytest.fixture
def open_app(cleanup):
    return lambda database: cleanup.enter_context(closing(App(database, [listener("told", [])])))


@pytest.fixture
def proxy(primary, cleanup):
    return cleanup.enter_context(closing(Proxy(primary.port)))


def engine_at(server, port=None, driver="psycopg"):
    return create_engine(make_url(server.url()).set(drivername=f"postgresql+{driver}", port=port or server.port))


def outcome(app, id, **options):
    return app.publish("told", {"id": id}, **options)[0].outcome


def test_a_connection_to_a_copy_of_the_ledger_is_refused_and_one_by_another_route_is_not(
    primary, standby, proxy, open_app
):
    app = open_app(primary.url())
    with engine_at(standby).connect() as connection, pytest.raises(ConfigurationError, match="another database"):
        outcome(app, "copied", connection=connection)
    with engine_at(primary, proxy.port).begin() as connection:
        assert outcome(app, "copied", connection=connection) == "accepted"


@pytest.mark.parametrize("meanwhile", ["publishes", "reads"])
def test_publishing_recovers_once_the_name_leads_to_a_primary_again(primary, standby, proxy, open_app, meanwhile):
    app = open_app(engine_at(primary, proxy.port).url)
    assert outcome(app, f"before it {meanwhile}") == "accepted"
    proxy.point_at(standby.port)
    app.close()
    if meanwhile == "publishes":
        with pytest.raises(LedgerUnavailableError, match="read-only"):
            outcome(app, meanwhile)
    else:
        app.operator.rows().count()
    proxy.point_at(primary.port)
    assert outcome(app, meanwhile) == "accepted"


def test_a_worker_waits_out_a_read_only_server(primary, standby, proxy, open_app, caplog):
    app, direct = open_app(engine_at(primary, proxy.port).url), open_app(primary.url())
    outcome(direct, "waited for")
    proxy.point_at(standby.port)
    with running(app.worker()):
        wait_until(lambda: "read-only" in caplog.text)
        proxy.point_at(primary.port)
        wait_until(lambda: direct.instances().in_state("done").find_by_correlation("waited for"))


def test_of_several_hosts_the_primary_is_chosen(primary, standby, open_app):
    app = open_app(f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres")
    assert outcome(app, "several") == "accepted"


def test_a_callers_connection_is_accepted_after_the_server_has_restarted(primary, open_app):
    app = open_app(primary.url())
    outcome(app, "before the restart")
    primary.stop()
    primary.start()
    with engine_at(primary).begin() as connection:
        assert outcome(app, "after the restart", connection=connection) == "accepted"


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr(postgres_dialect, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "_TICK_SECONDS", 0.05)


@pytest.mark.parametrize("waits_for", ["a statement", "a commit"])
def test_a_silent_server_is_given_up_on_and_named(primary, proxy, open_app, short_silence, waits_for):
    app = open_app(engine_at(primary, proxy.port))
    with pytest.raises(LedgerUnavailableError, match="did not answer"), app.database.write() as connection:
        proxy.fall_silent()
        if waits_for == "a statement":
            connection.execute(text("SELECT 1"))
    proxy.take_new_connections()
    assert outcome(app, waits_for) == "accepted"


def test_a_long_transaction_of_quick_statements_is_no_silence(primary, open_app, short_silence):
    with open_app(primary.url()).database.write() as connection:
        assert len([connection.scalar(text("SELECT pg_sleep(0.03)")) for _ in range(30)]) == 30


@pytest.mark.long
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_an_engine_that_meets_a_silent_server_fails_in_seconds(primary, proxy, open_app, driver):
    proxy.fall_silent()
    with pytest.raises(LedgerUnavailableError, match="timeout expired"):
        outcome(open_app(engine_at(primary, proxy.port, driver)), "silent")
