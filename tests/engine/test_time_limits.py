"""Code that hangs is cut off at its time limit, and nothing that it does afterwards counts."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
from sqlalchemy import text

from sagaops import (
    FAIL,
    App,
    ConfigurationError,
    DefinitionError,
    Domain,
    RetryPolicy,
    Saga,
    StepEndedError,
    StepTimeout,
    WorkerStuckError,
    compensation,
    during,
    start_with,
)
from sagaops.testing import Harness
from sagaops_engine.runtime.calling import timekeeper
from tests.engine.shop import NO_RETRY, Driver, Gate, domain_of, ledger, order_saga
from tests.support import running, wait_until

LIMIT = 0.15


@pytest.fixture
def gate():
    """Where code hangs until the test is over."""
    made = Gate()
    yield made
    made.open()
    wait_until(lambda: timekeeper.count_abandoned() == 0)


@pytest.fixture
def quick_cancel(monkeypatch):
    monkeypatch.setattr(timekeeper, "CANCEL_SECONDS", 0.2)


@pytest.fixture
def make_single(make_single):
    return partial(make_single, time_limit=LIMIT)


def error_of(call):
    try:
        call()
    except Exception as error:
        return error


def test_a_step_that_hangs_fails_with_a_traceback_of_where_it_was(make_shop, script, gate):
    shop = make_shop(time_limit=LIMIT)
    script.on("charge", lambda saga: gate.pass_through())
    shop.send("placed")
    row = shop.row("placed")
    assert (row.status, row.tries[0].error_type) == ("failed", "StepTimeout")
    assert row.tries[0].frame == "tests.engine.shop.Gate.pass_through"
    assert "may still take effect" in row.tries[0].message
    assert 'act("charge", self, payload)' in row.error
    assert "sagaops_engine/runtime" not in row.error


def test_the_retry_commits_in_the_freed_slot_and_the_late_try_changes_nothing(make_single, gate):
    tries, late = [], []

    def step(self, payload):
        tries.append(self)
        self.context["try"] = len(tries)
        if len(tries) == 1:
            gate.pass_through()
            verbs = (lambda: self.publish("x", {}), lambda: self.transition_to("done"), self.fail)
            late.extend([type(error_of(verb)) for verb in verbs])

    single = make_single(step, RetryPolicy(2, base=0, retry_on=[StepTimeout]))
    single.publish("go")
    with running(single.app.worker(concurrency=1)):
        wait_until(single.state)
        gate.open()
        wait_until(lambda: timekeeper.count_abandoned() == 0)
    assert late == [StepEndedError] * 3
    assert (single.find().context, [row.name for row in ledger(single.app)]) == ({"try": 2}, ["go"])


def test_an_async_step_is_cancelled_and_may_clean_up(make_single):
    cleaned = []

    async def step(self, payload):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    single = make_single(step)
    single.send("go")
    row = single.row("go")
    assert (cleaned, row.tries[0].error_type, row.tries[0].abandoned) == ([True], "StepTimeout", False)
    assert "await asyncio.sleep(60)" in row.error


async def blocks_the_loop(gate):
    gate.pass_through()


async def swallows_its_cancellation_and_returns(gate):
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(60)


async def swallows_its_cancellation_and_goes_on(gate):
    await swallows_its_cancellation_and_returns(gate)
    await asyncio.sleep(60)


async def hangs_in_a_thread(gate):
    await asyncio.to_thread(gate.pass_through)


@pytest.mark.usefixtures("quick_cancel")
@pytest.mark.parametrize(
    "hang",
    [blocks_the_loop, swallows_its_cancellation_and_returns, swallows_its_cancellation_and_goes_on, hangs_in_a_thread],
)
def test_an_async_step_that_cannot_be_cancelled_is_abandoned_and_the_next_one_runs(make_single, gate, hang):
    async def step(self, payload):
        if payload["id"] == "a":
            await hang(gate)

    single = make_single(step)
    single.publish("go")
    single.publish("go", id="b")
    single.app.worker(concurrency=1).run(drain=True)
    row = single.row("go")
    assert (row.status, row.tries[0].error_type, single.state("b")) == ("failed", "StepTimeout", "done")
    assert row.tries[0].abandoned
    assert hang.__name__ in row.error


@pytest.mark.usefixtures("quick_cancel")
def test_steps_that_waited_for_a_blocked_loop_run_on_its_replacement(make_single, gate):
    async def step(self, payload):
        if payload["id"] == "a":
            gate.pass_through()

    single = make_single(step)
    single.publish("go")
    with running(single.app.worker()):
        gate.wait_for_arrival()
        single.publish("go", id="b")
        wait_until(lambda: single.state("b"))
    assert single.row("go", "b").tries == ()


def test_a_compensation_that_hangs_suspends_the_rollback(make_shop, script, gate):
    shop = make_shop(time_limit=LIMIT)
    script.on("refund", lambda saga: gate.pass_through())
    shop.send("placed", "withdrawn")
    assert (shop.suspended(), shop.row("refund").tries[0].error_type) == (["a"], "StepTimeout")


@pytest.mark.parametrize(
    ("retry", "marks"),
    [
        (lambda saga: None, {"withdrawn": "abandoned"}),
        (lambda saga: saga.fail("no"), {"placed": "abandoned"}),
        (lambda saga: 1 / 0, {"placed": "uncommitted"}),
    ],
    ids=["the retry commits", "the retry gives up", "the retry fails"],
)
def test_a_rollback_after_an_abandoned_try_waits_for_ack(make_shop, script, gate, retry, marks):
    shop = make_shop(retries=RetryPolicy(2, base=0), time_limit=LIMIT)
    script.on("charge", lambda saga: retry(saga) if script.calls.count("charge") > 1 else gate.pass_through())
    shop.send("placed")
    if shop.state() == "awaiting_payment":
        shop.send("withdrawn")
    elif shop.suspended():
        shop.find().compensate()
        shop.app.drain()
    assert shop.state() == "compensated"
    assert {row.name: row.attention for row in shop.find().history() if row.attention} == marks
    assert shop.app.operator.overview().unacknowledged == 1


def test_an_abandoned_start_of_a_later_run_is_remembered_until_its_rollback(make_app, gate):
    class Visit(Saga):
        correlate_by, finish_with = "id", "over"

        @start_with("came", again=True, time_limit=LIMIT, retry_policy=RetryPolicy(1, then=FAIL))
        def greet(self, payload):
            if payload["hangs"]:
                gate.pass_through()

    app = make_app(Visit)
    for hangs in (False, True):
        app.publish("came", {"id": "a", "hangs": hangs}, event_id=str(hangs))
        app.drain()
    assert [row.attention for row in app.operator.find("a").history()] == [None, "abandoned"]


def test_a_rollback_after_a_try_that_was_cancelled_cleanly_needs_no_ack(make_single):
    async def step(self, payload):
        tries.append(True)
        await asyncio.sleep(60 if len(tries) == 1 else 0)
        self.fail()

    tries, single = [], make_single(step, RetryPolicy(2, base=0))
    single.send("go")
    assert (single.state(), single.row("go").attention) == ("compensated", None)


@pytest.mark.parametrize("limit", [None, timedelta(days=365), 60])
def test_a_local_commands_own_limit_wins_and_the_database_allows_as_long(make_app, script, engine, limit):
    allowed = []

    def work(command, _):
        time.sleep(0.08)
        if engine.name == "postgresql":
            setting = "SELECT setting FROM pg_settings WHERE name = 'idle_in_transaction_session_timeout'"
            allowed.append(int(command.connection.execute(text(setting)).scalar()) / 1000)

    script.on("Take", work)
    make_app(domains=[domain_of(script, {"Take": []}, time_limit=limit)], time_limit=0.001).dispatch("Take")
    assert script.calls == ["Take"]
    assert all(60 < seconds < 120 if limit == 60 else seconds == 0 or seconds > 86400 for seconds in allowed)


def test_a_once_command_that_hangs_is_in_doubt(sqlite_url, script, gate):
    bank = domain_of(script, {"Pay": ["Paid"]}, effect="once")
    bank.policy("Paying", on="due", trigger="Pay")
    app = App(sqlite_url, domains=[bank], time_limit=LIMIT)
    script.on("Pay", lambda *_: gate.pass_through())
    app.publish("due", {})
    app.drain()
    assert ([row.status for row in ledger(app)], script.calls) == (["in_doubt"], ["Pay"])


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


@pytest.mark.parametrize("where", ["in Python", "in a statement"])
def test_a_local_command_that_hangs_rolls_back_and_frees_its_locks(make_app, script, engine, gate, where):
    late = []

    def hang(command, _):
        connection = command.connection
        driver = connection.connection.driver_connection
        connection.execute(text("UPDATE stock SET count = 0"))
        open_cursor = connection.execute(text("SELECT * FROM stock"))
        if where == "in a statement":
            error_of(lambda: connection.execute(text(ENDLESS if engine.name == "sqlite" else "SELECT pg_sleep(60)")))
        gate.pass_through()
        late.append(error_of(lambda: connection.execute(text("DELETE FROM stock"))))
        late.append(error_of(lambda: driver.execute("DELETE FROM stock")))
        del open_cursor

    app = make_app(domains=[domain_of(script, {"Take": []})], time_limit=LIMIT)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE stock (count integer)"))
        connection.execute(text("INSERT INTO stock VALUES (5), (5), (5)"))
    script.on("Take", hang)
    with pytest.raises(StepTimeout) as timeout:
        app.dispatch("Take")
    with engine.begin() as connection:
        connection.execute(text("UPDATE stock SET count = count + 1"))
    gate.open()
    wait_until(lambda: len(late) == 2)
    with engine.begin() as connection:
        assert connection.execute(text("SELECT count FROM stock")).scalars().all() == [6, 6, 6]
    assert (all(late), timeout.value.abandoned, [row.status for row in ledger(app)]) == (True, False, ["failed"])


def test_a_for_each_that_hangs_is_tried_again_by_the_same_worker(make_app, script, gate):
    tries = []

    def rows(connection, payload):
        tries.append(True)
        if len(tries) == 1:
            gate.pass_through()
        return [{"id": 1}]

    bank = domain_of(script, {"Note": []})
    bank.policy("Noting", on="seen", trigger="Note", for_each=rows)
    app = make_app(domains=[bank], time_limit=LIMIT)
    app.publish("seen", {})
    app.drain()
    assert (script.calls, ledger(app)[0].tries[0].error_type) == (["Note"], "StepTimeout")


@pytest.mark.parametrize("is_async", [False, True])
def test_dispatch_raises_the_timeout_to_its_caller(sqlite_url, gate, is_async):
    async def sleep(command):
        await asyncio.sleep(60)

    bank = Domain("Bank")
    bank.command("Pay", effect="idempotent")(sleep if is_async else lambda command: gate.pass_through())
    with pytest.raises(StepTimeout) as timeout:
        App(sqlite_url, domains=[bank], time_limit=LIMIT).dispatch("Pay")
    assert timeout.value.abandoned is not is_async


def test_without_a_limit_dispatch_uses_the_callers_thread(sqlite_url, script):
    threads = []
    script.on("Pay", lambda *_: threads.append(threading.current_thread()))
    App(sqlite_url, domains=[domain_of(script, {"Pay": []})], time_limit=None).dispatch("Pay")
    assert threads == [threading.current_thread()]


def test_the_harness_cuts_off_a_step_on_the_tests_own_thread(script):
    threads = []
    script.on("charge", lambda saga: threads.append(threading.current_thread()) or time.sleep(60))
    app = App("unused.db", [order_saga(script)], time_limit=LIMIT)
    with Harness(app) as harness, pytest.raises(StepTimeout, match="may still take effect"):
        harness.publish("placed", {"id": "a"})
    assert threads == [threading.current_thread()]


def test_the_harness_rolls_back_a_local_command_that_hangs(script):
    script.on("Pay", lambda *_: time.sleep(60))
    app = App("unused.db", domains=[domain_of(script, {"Pay": ["Paid"]})], time_limit=LIMIT)
    with Harness(app) as harness:
        with pytest.raises(StepTimeout):
            harness.dispatch("Pay")
        assert harness.published("Paid") == []


def test_a_worker_with_too_many_abandoned_threads_stops(make_single, gate):
    single = make_single(lambda self, payload: gate.pass_through(), RetryPolicy(None, base=0), time_limit=0.01)
    single.app.publish_many(("go", {"id": number}) for number in range(8))
    with pytest.raises(WorkerStuckError, match="Restart"):
        single.app.worker(concurrency=8).run()


@pytest.mark.parametrize("limit", [0, -1, "5m", float("nan"), True])
def test_a_time_limit_is_a_length_of_time_or_none(limit):
    with pytest.raises(ConfigurationError, match="time_limit"):
        App("unused.db", time_limit=limit)


def test_a_steps_own_limit_wins_over_the_apps(sqlite_url, gate):
    class Slow(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("go", compensate="undo", time_limit=None)
        def go(self, payload):
            time.sleep(LIMIT)

        @during("going", on="stop", time_limit=timedelta(minutes=1))
        def stop(self, payload):
            time.sleep(LIMIT)
            self.fail()

        @compensation(retry_policy=NO_RETRY, time_limit=LIMIT)
        def undo(self):
            gate.pass_through()

    slow = Driver(App(sqlite_url, [Slow], time_limit=0.001), Slow)
    slow.send("go", "stop")
    assert f"time limit of {LIMIT} s" in slow.row("undo").tries[0].message


def test_a_bad_limit_names_its_step():
    step = start_with("go", time_limit=0)(lambda self, payload: None)
    with pytest.raises(DefinitionError, match=r"Hasty\.go.*time_limit must be more than zero"):
        type("Hasty", (Saga,), {"correlate_by": "id", "finish_with": "done", "go": step})


def test_a_stopping_worker_says_what_it_waits_for_and_leaves_after_its_grace(make_shop, script, gate, caplog):
    shop = make_shop()
    script.on("charge", lambda saga: gate.pass_through())
    shop.publish("placed")
    with caplog.at_level(logging.INFO, "sagaops"), running(shop.app.worker(grace=0.4)):
        gate.wait_for_arrival()
    assert "more for Order 'a' placed (running for" in caplog.text
    assert shop.row("placed").tries[0].error_type == "WorkerLostError"
    script.mend()
    shop.app.drain()  # Its one allowed attempt has not been used up.
    assert shop.state() == "awaiting_payment"
