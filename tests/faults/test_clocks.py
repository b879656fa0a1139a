"""Workers whose own idea of the time is wrong."""

import os
import time
from datetime import UTC, datetime, timedelta

from tests.faults import shop
from tests.support import wait_until

LEASE = 3


def work_elsewhere(url, gateway, zone, seconds_off):
    os.environ["TZ"] = os.environ["PGTZ"] = zone
    time.tzset()
    true_time, true_time_ns = time.time, time.time_ns
    time.time = lambda: true_time() + seconds_off
    time.time_ns = lambda: true_time_ns() + seconds_off * 10**9
    shop.work(url, gateway, {"lease": LEASE, "patience": 300, "step_seconds": LEASE / 2})


def test_wrong_clocks_and_zones_bring_no_early_timeout_and_steal_no_lease(database_url, open_shop, start, gateway):
    """All who share a SQLite file share a machine and its clock, so there only the zones differ."""
    app, off = open_shop(database_url, patience=300), 600 * database_url.startswith("postgresql")
    for zone, seconds_off in (("Pacific/Kiritimati", off), ("America/St_Johns", -off), ("Asia/Kathmandu", 0)):
        start(work_elsewhere, database_url, zone, seconds_off)
    wait_until(lambda: len(app.operator.overview().workers) == 3)
    for order in range(12):
        app.publish_many(shop.events_of(order)[:2])
        time.sleep(0.02)
    wait_until(lambda: app.instances().in_state("paid").count() == 12)
    time.sleep(0.3)
    assert gateway.effects(*shop.STEPS) == {str(order): ["charge", "reserve"] for order in range(12)}
    rows = list(app.operator.rows())
    assert [row for row in rows if row.tries] == []
    for order in app.instances():
        assert abs(order.deadline - datetime.now(UTC) - timedelta(seconds=300)) < timedelta(seconds=100)
