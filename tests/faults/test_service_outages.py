"""Four worker processes and a provider that goes down or has limits.

With SAGAOPS_TEST_SCALE=1 they have their full size: 40,000 orders in a ten-minute outage.
Run them with `pytest -m long -s`, which prints the figures.
"""

import os
import socket
import time
from bisect import bisect_left
from contextlib import closing

import pytest

from tests.engine.processes import started
from tests.faults.provider import Provider, make_shop, serve, work
from tests.support import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

SCALE = float(os.environ.get("SAGAOPS_TEST_SCALE", "0.05"))
WORKERS, BUGS, LEASE = 4, 50, 6


@pytest.fixture
def provider(cleanup):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cleanup.enter_context(started(serve, listener))
        return Provider(listener.getsockname()[1])


@pytest.fixture
def open_fleet(database_url, cleanup, provider):
    def make(limits, **settings):
        app = cleanup.enter_context(closing(make_shop(database_url, provider, limits, **settings)))
        app.migrate()
        workers = [
            cleanup.enter_context(started(work, database_url, provider, limits, settings)) for _ in range(WORKERS)
        ]
        wait_until(lambda: app.operator.overview().live_workers == WORKERS, 120)
        return app, workers

    return make


def place(app, numbers, buggy=()):
    """An order with no currency makes the step raise a KeyError."""
    app.publish_many([("placed", {"id": n} | ({} if n in buggy else {"currency": "EUR"})) for n in numbers])


def status_of(app, saga):
    return next(each for each in app.operator.overview().sagas if each.name == saga)


def poll(condition, seconds):
    """Seldom enough to take little from the workers."""
    return wait_until(lambda: condition() or time.sleep(0.1), seconds)


def most_in_a_second(calls):
    times = sorted(call.at for call in calls)
    return max(bisect_left(times, at + 1) - position for position, at in enumerate(times))


