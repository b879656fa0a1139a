"""A worker runs `local` commands side by side on PostgreSQL, and in shared transactions on SQLite."""

import threading
from collections import Counter

import pytest
from sqlalchemy import event, text

from sagaops import App, ConfigurationError, Refused
from sagaops_engine.runtime.loop import local_lane
from tests.engine.shop import Gate, domain_of, listener
from tests.support import running, wait_until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def books(make_app, script, engine, monkeypatch):
    """Makes an app with a command due for each number. The command enters its number, and then calls `then`."""
    monkeypatch.setattr(local_lane, "_SHARED_SECONDS", 60)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE entries (number integer)"))

    def make(numbers, then=lambda *_: None, sagas=(), effect="local", **settings):
        def enter(command, arguments):
            if effect == "local":
                command.connection.execute(text("INSERT INTO entries VALUES (:number)"), arguments)
            then(command, arguments["number"])

        script.on("Enter", enter)
        domain = domain_of(script, {"Enter": []}, effect=effect)
        domain.policy("Entries", on="sold", trigger="Enter")
        app = make_app(*sagas, domains=[domain], **settings)
        app.publish_many(("sold", {"number": number}) for number in numbers)
        return app

    return make


def entries(engine):
    with engine.connect() as connection:
        return sorted(connection.scalars(text("SELECT number FROM entries")))


def statuses(app):
    return Counter(row.status for row in app.operator.rows("Entries"))


@on_postgres
def test_the_others_run_while_two_wait_for_a_lock_of_the_application(books, engine):
    def wait_for_lock(command, number):
        if number < 2:
            command.connection.execute(text("SELECT pg_advisory_xact_lock(7)"))

    app = books(range(20), wait_for_lock)
    with engine.connect() as holder:
        holder.execute(text("SELECT pg_advisory_xact_lock(7)"))
        with running(app.worker()):
            wait_until(lambda: entries(engine) == list(range(2, 20)))
            holder.rollback()
            wait_until(lambda: entries(engine) == list(range(20)))


@on_postgres
def test_sagas_run_while_a_backlog_of_local_commands_is_stuck(books):
    gate, heard = Gate(), []
    app = books(range(50), lambda *_: gate.pass_through(), [listener("told", heard)])
    with running(app.worker(concurrency=2)):
        gate.wait_for_arrival()
        app.publish_many(("told", {"id": each}) for each in range(10))
        wait_until(lambda: len(heard) == 10)
        gate.open()


@on_postgres
@pytest.mark.parametrize("effect", ["local", "once"])
def test_a_worker_keeps_to_its_connections(books, effect):
    app, lock, in_use = books(range(60), effect=effect, connections=6), threading.Lock(), [0]

    def count(change):
        with lock:
            in_use.append(in_use[-1] + change)

    event.listen(app.database.engine, "checkout", lambda *_: count(1))
    event.listen(app.database.engine, "checkin", lambda *_: count(-1))
    app.drain()
    assert 1 < max(in_use) <= 5  # A drain has no listener.
    assert statuses(app) == {"processed": 60}


@pytest.mark.parametrize("connections", [4, 7.5, "10"])
def test_too_few_connections_are_refused(sqlite_url, connections):
    with pytest.raises(ConfigurationError, match="connections must be a whole number from 5 up"):
        App(sqlite_url, connections=connections)


@on_sqlite
def test_commands_share_a_transaction_and_one_that_refuses_undoes_only_its_own_writes(books, engine, script):
    transactions = set()

    def refuse_odd(command, number):
        transactions.add(command.connection)
        if number % 2:
            raise Refused("odd")

    app = books(range(10), refuse_odd)
    app.drain()
    assert (entries(engine), statuses(app)) == ([0, 2, 4, 6, 8], {"processed": 5, "refused": 5})
    assert (len(transactions), len(script.calls)) == (1, 10)


@on_sqlite
@pytest.mark.parametrize("statement", ["COMMIT", "ROLLBACK"])
def test_a_command_that_ends_the_shared_transaction_neither_repeats_nor_loses_the_others(books, engine, statement):
    app = books(range(6), lambda command, number: number == 3 and command.connection.exec_driver_sql(statement))
    app.drain()
    assert [number for number in entries(engine) if number != 3] == [0, 1, 2, 4, 5]
    assert statuses(app)["processed"] == 5


@on_sqlite
def test_a_command_that_hangs_costs_the_others_in_its_transaction_no_attempt(books, engine):
    gate, first = Gate(), iter([True])
    app = books(range(6), lambda _, number: number == 3 and next(first, False) and gate.pass_through(), time_limit=0.3)
    with running(app.worker()):
        wait_until(lambda: statuses(app) == {"processed": 6})
        gate.open()
    assert entries(engine) == list(range(6))
    assert sorted(row.attempts for row in app.operator.rows("Entries")) == [1, 1, 1, 1, 1, 2]


@on_postgres
def test_a_command_that_drops_the_prepared_statements_still_takes_effect_once(books, engine):
    app = books([1], lambda command, _: command.connection.execute(text("DEALLOCATE ALL")))
    app.drain()
    assert (entries(engine), statuses(app)) == ([1], {"processed": 1})


@on_postgres
def test_a_slow_command_gets_through_beside_quick_ones_at_repeatable_read(books, engine, database_url, script):
    gate = Gate()
    app = books(range(20), lambda _, number: number == 0 and gate.pass_through())
    app.use_database(f"{database_url}?options=-cdefault_transaction_isolation%3Drepeatable%5C%20read")
    with running(app.worker()):
        wait_until(lambda: entries(engine) == list(range(1, 20)))
        gate.open()
        wait_until(lambda: statuses(app) == {"processed": 20})
    assert len(script.calls) == 20
