"""Migrations, addresses, settings and forks."""

from contextlib import ExitStack, closing
from datetime import timedelta

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Index, MetaData, create_engine, inspect, make_url, text

from sagaops import App, ConfigurationError, LedgerError, LedgerUnavailableError, SchemaError
from sagaops_engine.store import schema
from tests.engine import processes
from tests.engine.shop import Driver, listener, order_saga
from tests.support import wait_until


@pytest.fixture
def postgres_url(postgres):
    """These tests need a database with no tables."""
    with postgres.database() as url:
        yield url


def hears_its_own_event(database, id=1, **settings):
    with closing(App(database, [listener("told", heard := [])], **settings)) as app:
        app.migrate()
        app.publish("told", {"id": id})
        app.drain()
        return heard == [{"id": id}] and app.instances("Listener").in_state("done").count() == 1


UNMERGED = {"deduplicate_items": "off"}
"""The one option that the declared schema lacks. It has a test of its own."""


def shape(engine):
    """What Alembic's comparison leaves out: keys, the conditions of indexes, and collations."""
    inspector = inspect(engine)
    return {
        table: (
            inspector.get_pk_constraint(table)["constrained_columns"],
            {column["name"]: repr(column["type"]) for column in inspector.get_columns(table)},
            {
                index["name"]: [str(each) for each in index.get("dialect_options", {}).values() if each != UNMERGED]
                for index in inspector.get_indexes(table)
            },
        )
        for table in schema.metadata.tables
    }


def declared_schema():
    whole = MetaData()
    tables = {table: table.to_metadata(whole) for table in schema.metadata.tables.values()}
    for table, name, columns, where in schema.INDEXES:
        partial = {"postgresql_where": text(where), "sqlite_where": text(where)} if where else {}
        parts = (
            tables[table].c.get(part, text(part)) for part in (columns.split() if isinstance(columns, str) else columns)
        )
        Index(f"{table.name}_{name}", *parts, unique=(table, name) in schema.UNIQUE_INDEXES, **partial)
    return whole


def queue_index(engine):
    """Its definition, since SQLAlchemy cannot read an index of expressions back from SQLite."""
    in_sqlite = "SELECT sql FROM sqlite_master WHERE name = 'sagaops_ledger_queue'"
    in_postgres = "SELECT pg_get_indexdef(CAST('sagaops_ledger_queue' AS regclass))"
    with engine.connect() as connection:
        sql = connection.exec_driver_sql(in_sqlite if engine.name == "sqlite" else in_postgres).scalar_one()
    return sql.replace(" WITH (deduplicate_items=off)", "")


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_build_the_declared_schema(make_app, engine):
    make_app()
    metadata = declared_schema()
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "sagaops_version"})
        assert compare_metadata(context, metadata) == []
    migrated = shape(engine), queue_index(engine)
    metadata.drop_all(engine)
    metadata.create_all(engine)
    assert migrated == (shape(engine), queue_index(engine))


def test_postgresql_merges_no_entries_in_the_indexes_that_every_step_writes(postgres_url):
    with closing(App(postgres_url, schema="Billing")) as app, psycopg.connect(postgres_url) as connection:
        app.migrate()
        found = connection.execute("SELECT relname FROM pg_class WHERE 'deduplicate_items=off' = ANY(reloptions)")
        names = {name for (name,) in found}
    assert len(names) == 11
    assert names >= {"sagaops_ledger_pkey", "sagaops_ledger_key", "sagaops_instances_pkey", "sagaops_instances_key"}


def test_migrating_again_changes_nothing(shop):
    shop.send("placed")
    assert shop.app.migrate() is False
    assert shop.state() == "awaiting_payment"


def test_several_processes_may_migrate_at_once(database_url, tmp_path):
    stage = processes.Stage(tmp_path)
    stage.cue("wait in ready")
    with ExitStack() as stack:
        started = [stack.enter_context(processes.started(processes.migrate, database_url, stage)) for _ in range(4)]
        wait_until(lambda: len(stage.keys("ready")) == 4)
        stage.clear("wait in ready")
        assert [processes.exit_code(process) for process in started] == [0] * 4
    assert sorted(stage.keys("migrated")) == ["False"] * 3 + ["True"]


def test_the_ledger_can_share_the_applications_database(database_url, engine):
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE alembic_version (version_num TEXT)"))
        connection.execute(text("INSERT INTO alembic_version VALUES ('theirs')"))
    assert hears_its_own_event(database_url)
    assert [name for name in inspect(engine).get_table_names() if not name.startswith("sagaops_")] == [
        "alembic_version"
    ]
    with engine.connect() as connection:
        assert connection.execute(text("SELECT version_num FROM alembic_version")).all() == [("theirs",)]


def test_an_engine_can_be_the_database_and_keeps_its_own_transactions(engine):
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id TEXT)"))
    assert hears_its_own_event(engine)
    with engine.connect() as connection:
        connection.execute(text("INSERT INTO orders VALUES ('a')"))
        connection.rollback()
        assert connection.execute(text("SELECT * FROM orders")).all() == []


