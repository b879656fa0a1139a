"""The engine's statements cost the database no more on a large ledger than on a small one, whatever its statistics."""

import pytest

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
        shop.app.close()  # SQLite reads its statistics when it connects.
    small = {name: meter.effort_of(chore) for name, chore in chores(shop, "first").items()}
    clone(shop.app, "waiting", range(3000))
    if statistics == "fresh":
        analyze(shop.app)
    shop.app.close()
    large = {name: meter.effort_of(chore) for name, chore in chores(shop, "second").items()}
    assert (shop.state("second"), small["work"] > 0) == ("completed", True)
    assert {name: (small[name], large[name]) for name in small if large[name] > small[name] + SLACK} == {}
