"""Publishing inside a transaction of a driver's own connection."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import psycopg2.extras
import pytest
from psycopg.rows import dict_row, scalar_row

from sagaops import App, ConfigurationError, InputError, LedgerError
from tests.engine.shop import ledger, listener


def connect_sqlite(url, row_factory=None, text_factory=str, **options):
    connection = sqlite3.connect(url.removeprefix("sqlite:///"), **options)
    connection.row_factory, connection.text_factory = row_factory, text_factory
    return connection


CONNECTIONS = {
    "sqlite3": ("sqlite", connect_sqlite),
    "sqlite3 with factories": ("sqlite", lambda url: connect_sqlite(url, lambda cursor, row: {"row": row}, bytes)),
    "psycopg": ("postgres", psycopg.connect),
    "psycopg raw": (
        "postgres",
        lambda url: psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor),
    ),
    "psycopg client": ("postgres", lambda url: psycopg.connect(url, cursor_factory=psycopg.ClientCursor)),
    "psycopg2": ("postgres", lambda url: psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)),
}


@pytest.fixture
def open_app(request):
    def make(backend):
        url = request.getfixturevalue(f"{backend}_url")
        app = App(url, [listener("told", [])])
        request.addfinalizer(app.close)
        app.migrate()
        return app, url

    return make


def ids(app):
    return [row.correlation_id for row in ledger(app)]


def settings_of(connection):
    names = ("row_factory", "text_factory", "cursor_factory", "autocommit", "isolation_level", "prepare_threshold")
    return [getattr(connection, name, None) for name in names]


@pytest.mark.parametrize(("backend", "connect"), CONNECTIONS.values(), ids=CONNECTIONS)
def test_events_commit_and_roll_back_with_the_connection_which_is_left_as_it_was(open_app, backend, connect):
    app, url = open_app(backend)
    with closing(connect(url)) as own:
        before = settings_of(own)
        for id, end in {"dropped": own.rollback, "100% é ?": own.commit}.items():
            events = [("told", {"id": id}), ("told", {"id": id}), ("told", {"id": id, "other": 1})]
            outcomes = [app.publish(*event, connection=own)[0].outcome for event in events]
            assert (outcomes, ids(app)) == (["accepted", "duplicate", "conflict"], [])
            end()
        assert settings_of(own) == before
    assert ids(app) == ["100% é ?"] * 2


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_in_autocommit_mode_only_an_open_transaction_is_joined(open_app, backend):
    app, url = open_app(backend)
    own = connect_sqlite(url, isolation_level=None) if backend == "sqlite" else psycopg.connect(url, autocommit=True)
    with closing(own):
        app.publish("told", {"id": "at once"}, connection=own)
        assert ids(app) == ["at once"]
        own.execute("BEGIN")
        app.publish("told", {"id": "dropped"}, connection=own)
        own.execute("ROLLBACK")
    assert ids(app) == ["at once"]


def test_a_new_sqlite_file_gets_its_tables_inside_the_transaction(sqlite_url):
    app = App(sqlite_url, [listener("told", heard := []), listener("told", heard, "Other")])
    with closing(connect_sqlite(sqlite_url)) as own, own:
        own.execute("CREATE TABLE orders (id TEXT)")
        own.execute("INSERT INTO orders VALUES ('a')")
        app.publish("told", {"id": 1}, connection=own)
    app.drain()
    assert heard == [{"id": 1}] * 2


def test_a_client_side_cursor_is_left_without_prepared_statements(open_app):
    app, url = open_app("postgres")
    with psycopg.connect(url, cursor_factory=psycopg.ClientCursor, prepare_threshold=0) as own:
        app.publish("told", {"id": 1}, connection=own)
        assert own.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_connection_that_cannot_be_joined_is_refused(open_app, postgres, backend):
    app, url = open_app(backend)
    for other in (sqlite3.connect(":memory:"), psycopg.connect(postgres.url(), autocommit=True)):
        with closing(other), pytest.raises(ConfigurationError, match="another database"):
            app.publish("told", {"id": 1}, connection=other)
    with closing((connect_sqlite if backend == "sqlite" else psycopg.connect)(url)) as own:
        if backend == "postgres":
            with own.pipeline(), pytest.raises(InputError, match="pipeline"):
                app.publish("told", {"id": 1}, connection=own)
        app.publish("told", {"id": 1}, connection=own)
    with pytest.raises(LedgerError, match="closed"):
        app.publish("told", {"id": 1}, connection=own)
    assert ids(app) == []


@pytest.mark.parametrize("autocommit", [False, True])
async def test_an_async_psycopg_transaction_is_joined(open_app, autocommit):
    app, url = open_app("postgres")
    options = {"autocommit": autocommit, "row_factory": scalar_row, "cursor_factory": psycopg.AsyncRawCursor}
    async with await psycopg.AsyncConnection.connect(url, **options) as own:
        for id in ("dropped", "kept"):
            async with own.transaction(force_rollback=id == "dropped"):
                receipts = await app.publish_many_async([("told", {"id": id})] * 2, connection=own)
                assert ([receipt.outcome for receipt in receipts], ids(app)) == (["accepted", "duplicate"], [])
        await app.publish_async("told", {"id": "last"}, connection=own)
        assert ids(app) == ["kept", "last"][: 1 + autocommit]
        with pytest.raises(InputError, match="publish_async"):
            app.publish("told", {"id": 1}, connection=own)
    with pytest.raises(LedgerError, match="closed"):
        await app.publish_async("told", {"id": 1}, connection=own)


async def test_a_cancelled_publish_leaves_nothing_in_the_next_transaction(open_app):
    app, url = open_app("postgres")
    async with await psycopg.AsyncConnection.connect(url) as own:
        with psycopg.connect(url) as rival:
            app.publish("told", {"id": "contested"}, connection=rival)
            with pytest.raises(TimeoutError):  # It waits for the rival's row, and the loop goes on meanwhile.
                await asyncio.wait_for(app.publish_async("told", {"id": "contested"}, connection=own), 0.1)
            await own.rollback()
            rival.rollback()
        await app.publish_async("told", {"id": "next"}, connection=own)
    assert ids(app) == ["next"]