def test_each_postgresql_schema_is_a_ledger_of_its_own(postgres_url, script):
    url = make_url(postgres_url)
    assert hears_its_own_event(postgres_url, schema="Billing")
    assert hears_its_own_event(url.update_query_dict({"schema": "user"}).render_as_string(hide_password=False))
    engine = create_engine(url.set(drivername="postgresql+psycopg"))
    with closing(App(engine, [order_saga(script)], schema="Billing", retention=0)) as app:
        with engine.begin() as connection:
            app.publish("placed", {"id": "a"}, connection=connection)
        shop = Driver(app, "Order")
        assert shop.find().cancel()
        app.drain()
        assert shop.find().ack()
        assert (shop.state(), app.prune()) == ("cancelled", 1)
    assert inspect(engine).get_table_names() == []
    assert "sagaops_ledger" in inspect(engine).get_table_names("Billing")
    engine.dispose()


def test_a_database_with_no_encoding_holds_any_text_and_a_narrow_one_says_that_it_cannot(postgres):
    with postgres.database("TEMPLATE template0 ENCODING SQL_ASCII") as url:
        assert hears_its_own_event(url, "☃")
    with postgres.database("TEMPLATE template0 ENCODING LATIN1") as url, pytest.raises(LedgerError, match="LATIN1"):
        hears_its_own_event(url, "☃")


def test_a_database_that_is_too_old_is_refused_with_its_version(database_url, monkeypatch):
    monkeypatch.setattr("sagaops_engine.store.dialects.sqlite._OLDEST_VERSION", (99, 0))
    monkeypatch.setattr("sagaops_engine.store.dialects.postgres._OLDEST_VERSION", 99)
    with pytest.raises(ConfigurationError, match=r"(SQLite|PostgreSQL) \d+.* or later"):
        hears_its_own_event(database_url)


def test_tables_newer_than_the_code_are_left_alone(make_app, database_url, engine):
    make_app()
    with engine.begin() as connection:
        connection.execute(text("UPDATE sagaops_version SET version_num = '9999'"))
    with closing(App(database_url, [listener("told", [])])) as app:
        for use in (app.migrate, app.drain, app.prune, lambda: app.publish("told", {"id": 1})):
            with pytest.raises(SchemaError, match="Upgrade sagaops"):
                use()


def test_postgresql_gets_its_tables_only_when_asked(postgres_url):
    with closing(App(postgres_url)) as app, pytest.raises(SchemaError, match="sagaops migrate"):
        app.publish("told", {})


def test_an_app_opens_nothing_until_it_is_used_and_then_makes_its_sqlite_file(tmp_path):
    path = tmp_path / "my ledger? é%20.db"
    with closing(App(path, [listener("told", heard := [])])) as app:
        assert not path.exists()
        app.publish("told", {"id": 1})
        app.drain()
    assert path.exists()
    assert heard == [{"id": 1}]


def test_an_app_survives_a_fork(make_app, database_url, tmp_path):
    stage = processes.Stage(tmp_path)
    app = make_app(processes.job_saga(stage))
    assert processes.run(processes.publish_from_forks, database_url, stage) == 0
    ids = [job.correlation_id for job in app.instances("Job").in_state("open")]
    assert [len(stage.keys(f"first-{id}")) for id in ids] == [1] * 22


@pytest.mark.parametrize(
    ("database", "settings", "message"),
    [
        ("sqlite://", {}, "plain file"),
        (":memory:", {}, "plain file"),
        ("mysql://localhost/shop", {}, "cannot be kept in 'mysql'"),
        ("", {}, "a URL, a path"),
        ("a.db", {"schema": "own"}, "no schemas"),
        ("postgresql://localhost/shop", {"schema": 'a"b'}, "letters, digits"),
        ("a.db", {"leese": 5}, "Did you mean 'lease'"),
        ("a.db", {"lease": 0}, "more than zero"),
        ("a.db", {"retention": "90d"}, "seconds or a timedelta"),
        ("a.db", {"stall_after": float("nan")}, "seconds or a timedelta"),
        ("a.db", {"max_depth": 0}, "whole number"),
    ],
)
def test_a_bad_address_or_setting_is_refused_with_its_mend(database, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        App(database, **settings)


def test_settings_have_their_defaults_and_take_timedeltas():
    settings = App("a.db", lease=timedelta(minutes=1)).settings
    assert (settings.lease, App("a.db").settings.lease, settings.stall_after, settings.sweep_interval) == (
        60,
        30,
        9,
        30,
    )
    assert (settings.retention, settings.max_depth) == (90 * 86400, 5)


@pytest.mark.long
def test_a_worker_that_freezes_while_it_is_sent_a_large_answer_loses_its_locks(postgres_url):
    with closing(App(postgres_url)) as app, psycopg.connect(postgres_url, autocommit=True) as watcher:
        app.migrate()
        with pytest.raises(LedgerUnavailableError), app.database.write(is_claim=True) as frozen:
            frozen.exec_driver_sql("SELECT 1")
            driver = frozen.connection.driver_connection
            driver.pgconn.send_query(b"SELECT repeat('x', 30000000)")
            wait_until(lambda: not watcher.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'").fetchall())
            driver.close()


def test_threads_that_use_a_new_app_at_once_get_the_same_engine(monkeypatch, tmp_path):
    app, rivals = App(f"sqlite:///{tmp_path}/ledger.db"), []

    def create_after_a_rival(*arguments, **options):
        monkeypatch.undo()
        rivals.append(app.database.engine)
        return create_engine(*arguments, **options)

    monkeypatch.setattr("sagaops_engine.store.database.create_engine", create_after_a_rival)
    assert [app.database.engine] == rivals
