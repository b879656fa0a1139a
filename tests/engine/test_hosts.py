"""The ledger and the application share a database, and each keeps its own tables and settings."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.util import find_spec

import pytest
from sqlalchemy import Column, MetaData, Table, Text, create_engine, event, insert, make_url, select, text
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine

from sagaops import App, Dispatch, Domain, InputError, Leg
from tests.engine.shop import listener
from tests.support import FakeClock, require, running, wait_until

notes = Table("notes", MetaData(), Column("text", Text))


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def host(postgres, cleanup):
    """Makes the application's Engine on a new database that has the table `notes`."""
    url = make_url(cleanup.enter_context(postgres.database()))

    def make(driver="psycopg", **options):
        require(find_spec(driver), driver)
        engine = create_engine(url.set(drivername=f"postgresql+{driver}"), **options)
        cleanup.callback(engine.dispose)
        notes.create(engine, checkfirst=True)
        return engine

    return make


@pytest.fixture
def open_app(cleanup):
    def open_at(*arguments, **options):
        app = cleanup.enter_context(closing(App(*arguments, **options)))
        app.migrate()
        return app

    return open_at


def with_local_command(function):
    domain = Domain("Office")
    domain.command("Note", effect="local", emits=["told"])(function)
    return domain


def test_a_local_command_and_a_caller_find_their_tables_and_the_ledger_its_own(host, open_app):
    def note(command):
        command.connection.execute(insert(notes).values(text="command"))
        command.connection.execute(text("SET search_path = nowhere"))
        command.emit("told", {"id": 1})

    engine = host()
    app = open_app(engine.url, [listener("told", heard := [])], [with_local_command(note)], schema="sagas")
    app.dispatch("Note")
    with engine.begin() as connection:
        app.publish("told", {"id": 2}, connection=connection)
        assert connection.scalars(select(notes)).all() == ["command"]
    app.drain()
    assert sorted(each["id"] for each in heard) == [1, 2]


def test_a_caller_whose_search_path_leads_to_another_ledger_publishes_to_the_apps(host, open_app):
    engine, heard = host(), []
    app, tenant = (open_app(engine.url, [listener("told", heard)], schema=each) for each in (None, "tenant"))
    with engine.execution_options(schema_translate_map={None: "tenant"}).begin() as connection:
        connection.execute(text("SET LOCAL search_path = tenant"))
        receipts = [app.publish("told", {"id": 1}, connection=connection) for _ in range(2)]
        assert connection.get_execution_options()["schema_translate_map"][None] == "tenant"
    assert [each[0].outcome for each in receipts] == ["accepted", "duplicate"]
    assert (app.operator.rows().count(), tenant.operator.rows().count()) == (1, 0)


def set_in_the_database(host):
    with host().begin() as connection:
        for setting in ("default_transaction_isolation = serializable", "lock_timeout = '7s'"):
            connection.execute(text(f"ALTER DATABASE {connection.engine.url.database} SET {setting}"))
    return connection.engine.url


def set_by_the_engine(host, driver="psycopg"):
    engine = host(driver, isolation_level="SERIALIZABLE")

    @event.listens_for(engine, "connect")
    def prepare(connection, _):
        connection.cursor().execute("SET lock_timeout = '7s'")
        connection.commit()

    return engine


@pytest.mark.parametrize(
    "configure", [set_in_the_database, set_by_the_engine, lambda host: set_by_the_engine(host, "psycopg2")]
)
def test_a_local_command_gets_the_applications_isolation_and_timeouts(host, open_app, configure):
    def settings_of(connection):
        return [connection.scalar(text(f"SHOW {name}")) for name in ("transaction_isolation", "lock_timeout", "jit")]

    seen = []
    app = open_app(configure(host), domains=[with_local_command(lambda c: seen.append(settings_of(c.connection)))])
    app.dispatch("Note")
    with app.database.write() as connection:
        seen.append(settings_of(connection))
    assert seen == [["serializable", "7s", "on"], ["read committed", "5s", "off"]]


def test_a_serializable_command_that_loses_a_race_runs_again_at_no_cost(host, open_app):
    engine, counts = host(isolation_level="SERIALIZABLE"), []

    def note_unless_noted(connection, meanwhile=lambda: None):
        counts.append(len(connection.execute(select(notes)).all()))
        meanwhile()
        if counts[-1] == 0:
            connection.execute(insert(notes).values(text="only one"))

    def rival():
        if len(counts) == 1:
            with engine.begin() as connection:
                note_unless_noted(connection)

    app = open_app(engine, domains=[with_local_command(lambda command: note_unless_noted(command.connection, rival))])
    app.dispatch("Note")
    with engine.connect() as connection:
        assert (connection.scalars(select(notes)).all(), counts) == (["only one"], [0, 0, 1])
    assert [(row.status, row.attempts) for row in app.operator.rows()] == [("processed", 1)]


def test_a_serializable_command_does_not_lose_to_its_own_workers_other_commits(host, open_app):
    def has_run_command(id):
        return app.operator.rows().where(f"id:{id} kind:command status:processed")

    def note(command):
        runs.append(command.connection.scalar(text("SELECT 1")))
        if len(runs) == 1:
            with ThreadPoolExecutor(1) as outside_the_command:
                outside_the_command.submit(app.publish_many, [(name, {"id": "quick"}) for name in ("Opened", "Pinged")])
            wait_until(lambda: has_run_command("quick"))

    runs, domain = [], with_local_command(note)
    domain.command("Ping", effect="idempotent")(lambda command: None)
    legs = [
        Leg(event, source="a", target="b", dispatch=[Dispatch(command, {})])
        for event, command in (("Noted", "Note"), ("Pinged", "Ping"))
    ]
    domain.process_manager("Flow", correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs)
    app = open_app(host(isolation_level="SERIALIZABLE"), domains=[domain], clock=FakeClock())
    app.publish_many((name, {"id": "slow"}) for name in ("Opened", "Noted"))
    with running(app.worker()):
        wait_until(lambda: has_run_command("slow"))
    assert runs == [1]


@pytest.mark.parametrize("way", ["engine", "connection"])
def test_the_applications_sqlite_connections_stop_checkpointing_where_that_is_unsafe(sqlite_url, open_app, way):
    engine = create_engine(sqlite_url)
    with engine.connect(), engine.connect():
        pass  # These two are in the pool before sagaops sees it.
    app = open_app(engine if way == "engine" else sqlite_url, [listener("told", [])])
    if way == "connection":
        with engine.begin() as connection:
            app.publish("told", {"id": 1}, connection=connection)
    with ExitStack() as stack:
        pages = {stack.enter_context(engine.connect()).scalar(text("PRAGMA wal_autocheckpoint")) for _ in range(3)}
    engine.dispose()
    assert pages == {0 if sqlite3.sqlite_version_info < (3, 51, 3) else 1000}


async def test_an_async_scoped_session_can_be_joined(make_app, database_url):
    url = database_url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+psycopg:")
    app, engine = make_app(listener("told", [])), create_async_engine(url)
    session = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
    for id, end in {"dropped": session.rollback, "kept": session.commit}.items():
        await app.publish_async("told", {"id": id}, connection=session)
        await end()
    with pytest.raises(InputError, match="publish_async"):
        app.publish("told", {"id": 1}, connection=session)
    await session.remove()
    await engine.dispose()
    assert [row.correlation_id for row in app.operator.rows()] == ["kept"]
