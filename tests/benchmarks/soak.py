"""Works at full speed for ten minutes, to see whether dead rows wear the claims down."""

import time

from tests.benchmarks.features import migrated
from tests.benchmarks.ledgers import STORES, print_header, print_row
from tests.benchmarks.shop import Order, orders

PERIODS, WAVE = 10, 2000


def run(ledgers, names=()):
    period = 4 if ledgers.is_quick else 60
    print_header(f"Sagas a second, in each {period} s", *range(1, PERIODS + 1))
    for store in names or STORES:
        with ledgers.empty(store) as url:
            print_row(store, *(f"{rate:,.0f}" for rate in _rates(migrated(url, Order), period)))


def _rates(app, period):
    done = 0
    for _ in range(PERIODS):
        started, before = time.monotonic(), done
        while time.monotonic() - started < period:
            app.publish_many(orders(range(done, done + WAVE)))
            app.worker().run(drain=True)
            done += WAVE
        yield (done - before) / (time.monotonic() - started)
    assert app.instances(Order).in_state("completed").count() == done
