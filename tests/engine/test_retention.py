"""What pruning takes, and what it leaves so that nothing runs twice."""

import pytest

from tests.engine.shop import domain_of, ledger, listener
from tests.support import running, wait_until

RETENTION = 100
LIFE = ("placed", "paid", "shipped", "delivered")


@pytest.fixture
def shop(make_shop):
    return make_shop(retention=RETENTION, sweep_interval=0.05)


def test_only_instances_that_finished_long_enough_ago_are_pruned(shop):
    shop.send(*LIFE, id="old")
    shop.send("placed", "withdrawn", id="undone")
    shop.send("placed", "paid", id="open")
    shop.send("placed", id="recent")
    shop.clock.advance(2)
    shop.send("withdrawn", id="recent")
    shop.clock.advance(RETENTION - 1)
    assert (shop.app.prune(), shop.app.prune()) == (2, 0)
    assert {row.correlation_id for row in ledger(shop.app)} == {"open", "recent"}
    assert shop.find("old") is None


def test_replaying_a_pruned_instances_events_runs_nothing_and_troubles_nobody(shop, script):
    shop.send(*LIFE)
    for _ in range(2):
        shop.clock.advance(RETENTION + 1)
        shop.app.prune()
        assert shop.send(*LIFE)[0] == "duplicate"
    shop.wait(10)
    assert (len(script.calls), shop.stalled()) == (4, [])
    assert not any(row.attention for row in ledger(shop.app))


def test_a_start_that_was_skipped_stays_skipped_after_pruning(shop, script):
    script.breaks("charge")
    shop.send("placed")
    assert shop.find().skip()
    script.mend()
    shop.clock.advance(RETENTION + 1)
    shop.app.prune()
    assert (shop.send("placed"), script.calls, ledger(shop.app)) == (["duplicate"], ["charge"], [])


def test_nothing_failed_stalled_or_unacknowledged_is_pruned(shop, script):
    shop.send("placed", "withdrawn", "paid", id="late")
    shop.send(*LIFE, id="conflict")
    shop.send("paid", id="conflict", total=2)
    shop.send("paid", id="orphan")
    script.breaks("refund")
    shop.send("placed", "withdrawn", id="failed")
    before = len(ledger(shop.app))
    shop.clock.advance(10 * RETENTION)
    assert (shop.app.prune(), len(ledger(shop.app))) == (0, before)
    assert shop.find("late").ack()
    assert shop.find("conflict").ack()
    assert shop.app.prune() == 2


def test_settled_rows_without_an_instance_go_too(make_app, clock, script):
    bank = domain_of(script, {"Pay": ["Unheard"], "Break": []})
    bank.policy("Pays", on="Asked", trigger="Pay")
    bank.policy("Breaks", on="Asked", trigger="Break")
    script.breaks("Break")
    app = make_app(domains=[bank], clock=clock, retention=RETENTION)
    app.dispatch("Pay")
    app.publish_many([("Asked", {}), ("misspelt", {})])
    app.drain()
    clock.advance(RETENTION + 1)
    app.publish("recent", {})
    app.prune()
    assert [(row.name, row.status) for row in ledger(app)] == [("Bank::Break", "failed"), ("recent", "discarded")]


def test_pruning_works_through_more_than_one_batch(drive):
    hearing = drive(listener("told", []), retention=RETENTION)
    hearing.app.publish_many(("told", {"id": id}) for id in range(1100))
    hearing.app.drain()
    hearing.clock.advance(RETENTION + 1)
    assert (hearing.app.prune(), hearing.instances.count()) == (1100, 0)


def test_a_worker_prunes_by_itself(shop):
    shop.send(*LIFE)
    shop.clock.advance(RETENTION + 1)
    with running(shop.app.worker()):
        wait_until(lambda: shop.find() is None)


def test_no_other_app_prunes_a_saga_sooner_than_its_own_app_would(make_shop, make_app, clock):
    shop = make_shop(retention=365 * 86400)
    shop.send(*LIFE)
    strangers = [make_app(clock=clock), make_app(listener("unheard", []), clock=clock, retention=1)]
    clock.advance(364 * 86400)
    assert [each.prune() for each in strangers] == [0, 0]
    clock.advance(2 * 86400)
    assert strangers[0].prune() == 1
