"""How often and when a step is tried again, and what waits for it."""

import asyncio

import pytest

from sagaops import RetryPolicy, Saga, during, start_with
from tests.engine.shop import DEADLINE
from tests.support import running, wait_until


def assert_delays(shop, script, name, ceilings):
    """Each try comes after half of its ceiling and by the whole of it."""
    for ceiling in ceilings:
        before = script.calls.count(name)
        shop.wait(ceiling / 2 - 0.01)
        assert script.calls.count(name) == before
        shop.wait(ceiling / 2 + 0.02)
        assert script.calls.count(name) == before + 1


def test_the_delay_doubles_up_to_the_cap(make_shop, script):
    shop = make_shop(retries=RetryPolicy(max_attempts=5, base=2, cap=12))
    script.breaks("charge")
    shop.send("placed")
    assert_delays(shop, script, "charge", [2, 4, 8, 12])
    assert (shop.fate("placed"), shop.row("placed").attempts) == ("failed", 5)


def test_half_of_the_delay_is_random(make_shop, script):
    shop = make_shop(retries=RetryPolicy(base=100, cap=100))
    script.breaks("charge")
    shop.app.publish_many(("placed", {"id": id}) for id in range(60))
    shop.app.drain()
    shop.wait(75)
    assert 60 < len(script.calls) < 120


def test_the_delay_never_overflows():
    assert RetryPolicy(max_attempts=None, base=1, cap=60).delay(10**9, 1.0) == 60


def test_a_step_has_three_attempts_by_default(make_shop, script):
    shop = make_shop(retries=None)
    script.breaks("charge")
    shop.send("placed")
    assert_delays(shop, script, "charge", [10, 20])
    assert (shop.fate("placed"), RetryPolicy().cap) == ("failed", 30)


def test_a_compensation_has_ten_attempts_by_default(make_shop, script):
    shop = make_shop(retries=None)
    script.breaks("refund")
    shop.send("placed", "withdrawn")
    assert_delays(shop, script, "refund", [5, 10, 20, 40, 80, 160, 320, 600, 600])
    assert (shop.fate("refund"), shop.row("refund").attempts) == ("failed", 10)


def test_a_steps_policy_wins_over_the_sagas(drive):
    class Flaky(Saga):
        correlate_by, finish_with = "id", "done"
        retry_policy = RetryPolicy(max_attempts=2, base=0)

        @start_with("opened")
        def begin(self, payload): ...

        @during("open", on="plain")
        def plain(self, payload):
            raise OSError

        @during("open", on="patient", retry_policy=RetryPolicy(max_attempts=5, base=0))
        def patient(self, payload):
            raise OSError

    flaky = drive(Flaky)
    for event, attempts in {"plain": 2, "patient": 5}.items():
        flaky.send("opened", event, id=event)
        assert flaky.row(event, event).attempts == attempts


@pytest.mark.parametrize(
    ("retry_on", "attempts"), [(None, [3, 3, 1, 1]), ([], [1, 1, 1, 1]), ([LookupError], [3, 1, 1, 1])]
)
def test_retry_on_picks_the_errors_that_are_tried_again(make_shop, script, retry_on, attempts):
    shop = make_shop(retries=RetryPolicy(base=0, retry_on=retry_on))
    for id, error in enumerate([KeyError(), ValueError(), SystemExit(), asyncio.CancelledError()]):
        script.breaks("charge", error)
        shop.send("placed", id=id)
    assert [shop.row("placed", id).attempts for id in range(4)] == attempts
    assert len(shop.suspended()) == 4


def test_a_list_of_policies_is_tried_in_order_and_counted_separately(make_shop, script):
    shop = make_shop(retries=[RetryPolicy(3, base=0, retry_on=[KeyError]), RetryPolicy(4, base=0)])
    errors = iter([KeyError, OSError, OSError, KeyError, OSError, KeyError, OSError])

    def charge(saga):
        raise next(errors)

    script.on("charge", charge)
    shop.send("placed")
    assert (shop.fate("placed"), shop.row("placed").attempts) == ("failed", 6)


