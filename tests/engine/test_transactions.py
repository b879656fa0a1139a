"""Publishing inside the application's own transaction."""

from contextlib import closing

import pytest
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.orm import Session

from sagaops import App, ConfigurationError, InputError, LedgerUnavailableError, MissingCorrelationError
from tests.engine.shop import ledger, listener
from tests.support import running, wait_until


@pytest.fixture(params=["connection", "session"])
def own(request, engine):
    """A connection or session of the application, which has a table `orders`."""
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id TEXT)"))
    with engine.connect() if request.param == "connection" else Session(engine) as opened:
        yield opened


def test_events_commit_and_roll_back_with_the_callers_writes(shop, own):
    for id, end in {"dropped": own.rollback, "kept": own.commit}.items():
        shop.app.publish("placed", {"id": id}, connection=own)
        own.execute(text("INSERT INTO orders VALUES (:id)"), {"id": id})
        shop.app.publish_many([("paid", {"id": id})], connection=own)
        assert ledger(shop.app) == []
        end()
    assert own.execute(text("SELECT id FROM orders")).all() == [("kept",)]
    assert [(row.correlation_id, row.name) for row in ledger(shop.app)] == [("kept", "placed"), ("kept", "paid")]


def test_redeliveries_and_bad_events_leave_the_callers_transaction_alone(shop, engine, own):
    meddling = []
    for name in ("commit", "rollback", "savepoint"):
        event.listen(engine, name, lambda *_, name=name: meddling.append(name))
    shop.publish("placed")
    own.execute(text("INSERT INTO orders VALUES ('a')"))
    assert shop.app.publish("placed", {"id": "a"}, connection=own)[0].outcome == "duplicate"
    assert shop.app.publish("placed", {"id": "a", "x": 1}, connection=own)[0].outcome == "conflict"
    with pytest.raises(MissingCorrelationError):
        shop.app.publish("placed", {}, connection=own)
    assert meddling == []
    own.commit()
    assert own.execute(text("SELECT id FROM orders")).all() == [("a",)]


def test_a_late_commit_misses_no_wake_up(shop, engine):
    shop.publish("placed", "paid")
    with engine.connect() as connection, running(shop.app.worker()):
        shop.app.publish("shipped", {"id": "a"}, connection=connection)
        if engine.name == "postgresql":  # SQLite has one writer at a time, so its worker has to wait.
            wait_until(lambda: shop.state() == "awaiting_shipment")
        connection.commit()
        wait_until(lambda: shop.state() == "awaiting_delivery")


def test_a_step_that_publishes_what_an_open_transaction_has_published_delays_no_other(make_shop, script, engine):
    shop = make_shop(listener("told", heard := []))
    script.on("reserve", lambda saga: saga.publish("told", {"id": 1}))
    shop.publish("placed", "paid")
    with engine.connect() as connection, running(shop.app.worker()):
        shop.app.publish("told", {"id": 1}, connection=connection)
        if engine.name == "postgresql":
            wait_until(lambda: "reserve" in script.calls)
            shop.publish("placed", id="b")
            wait_until(lambda: shop.state("b"))
        connection.rollback()
        wait_until(lambda: heard)
    assert script.calls.count("reserve") == 1


def test_a_new_sqlite_file_gets_its_tables_inside_the_callers_transaction(sqlite_url):
    app, engine = App(sqlite_url, [listener("told", heard := [])]), create_engine(sqlite_url)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id TEXT)"))
        connection.execute(text("INSERT INTO orders VALUES ('a')"))
        app.publish("told", {"id": 1}, connection=connection)
    app.drain()
    assert heard == [{"id": 1}]


def test_a_connection_to_another_database_is_refused(shop, tmp_path):
    with create_engine(f"sqlite:///{tmp_path}/other.db").connect() as connection:
        with pytest.raises(ConfigurationError, match="another database"):
            shop.app.publish("placed", {"id": 1}, connection=connection)
        with pytest.raises(InputError, match="Connection or Session"):
            shop.app.publish("placed", {"id": 1}, connection=connection.engine)


@pytest.mark.long
def test_a_caller_that_blocks_itself_gets_an_error_that_names_the_mend(shop, engine):
    with engine.connect() as connection:
        shop.app.publish("placed", {"id": "a"}, connection=connection)
        with pytest.raises(LedgerUnavailableError, match="connection="):
            shop.publish("placed")


def test_events_can_join_a_two_phase_commit(postgres_url):
    engine = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"))
    with closing(App(engine, [listener("told", heard := [])])) as app:
        app.migrate()
        with Session(engine, twophase=True) as session, session.begin():
            app.publish("told", {"id": 1}, connection=session)
        app.drain()
    engine.dispose()
    assert heard == [{"id": 1}]
