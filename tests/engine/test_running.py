"""Steps, leases and commits, with workers on threads."""

import asyncio
import logging
import threading
import time
from collections import Counter

import pytest
from sqlalchemy import text

from sagaops import ConfigurationError, RetryPolicy, Saga, start_with
from tests.engine.shop import Driver, Gate, listener, order_saga
from tests.support import FakeClock, running, wait_until


def test_a_running_step_holds_no_lock_and_keeps_nobody_from_publishing(shop, script, engine):
    gate = script.hold("charge")
    shop.publish("placed")
    with running(shop.app.worker()):
        gate.wait_for_arrival()
        with engine.begin() as connection:
            connection.execute(text("UPDATE sagaops_instances SET version = version"))
            connection.execute(text("UPDATE sagaops_ledger SET attempts = attempts"))
        assert shop.publish("placed", "noted") == ["duplicate", "accepted"]
        assert shop.fate("placed") == "running"
        gate.open()


def test_a_step_starts_only_once_the_last_one_is_on_disk(shop, script):
    seen = []
    script.on("charge", lambda saga: saga.context.update(charged=True))
    script.on("reserve", lambda saga: seen.append((shop.state(), shop.find().context, shop.fate("placed"))))
    shop.send("placed", "paid")
    assert seen == [("awaiting_payment", {"charged": True}, "processed")]


def test_a_commit_records_its_times(shop):
    shop.send("placed", "paid", "shipped")
    assert shop.find().finished_at is None
    shop.clock.advance(50)
    shop.send("delivered")
    times = (shop.find().active_at, shop.find().finished_at, shop.row("delivered").settled_at)
    assert {each.timestamp() for each in times} == {shop.clock.now}


def test_every_row_has_its_own_idempotency_key_through_retries_and_resume(make_shop, script):
    keys = []

    def record(saga):
        keys.append(saga.idempotency_key)
        if keys.count(keys[-1]) < 3:
            raise OSError

    shop = make_shop(retries=RetryPolicy(max_attempts=2, base=0))
    for name in ("charge", "refund", "apologise"):
        script.on(name, record)
    for id in "ab":
        shop.send("placed", "withdrawn", id=id)
        while shop.find(id).resume():
            shop.app.drain()
    assert list(Counter(keys).values()) == [3] * 6


def test_an_idempotency_key_does_not_depend_on_row_numbers(shop, script, tmp_path):
    keys = {}
    script.on("charge", lambda saga: keys.setdefault(saga.correlation_id, set()).add(saga.idempotency_key))
    shop.send("placed")
    shop.app.use_database(tmp_path / "restored.db")
    shop.send("placed", id="b")
    shop.send("placed")
    assert len(keys["a"]) == 1
    assert keys["a"] != keys["b"]


def test_several_workers_run_each_step_once_and_an_instances_steps_one_at_a_time(shop, script):
    busy, ran = set(), []

    def work(saga):
        assert saga.correlation_id not in busy
        busy.add(saga.correlation_id)
        time.sleep(0.001)
        ran.append(saga.idempotency_key)
        busy.remove(saga.correlation_id)

    for name in ("charge", "note", "reserve", "ship", "close"):
        script.on(name, work)
    with running(shop.app.worker(4)), running(shop.app.worker(4)), running(shop.app.worker(4)):
        for event in ("noted", "shipped", "placed", "paid", "delivered"):
            shop.app.publish_many((event, {"id": id}) for id in range(40))
        wait_until(lambda: shop.instances.in_state("completed").count() == 40 or shop.suspended())
    assert (shop.suspended(), len(ran), len(set(ran))) == ([], 200, 200)


def test_steps_run_together_up_to_the_concurrency(shop, script):
    together, busy, most = threading.Barrier(3), [], []

    def work(saga):
        busy.append(saga)
        most.append(len(busy))
        together.wait(30)
        busy.remove(saga)

    script.on("charge", work)
    shop.app.publish_many(("placed", {"id": id}) for id in range(12))
    shop.app.worker(concurrency=3).run(drain=True)
    assert (max(most), shop.suspended()) == (3, [])
    with pytest.raises(ConfigurationError, match="concurrency"):
        shop.app.worker(concurrency=0)


def test_async_steps_wait_together_on_one_loop(drive):
    together, loops = asyncio.Barrier(20), set()

    class Meeting(Saga):
        correlate_by, finish_with = "id", "met"

        @start_with("came")
        async def wait(self, payload):
            loops.add(asyncio.get_running_loop())
            await asyncio.wait_for(together.wait(), 30)

    meeting = drive(Meeting)
    meeting.app.publish_many(("came", {"id": id}) for id in range(20))
    meeting.app.drain()
    assert (meeting.instances.in_state("met").count(), len(loops)) == (20, 1)


def test_a_slow_step_delays_no_other_commit(shop, script):
    gate = Gate()
    script.on("charge", lambda saga: saga.correlation_id == "0" and gate.pass_through())
    shop.app.publish_many(("placed", {"id": id}) for id in range(10))
    with running(shop.app.worker(concurrency=2)):
        wait_until(lambda: shop.instances.in_state("awaiting_payment").count() == 9)
        gate.open()


