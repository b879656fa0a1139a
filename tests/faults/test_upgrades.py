"""Upgrading the tables while other processes use them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import create_engine, event, text

from sagaops import App, LedgerUnavailableError, SchemaError
from sagaops_engine.store import database, migrations
from sagaops_engine.store.dialects import postgres as postgres_dialect, watchdog
from tests.engine.shop import listener
from tests.support import wait_until


@pytest.fixture
def old_ledger(postgres_url, monkeypatch, cleanup):
    """An app of this release, on a ledger of format 0001."""
    with monkeypatch.context() as patch, closing(App(postgres_url)) as old:
        patch.setattr(migrations, "HEAD", "0001")
        old.database.migrate()
    return cleanup.enter_context(closing(App(postgres_url)))


def is_waiting_for_a_table(connection):
    return connection.execute("SELECT 1 FROM pg_locks WHERE locktype = 'relation' AND NOT granted").fetchall()


@pytest.mark.parametrize("order", [("instances", "ledger"), ("ledger", "instances"), ("workers", "ledger")])
def test_an_upgrade_lets_a_transaction_finish_in_whatever_order_it_uses_the_tables(old_ledger, postgres_url, order):
    with ThreadPoolExecutor(1) as pool:
        with psycopg.connect(postgres_url) as other:
            other.execute(f"DELETE FROM sagaops_{order[0]}")
            upgrading = pool.submit(old_ledger.migrate)
            wait_until(lambda: is_waiting_for_a_table(other))
            other.execute(f"DELETE FROM sagaops_{order[1]}")
        assert upgrading.result(30) is True


def test_an_upgrade_that_a_backup_keeps_out_says_so_and_changes_nothing(old_ledger, postgres_url, monkeypatch):
    monkeypatch.setattr(database, "_UPGRADE_LOCK_TIMEOUTS", (0.02, 0.02))
    with psycopg.connect(postgres_url) as backup:
        backup.execute("SELECT * FROM sagaops_ledger")
        with pytest.raises(LedgerUnavailableError, match="long transaction"):
            old_ledger.migrate()
    assert old_ledger.database.revision() == "0001"


def test_a_slow_upgrade_meets_no_time_limit(old_ledger, postgres_url, monkeypatch):
    monkeypatch.setattr(postgres_dialect, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "_TICK_SECONDS", 0.05)
    delays = ["SELECT pg_sleep(1)"]
    with closing(App(f"{postgres_url}?options=-cstatement_timeout%3D500")) as app:

        @event.listens_for(app.database.engine, "before_cursor_execute")
        def be_slow(_connection, cursor, statement, *_):
            if statement.startswith("ALTER") and delays:
                cursor.execute(delays.pop())

        assert (app.migrate(), delays) == (True, [])


def upgrade_further(engine, *statements):
    with engine.begin() as connection:
        for statement in ("UPDATE sagaops_version SET version_num = '9999'", *statements):
            connection.execute(text(statement))


@pytest.fixture
def engine(database_url):
    made = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    yield made
    made.dispose()


@pytest.mark.parametrize("use", ["publish", "join", "read"])
def test_a_process_whose_statement_a_newer_release_has_broken_says_why(make_app, engine, use):
    app = make_app(listener("told", []))
    app.publish("told", {"id": 1})
    upgrade_further(engine, "ALTER TABLE sagaops_ledger RENAME COLUMN payload TO body")
    with engine.connect() as connection, pytest.raises(SchemaError, match="A newer sagaops has upgraded"):
        if use == "read":
            list(app.operator.rows())
        else:
            app.publish("told", {"id": 2}, connection=connection if use == "join" else None)


def test_a_worker_stops_on_a_newer_format_even_if_its_statements_still_run(make_app, engine, monkeypatch):
    monkeypatch.setattr(database, "_FORMAT_CHECK_SECONDS", 0.05)
    app = make_app(listener("told", []), lease=1)
    with ThreadPoolExecutor(1) as pool:
        worker = app.worker()
        working = pool.submit(worker.run)
        try:
            wait_until(lambda: app.operator.overview().workers)
            upgrade_further(engine)
            with pytest.raises(SchemaError, match="A newer sagaops has upgraded"):
                working.result(30)
        finally:
            worker.stop()
