"""However a database is named, it is the right one or it is refused."""

import sqlite3
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

from sagaops import App, ConfigurationError, LedgerUnavailableError
from tests.engine.shop import listener
from tests.postgres import free_port
from tests.support import require


@pytest.fixture
def postgres_url(shared_postgres_database):
    """These tests leave no tables in it."""
    return shared_postgres_database


def ask(database, query):
    """The answer on one of the ledger's own connections."""
    with closing(App(database)) as app, app.database.unchecked_read() as connection:
        return connection.scalar(text(query))


@pytest.mark.parametrize(
    "address",
    [
        "host=db dbname=shop user=app",
        "dbname=shop",
        "Data Source=shop.db;Password=hunter2",
        "db.internal:5432/shop",
        "10.0.0.7:5432",
        "app@db/shop",
        "app:hunter2@db",
        "$DATABASE_URL",
        "data/${NAME}.db",
        "%DATABASE_URL%",
        "{{ database }}",
        "None",
        "'postgresql://app:hunter2@db/shop'",
        Path("postgresql://db/shop"),
        "ledger.db\r",
        " ",
        "sqlite://data/ledger.db",
    ],
)
def test_what_is_plainly_no_file_name_is_refused_and_not_repeated(address):
    with pytest.raises(ConfigurationError, match="sqlite:///") as raised:
        App(address)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", ["ledger", "me@work.db", "data/day=1/a.db", "100% (é).db", "./host=db"])
def test_an_unusual_path_is_still_a_path(name):
    assert App(name).database.address.path == Path(name).absolute()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres@127.0.0.1:{closed},127.0.0.1:{port}/postgres",
        "postgresql://postgres@{socket}:{port}/postgres",
        "postgresql+asyncpg://postgres@127.0.0.1:{port}/postgres?ssl=prefer&timeout=9&prepared_statement_cache_size=0",
        "postgres://postgres@127.0.0.1:{port}/postgres\r\n",
    ],
)
def test_the_urls_of_libpq_and_asyncpg_work(postgres, form):
    url = form.format(port=postgres.port, closed=free_port(), socket=str(postgres.folder).replace("/", "%2F"))
    assert ask(url, "SHOW port") == str(postgres.port)


def test_an_asyncpg_url_that_requires_tls_never_connects_without(postgres_url):
    with pytest.raises(LedgerUnavailableError, match="SSL was required"):
        ask(postgres_url.replace("postgresql:", "postgresql+asyncpg:") + "?ssl=require", "SELECT 1")


@pytest.fixture(params=["psycopg", "psycopg2"])
def host_url(request, postgres_url):
    require(find_spec(request.param), request.param)
    return make_url(postgres_url).set(drivername=f"postgresql+{request.param}")


def engine_with(way, url, **arguments):
    if way == "connect_args":
        return create_engine(url, connect_args=arguments)
    if way == "creator":
        module, address = url.get_dialect().import_dbapi(), url.set(drivername="postgresql").render_as_string()
        return create_engine(f"{url.drivername}://", creator=lambda: module.connect(address, **arguments))
    engine = create_engine(url)
    event.listen(engine, "do_connect", lambda _dialect, _record, _args, keywords: keywords.update(arguments))
    return engine


@pytest.mark.parametrize("way", ["connect_args", "creator", "do_connect"])
def test_an_engines_arguments_are_used(host_url, way):
    assert ask(engine_with(way, host_url, options="-c work_mem=7MB"), "SHOW work_mem") == "7MB"
    with pytest.raises(LedgerUnavailableError, match="SSL was required"):
        ask(engine_with(way, host_url, sslmode="require"), "SELECT 1")


def test_what_an_engines_listener_sets_is_kept(host_url):
    engine = create_engine(host_url)

    @event.listens_for(engine, "connect")
    def prepare(connection, _):
        connection.cursor().execute("SET search_path = shop; SET ROLE pg_monitor")
        connection.commit()

    assert ask(engine, "SELECT current_setting('search_path') || ' ' || current_user") == "shop pg_monitor"


def test_the_ledgers_connections_get_a_connect_timeout_and_the_applications_do_not(postgres_url):
    engine = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"), poolclass=NullPool)
    with closing(App(engine)) as app, app.database.unchecked_read() as ours, engine.connect() as theirs:
        parameters = [each.connection.driver_connection.info.get_parameters() for each in (ours, theirs)]
    assert [each.get("connect_timeout") for each in parameters] == ["5", None]


def test_an_engine_whose_settings_would_be_lost_is_refused(postgres_url, tmp_path):
    asynchronous = create_async_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"))
    with pytest.raises(ConfigurationError, match="settings would be lost"):
        App(asynchronous.sync_engine)
    elsewhere = create_engine(f"sqlite:///{tmp_path}/a.db", creator=lambda: sqlite3.connect(tmp_path / "b.db"))
    with pytest.raises(ConfigurationError, match="another file"):
        App(elsewhere).migrate()


@pytest.mark.parametrize(
    ("schema", "spellings"),
    [
        ("public", ["", "?schema=public"]),
        ("own", ["?options=-csearch_path%3Down", "?schema=own", "?options=-csearch_path%3Dpublic,own"]),
    ],
)
def test_every_spelling_of_a_ledger_takes_the_same_lock(postgres, schema, spellings):
    with postgres.database() as url, psycopg.connect(url, autocommit=True) as watcher:
        watcher.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        locks = set()
        for spelling in spellings:
            with closing(App(url + spelling)) as app:
                app.migrate()
                with app.database.write(is_claim=True) as claim:
                    claim.exec_driver_sql("SELECT 1")
                    locks.add(
                        watcher.execute("SELECT classid, objid FROM pg_locks WHERE locktype = 'advisory'").fetchone()
                    )
        assert len(locks - {None}) == 1 == len(locks)
        assert watcher.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'sagaops_ledger'").fetchall() == [
            (schema,)
        ]


def test_a_sqlite_file_behind_a_link_is_checkpointed(tmp_path, monkeypatch):
    monkeypatch.setattr("sagaops_engine.store.dialects.sqlite._WAL_LIMIT", 2**16)
    (tmp_path / "link.db").symlink_to(tmp_path / "real.db")
    with closing(App(tmp_path / "link.db", [listener("told", [])])) as app:
        app.publish("told", {"id": 1, "text": "x" * 2**20})
        assert (tmp_path / "real.db").stat().st_size > 2**20


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has `autocommit` from Python 3.12")
@pytest.mark.parametrize("autocommit", [False, True])
def test_a_sqlite_engine_may_set_autocommit(sqlite_url, autocommit):
    engine = create_engine(sqlite_url, connect_args={"autocommit": autocommit})
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        app = stack.enter_context(closing(App(engine, [listener("told", heard := [])])))
        with engine.begin() as connection:
            app.publish("told", {"id": 1}, connection=connection)
        app.publish("told", {"id": 2})
        app.drain()
    assert sorted(each["id"] for each in heard) == [1, 2]