def test_an_outage_needs_no_operator(open_fleet, provider):
    orders, seconds = int(40_000 * SCALE), 600 * SCALE
    app, _ = open_fleet({}, timeout=seconds * 0.75)
    buggy = range(0, orders, orders // BUGS)[:BUGS]
    provider.set(is_up=False)
    began = time.monotonic()
    for part in range(20):  # A quarter comes at once, and the rest during the first half of the outage.
        place(app, range(orders * part // 20, orders * (part + 1) // 20), buggy)
        time.sleep(max(0, began + seconds / 30 * (part - 4) - time.monotonic()))
    time.sleep(max(0, began + seconds - time.monotonic()))

    overview = app.operator.overview()
    (stripe,) = overview.services
    line, why = stripe.summary(overview.at), app.operator.find(orders // 2 + 1).why().sentences
    assert (stripe.condition, stripe.last_error) == ("down", "ConnectionResetError: the provider hung up")
    assert stripe.waiting.value >= orders - BUGS - 1
    assert "waiting for the service stripe" in why[0] and "stripe down for" in why[1]

    provider.set(seconds=0.02, capacity=12)
    came_back = time.monotonic()
    poll(lambda: (each := status_of(app, "Order")).active == each.suspended, 600)
    took, calls = time.monotonic() - came_back, provider.calls()
    served = [call for call in calls if call.was_served]
    by_second = [sum(n <= call.at - served[0].at < n + 1 for call in served) for n in range(6)]
    print(f"\n{line}\n{len(calls) - len(served)} calls in the outage; all done {took:.0f} s after its end")
    print(f"calls in each of the first seconds: {by_second}; at most {max(c.at_once for c in served)} at once")
    assert len(calls) - len(served) < 200
    assert provider.collapses() == []
    assert {state: n for state, n in status_of(app, "Order").states.items() if n} == {
        "done": orders - BUGS,
        "charging": BUGS,
    }
    assert sorted(int(each.correlation_id) for each in app.instances().suspended()) == list(buggy)
    assert len(served) == len({call.order for call in served}) == orders - BUGS
    assert all(count <= 1 + (30 << second) for second, count in enumerate(by_second))


def assert_all_are_paid_at_their_first_attempt(app, orders):
    poll(lambda: (each := status_of(app, "Order")).total == orders and each.active == each.suspended, 600)
    assert {state: n for state, n in status_of(app, "Order").states.items() if n} == {"done": orders}
    assert {row.attempts for row in app.operator.rows().where("name:charge")} == {1}


@pytest.mark.parametrize("limits", [{"concurrency": 12}, {}], ids=["declared", "unknown"])
def test_the_backlogs_return_keeps_within_what_the_provider_can_take(open_fleet, provider, limits):
    orders = 1000
    app, _ = open_fleet(limits)
    provider.set(is_up=False)
    place(app, range(orders))
    poll(lambda: (each := app.operator.overview().services[0]).is_down and each.waiting.value >= orders - 1, 60)
    provider.set(seconds=0.1, capacity=12)
    poll(lambda: provider.collapses() or not status_of(app, "Order").active, 600)
    assert provider.collapses() == []
    assert_all_are_paid_at_their_first_attempt(app, orders)


def test_an_outage_that_begins_under_full_load_needs_no_operator(open_fleet, provider):
    orders = int(80_000 * SCALE)
    app, _ = open_fleet({})
    provider.set(seconds=0.1)
    place(app, range(orders))
    poll(lambda: status_of(app, "Order").states.get("done", 0) >= orders // 3, 600)
    provider.set(is_up=False)
    went_down = time.monotonic()
    poll(lambda: app.operator.overview().services[0].is_down, 60)
    known_at = time.monotonic()
    time.sleep(200 * SCALE)
    calls = provider.calls()
    cut_off = sum(not call.was_served and call.at < went_down for call in calls)
    in_outage = sum(call.at >= went_down for call in calls)
    print(f"\nit cut off {cut_off} calls, and {in_outage} more reached it; {max(c.at_once for c in calls)} at once")
    provider.set(seconds=0.1)
    assert_all_are_paid_at_their_first_attempt(app, orders)
    assert cut_off > 0
    # Those that had been admitted are still made. After them come only probes.
    assert in_outage < orders / 8
    assert sum(call.at > known_at + 2 for call in calls) <= 4 + 200 * SCALE / 25


@pytest.mark.parametrize(("call_seconds", "possible"), [(0.05, 10), (1, 5)], ids=["rate binds", "concurrency binds"])
def test_the_limits_hold_across_the_fleet_and_are_used(open_fleet, provider, call_seconds, possible):
    app, _ = open_fleet({"concurrency": 5, "per_second": 10})
    orders = int(possible * max(15, 60 * SCALE))
    provider.set(seconds=call_seconds)
    place(app, range(orders))
    time.sleep(orders / possible)  # It cannot be done sooner, and polling would compete with the workers.
    poll(lambda: status_of(app, "Order").states.get("done") == orders, 300)
    calls = provider.calls()
    rate = (orders - 5) / (calls[-1].at - calls[4].at)
    at_once, in_a_second = max(call.at_once for call in calls), most_in_a_second(calls)
    print(
        f"\n{rate:.2f} calls a second of {possible} possible; at most {at_once} at once and {in_a_second} in a second"
    )
    assert (len(calls), at_once <= 5, in_a_second <= 10) == (orders, True, True)
    assert rate >= 0.9 * possible


def test_a_killed_workers_share_comes_back_within_the_lease(open_fleet, provider):
    app, workers = open_fleet({"concurrency": 5, "per_second": 10}, lease=LEASE)
    provider.set(seconds=50)
    place(app, range(20))
    running = poll(lambda: (tries := app.operator.overview().running)[4:] and tries, 60)
    victim = next(each for each in workers if f":{each.pid}:" in running[0].worker)
    share = sum(each.worker == running[0].worker for each in running)
    victim.kill()
    killed_at = time.monotonic()
    calls = poll(lambda: (found := provider.calls())[4 + share :] and found, 40)
    print(f"\nits {share} places were in use again from {calls[5].at - killed_at:.1f} s, with a lease of {LEASE} s")
    assert max(call.at_once for call in calls) == 5
    assert calls[5].at - killed_at <= LEASE
