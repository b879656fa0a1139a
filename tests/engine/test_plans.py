"""The engine's statements cost the database no more on a large ledger than on a small one, whatever its statistics."""

import sqlite3
from contextlib import closing

import pytest

from sagaops import App
from sagaops_engine.store.batches import Update
from sagaops_engine.store.schema import instances
from tests.effort import Meter, analyze, clone
from tests.engine.shop import DEADLINE, domain_of

SLACK = 100


@pytest.fixture
def postgres_url(postgres):
    """These tests need tables that have never been analysed."""
    with postgres.database() as url:
        yield url


def chores(shop, name):
    """The whole life of two orders: early, repeated, conflicting and timed-out events, a command, and pruning."""
    app, late = shop.app, f"{name}-late"
    return {
        "publish": lambda: (shop.publish("paid", "placed", id=name), shop.publish("placed", id=late)),
        "redeliver": lambda: app.publish_many([("paid", {"id": name, "x": 1}), ("shipped", {"id": name})]),
        "work": app.drain,
        "idle": app.drain,
        "finish": lambda: shop.send("delivered", id=name),
        "time out": lambda: shop.wait(DEADLINE),
        "dispatch": lambda: app.dispatch("Debit"),
        "prune": lambda: app.prune(0),
    }


@pytest.mark.parametrize("statistics", ["none", "stale", "fresh"])
def test_no_statement_reads_more_as_the_ledger_grows(make_shop, script, statistics):
    bank = domain_of(script, {"Debit": ["Debited"], "Report": []})
    bank.policy("Reports", on="Debited", trigger="Report")
    shop = make_shop(domains=[bank])
    meter = Meter(shop.app.database)
    shop.send("placed", "paid", "delivered", id="waiting")
    if statistics == "stale":
        analyze(shop.app)
    small = {name: meter.effort_of(chore) for name, chore in chores(shop, "first").items()}
    clone(shop.app, "waiting", range(3000))
    if statistics == "fresh":
        analyze(shop.app)
    shop.app.close()
    large = {name: meter.effort_of(chore) for name, chore in chores(shop, "second").items()}
    assert (shop.state("second"), small["work"] > 0) == ("completed", True)
    assert {name: (small[name], large[name]) for name in small if large[name] > small[name] + SLACK} == {}


@pytest.mark.parametrize("statistics", ["none", "stale"])
@pytest.mark.parametrize("differing", [[], ["reason"], ["deadline"], ["reason", "deadline"]], ids=str)
def test_each_form_of_a_large_update_stores_its_values_and_reads_no_other_record(make_shop, differing, statistics):
    shop, ids = make_shop(), range(2, 42)
    database, meter = shop.app.database, Meter(shop.app.database)
    texts = [None, "", "12", "null", '{"a": "\\n"}', 'it\'s "ä"\n\U0001f600']
    rows = [
        (each, texts[each % 6] if "reason" in differing else "same", 2**62 + each * ("deadline" in differing))
        for each in ids
    ]

    def update():
        with database.write() as connection:
            Update(database, instances, ["reason", "deadline"])(connection, rows)

    shop.send("placed", id="waiting")
    if statistics == "stale":
        analyze(shop.app)
    clone(shop.app, "waiting", range(50))
    small = meter.effort_of(update)
    clone(shop.app, "waiting", range(50, 3000))
    shop.app.close()
    assert meter.effort_of(update) <= small + SLACK
    with database.engine.connect() as connection:
        changed = f"SELECT id, reason, deadline FROM sagaops_instances WHERE deadline >= {2**62} ORDER BY id"
        assert connection.exec_driver_sql(changed).all() == rows


def test_sqlite_keeps_its_statistics_of_the_applications_tables_and_no_others(sqlite_url):
    with closing(App(sqlite_url)) as app:
        app.publish("told", {})
        with closing(sqlite3.connect(app.database.address.path)) as own:
            own.executescript("CREATE TABLE orders (id TEXT PRIMARY KEY); INSERT INTO orders VALUES ('a'); ANALYZE")
            app.publish("told", {})
            assert own.execute("SELECT tbl FROM sqlite_stat1").fetchall() == [("orders",)]