def test_a_live_worker_keeps_its_lease_however_long_a_step_takes(make_shop, script):
    shop, gate = make_shop(lease=2), script.hold("charge")
    shop.publish("placed")
    with running(shop.app.worker()), running(shop.app.worker()):
        gate.wait_for_arrival()
        shop.clock.advance(3600)
        assert shop.app.sweep() == 0
        gate.open()
        wait_until(shop.state)
    assert (script.calls, shop.row("placed").tries) == (["charge"], ())


@pytest.mark.parametrize("ending", [lambda saga: None, lambda saga: 1 / 0], ids=["a result", "an error"])
def test_a_worker_that_lost_its_lease_writes_nothing(make_app, script, caplog, ending):
    def stale_step(saga):
        saga.context["by"] = "stale"
        saga.publish("withdrawn", {"id": "a"})
        ending(saga)

    # With its clock stopped, the first worker's heartbeats say nothing new, so the second takes it for dead.
    saga, later = order_saga(script), FakeClock()
    later.advance(60)
    stale = make_app(saga, clock=FakeClock(), lease=0.6)
    shop = Driver(make_app(saga, clock=later, lease=0.6), saga)
    gate = script.hold("charge", then=stale_step)
    stale.publish("placed", {"id": "a"})
    with running(stale.worker(concurrency=1)):
        gate.wait_for_arrival()
        script.on("charge", lambda saga: saga.context.update(by="heir"))
        shop.app.drain()
        before = shop.find().history()
        gate.open()
    assert (shop.state(), shop.find().context) == ("awaiting_payment", {"by": "heir"})
    assert shop.find().history() == before
    assert "no longer this worker's" in caplog.text


def test_a_worker_waits_out_a_locked_database_at_no_cost(make_app, script, engine):
    saga = order_saga(script)
    shop, gate = Driver(make_app(saga, lease=0.6), saga), script.hold("charge")
    lock = "BEGIN IMMEDIATE" if engine.name == "sqlite" else "LOCK TABLE sagaops_workers, sagaops_instances"
    shop.publish("placed")
    with running(shop.app.worker()), running(shop.app.worker()):
        gate.wait_for_arrival()
        with engine.connect() as connection:
            connection.execute(text(lock))
            gate.open()
            time.sleep(0.8)  # The outage is longer than the lease.
        wait_until(shop.state)
    assert (script.calls, shop.row("placed").attempts, shop.row("placed").tries) == (["charge"], 1, ())


def test_the_sweeper_never_shortens_a_backoff(make_shop, script):
    shop = make_shop(retries=RetryPolicy(base=1000, cap=1000), sweep_interval=0.001)
    script.breaks("charge")
    shop.send("placed")
    shop.clock.advance(499)
    assert shop.app.sweep() == 0
    shop.app.drain()
    assert script.calls == ["charge"]


def test_stop_lets_the_running_step_commit_and_leaves_the_rest_at_no_cost(shop, script):
    gate = script.hold("charge")
    shop.publish("placed", "paid")
    with running(shop.app.worker()) as worker:
        gate.wait_for_arrival()
        worker.stop()
        gate.open()
    assert (shop.state(), script.calls) == ("awaiting_payment", ["charge"])
    shop.app.drain()
    assert (shop.row("paid").attempts, shop.row("paid").tries) == (1, ())


def test_a_worker_can_be_limited_to_some_sagas(make_shop, script):
    shop = make_shop(listener("placed", heard := []))
    shop.publish("placed")
    shop.app.worker(sagas=["Listener"]).run(drain=True)
    assert (len(heard), script.calls) == (1, [])


def test_the_log_names_the_saga_the_id_and_the_event(make_shop, script, caplog):
    shop = make_shop(retries=RetryPolicy(max_attempts=2, base=0))
    script.breaks("reserve", OSError("first line\nforged line"))
    with caplog.at_level(logging.DEBUG, "sagaops"):
        shop.send("placed", "paid", id="50%s\n")
    records = [record for record in caplog.records if hasattr(record, "saga")]
    assert [(each.levelname, each.saga, each.correlation_id, each.event) for each in records] == [
        ("DEBUG", "Order", "50%s\n", "placed"),
        ("WARNING", "Order", "50%s\n", "paid"),
        ("ERROR", "Order", "50%s\n", "paid"),
    ]
    message = records[-1].getMessage()
    assert all(part in message for part in ("Order", "50%s", "paid", "OSError"))
    assert "\n" not in message


def test_the_failure_hook_hears_of_each_attempt_and_cannot_break_the_worker(make_shop, script):
    heard = []
    shop = make_shop(retries=RetryPolicy(2, base=0), on_failure=lambda attempt: heard.append(attempt) or 1 / 0)
    script.breaks("charge", error := OSError())
    shop.send("placed")
    assert [(each.attempt, each.error, each.will_retry) for each in heard] == [(1, error, True), (2, error, False)]
    assert shop.suspended() == ["a"]
