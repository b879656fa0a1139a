"""Works at full speed for ten minutes, to see whether dead rows wear the claims down."""

import time

from tests.benchmarks.features import migrated
from tests.benchmarks.ledgers import STORES, print_header, print_row
from tests.benchmarks.shop import Order, orders

MINUTES, WAVE = 10, 2000


def run(ledgers, names=()):
    print_header("Sagas a second in minute", *range(1, MINUTES + 1))
    for store in names or STORES:
        with ledgers.empty(store) as url:
            print_row(store, *(f"{rate:,.0f}" for rate in _rates(migrated(url, Order))))


def _rates(app):
    done = 0
    for _ in range(MINUTES):
        started, before = time.monotonic(), done
        while time.monotonic() - started < 60:
            app.publish_many(orders(range(done, done + WAVE)))
            app.worker().run(drain=True)
            done += WAVE
        yield (done - before) / (time.monotonic() - started)
    assert app.instances(Order).in_state("completed").count() == done
