"""An operator's actions: when they apply, what they change and what they record."""

from concurrent.futures import ThreadPoolExecutor

from sagaops import Operator, RetryPolicy
from tests.support import running


def test_resume_clears_the_counts_and_runs_the_row_again(make_shop, script):
    shop = make_shop(retries=RetryPolicy(max_attempts=2, base=0))
    script.breaks("charge")
    shop.send("placed")
    assert shop.find().resume()
    assert (shop.fate("placed"), shop.row("placed").attempts, shop.suspended()) == ("pending", 0, [])
    shop.app.drain()
    assert (shop.fate("placed"), len(script.calls), len(shop.row("placed").tries)) == ("failed", 4, 4)


def test_retry_stalled_offers_the_events_again_and_says_when_that_cannot_help(shop):
    shop.send("placed", "shipped")
    shop.wait(10)
    result = shop.find().retry_stalled()
    assert "awaiting_shipment" in " ".join([result.reason or "", *result.warnings])
    shop.app.drain()
    assert (shop.fate("shipped"), shop.row("shipped").attempts) == ("stalled", 0)


def test_an_action_on_an_old_copy_cannot_undo_a_workers_progress(shop, script):
    script.breaks("charge")
    shop.send("placed")
    old_copy, gate = shop.find(), script.hold("charge")
    shop.find().resume()
    with running(shop.app.worker()):
        gate.wait_for_arrival()
        assert not old_copy.resume()
        assert not old_copy.skip()
        gate.open()
    result = old_copy.resume()
    shop.app.drain()
    assert (bool(result), bool(result.reason), script.calls) == (False, True, ["charge"] * 2)


def test_of_racing_operators_one_wins(shop, script):
    script.breaks("reserve")
    shop.send("placed", "paid")
    order = shop.find()
    with ThreadPoolExecutor(4) as pool:
        for action in (lambda _: order.resume(), lambda _: order.cancel()):
            assert sum(map(bool, pool.map(action, range(4)))) == 1


def test_a_finished_instance_refuses_every_action_with_the_reason(shop):
    shop.send("placed", "paid", "shipped", "delivered")
    order = shop.find()
    for action in (order.resume, order.retry_stalled, order.compensate, order.cancel, order.skip):
        result = action()
        assert not result
        assert "finished" in result.reason


def test_a_rolling_back_instance_takes_no_second_rollback(shop, script):
    script.breaks("refund")
    shop.send("placed", "withdrawn")
    order = shop.find()
    for action in (order.retry_stalled, order.compensate, order.cancel):
        result = action()
        assert not result
        assert "rolling back" in result.reason


def test_an_action_records_who_when_what_and_why_and_needs_no_code(shop, script, database_url):
    script.breaks("charge")
    shop.send("placed")
    with Operator(database_url, actor="night session", clock=shop.clock) as operator:
        assert operator.instances("Order").find_by_correlation("a").resume(reason="the gateway is back")
        (entry,) = operator.audit().items
    assert (entry.actor, entry.action, entry.reason) == ("night session", "resume", "the gateway is back")
    assert (entry.at.timestamp(), entry.target) == (shop.clock.now, "Order a")


def test_skipping_a_failed_event_lets_the_next_one_run(shop, script):
    script.breaks("note")
    shop.send("placed", "noted", "paid")
    assert shop.find().skip()
    shop.app.drain()
    assert (shop.fate("noted"), shop.state(), shop.suspended()) == ("skipped", "awaiting_shipment", [])
