"""A harness on PostgreSQL keeps to a schema of its own."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from sagaops import App, ConfigurationError, Domain, LedgerUnavailableError
from sagaops.testing import Harness, OrderError, try_every_order
from tests.orders import order_saga
from tests.postgres import free_port

EVENTS = [("placed", {"id": 1}), ("paid", {"id": 1})]


def test_two_harnesses_leave_the_real_ledger_and_each_other_alone(postgres_url):
    saga = order_saga(lambda *_: None, deadline=60)
    with closing(App(postgres_url, [saga])) as app, psycopg.connect(postgres_url, autocommit=True) as own:
        app.migrate()
        with Harness(app, database=postgres_url) as test, Harness(saga, database=postgres_url) as other:
            with own.transaction():
                app.publish(*EVENTS[0], connection=own)
            test.advance(61)
            assert (test.instance(1).state, list(other.app.operator.rows())) == ("compensated", [])
        assert list(app.operator.rows()) == []
        assert own.execute("SELECT nspname FROM pg_namespace WHERE nspname LIKE 'sagaops%'").fetchall() == []


def test_a_checkpoint_takes_back_the_tests_own_tables_and_sequences(postgres_url):
    bank = Domain("Bank")

    @bank.command("Pay", effect="local")
    def pay(command):
        command.connection.execute(text("INSERT INTO payments (account) VALUES (1)"))

    with Harness(bank, database=postgres_url) as test, psycopg.connect(test.url, autocommit=True) as own:
        own.execute("CREATE TABLE accounts (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)")
        own.execute("CREATE TABLE payments (id int GENERATED ALWAYS AS IDENTITY, account int REFERENCES accounts)")
        own.execute("INSERT INTO accounts VALUES (1)")
        test.dispatch("Pay")
        with test.checkpoint():
            test.dispatch("Pay")
            test.dispatch("Pay")
        test.dispatch("Pay")
        assert own.execute("SELECT id FROM payments ORDER BY id").fetchall() == [(1,), (2,)]


def test_every_order_is_tried_and_a_fault_is_found(postgres_url):
    calls = []
    with Harness(order_saga(lambda name, *_: calls.append(name)), database=postgres_url) as test:
        assert try_every_order(test, EVENTS) == 5
        with pytest.raises(OrderError, match=r"with a crash after Order\.placed"):
            try_every_order(test, EVENTS, invariant=lambda _: calls.count("charge") < 2, reset=calls.clear)
        assert list(test.app.operator.rows()) == []


def test_a_database_that_cannot_be_used_is_explained(sqlite_url):
    with pytest.raises(ConfigurationError, match="PostgreSQL URL"):
        Harness(Domain("Bank"), database=sqlite_url)
    with pytest.raises(LedgerUnavailableError, match="the database is up"):
        Harness(Domain("Bank"), database=f"postgresql://postgres@127.0.0.1:{free_port()}/shop")