def test_unbounded_retries_go_on_and_keep_a_bounded_record(make_shop, script):
    def charge(saga):
        if len(script.calls) < 60:
            raise OSError(f"try {len(script.calls)}")

    shop = make_shop(retries=RetryPolicy(max_attempts=None, base=0))
    script.on("charge", charge)
    shop.send("placed")
    row = shop.row("placed")
    assert (row.status, row.attempts, row.error, len(row.tries)) == ("processed", 60, None, 20)
    assert (row.tries[0].message, row.tries[-1].message) == ("try 1", "try 59")


def test_counts_outlive_the_app(make_shop, script):
    script.breaks("charge")
    make_shop(retries=None).send("placed")
    make_shop(retries=None).wait(10)
    (shop := make_shop(retries=None)).wait(20)
    assert (shop.fate("placed"), len(script.calls)) == ("failed", 3)


def test_each_attempt_is_kept_with_its_error_time_and_worker_also_after_a_resume(shop, script):
    script.breaks("charge", KeyError("card"))
    shop.publish("placed")
    (worker := shop.app.worker()).run(drain=True)
    failed_at = shop.clock.now
    script.mend()
    shop.find().resume()
    shop.wait(5)
    (attempt,) = shop.row("placed").tries
    assert (attempt.error_type, attempt.message, attempt.worker) == ("KeyError", "'card'", worker.id)
    assert attempt.at.timestamp() == failed_at


def test_a_failed_row_suspends_its_instance_and_no_other(shop, script):
    shop.send("placed")
    script.breaks("reserve")
    shop.send("paid")
    shop.send("noted", "withdrawn")
    shop.send("placed", "noted", id="b")
    assert (shop.suspended(), shop.state()) == (["a"], "awaiting_payment")
    assert [shop.fate("noted"), shop.fate("withdrawn"), shop.fate("noted", "b")] == ["pending", "pending", "processed"]
    error = shop.row("paid").error
    assert error.startswith("Traceback")
    assert "in reserve" in error
    assert error.endswith("ConnectionError: the gateway is down\n")


def test_a_failed_start_suspends_and_can_be_resumed(shop, script):
    script.breaks("charge")
    shop.send("placed", "paid")
    assert (shop.suspended(), shop.state()) == (["a"], None)
    script.mend()
    assert shop.find().resume()
    shop.app.drain()
    assert (shop.suspended(), shop.state()) == ([], "awaiting_shipment")


def test_a_step_in_backoff_keeps_its_turn(make_shop, script):
    shop = make_shop(retries=RetryPolicy(base=4 * DEADLINE, cap=4 * DEADLINE))
    script.breaks("reserve")
    shop.send("placed", "paid")
    shop.send("noted")
    shop.wait(DEADLINE + 1)
    assert (script.calls, shop.suspended()) == (["charge", "reserve"], [])
    script.mend()
    shop.wait(3 * DEADLINE)
    assert script.calls == ["charge", "reserve", "reserve", "note"]


def test_a_running_worker_wakes_for_a_retry(make_shop, script):
    shop = make_shop(retries=RetryPolicy(max_attempts=2))
    script.breaks("charge")
    shop.send("placed")
    with running(shop.app.worker()):
        shop.clock.advance(10)
        wait_until(shop.suspended)


def test_any_error_can_be_recorded(shop, script):
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError

    class Falsy(Exception):
        def __len__(self):
            return 0

    errors = {
        r"nul\x00 \ud800": ValueError("nul\0 \ud800"),
        "characters left out": ValueError("x" * 2**20),
        "Unprintable": Unprintable(),
        "Falsy": Falsy(),
        "inner": ExceptionGroup("outer", [KeyError("inner")]),
    }
    for id, (shown, error) in enumerate(errors.items()):

        def charge(saga, error=error):
            raise error

        script.on("charge", charge)
        shop.send("placed", id=id)
        assert shop.fate("placed", id) == "failed"
        assert shown in shop.row("placed", id).error
