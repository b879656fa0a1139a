"""Times each feature at one size and at ten times that size."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from sqlalchemy import text

from sagaops import App, RetryPolicy
from tests.benchmarks.ledgers import STORES, print_header, print_row, seconds_for
from tests.benchmarks.shop import EVENTS, Order, bank, chain, orders
from tests.support import FakeClock

ROUNDS = 2
FEATURES = {}


def feature(title, large, into=FEATURES):
    """The function prepares a ledger. It returns the work to time, and a check that it was done."""
    return lambda prepare: into.setdefault(prepare.__name__, (title, large, prepare))[2]


def migrated(url, *sagas, **options):
    app = App(url, sagas, **options)
    app.migrate()
    return app


def all_in(app, state, count):
    return lambda: all(app.instances(saga).in_state(state).count() == count for saga in app.sagas)


def drain_of(url, sagas, events, count, state="completed"):
    app = migrated(url, *sagas)
    app.publish_many(events)
    return app.drain, all_in(app, state, count)


@feature("Drain three-step sagas, each with a deadline", 20_000)
def in_order(url, n):
    return drain_of(url, [Order], orders(range(n)), n)


@feature("The same, shuffled and every event twice, with publishing", 20_000)
def scrambled(url, n):
    app, events = migrated(url, Order), list(orders(range(n))) * 2
    random.Random(1).shuffle(events)
    return lambda: (app.publish_many(events), app.drain()), all_in(app, "completed", n)


@feature("`async def` steps", 20_000)
def asynchronous(url, n):
    return drain_of(url, [chain("Async", EVENTS, is_async=True)], orders(range(n)), n)


@feature("100 KB contexts", 500)
def large_contexts(url, n):
    chance = random.Random(1)
    lines = [{"sku": f"{chance.getrandbits(256):x}", "quantity": number} for number in range(1100)]
    return drain_of(url, [Order], [*orders(range(n), EVENTS[:1], lines=lines), *orders(range(n), EVENTS[1:])], n)


@feature("Sagas with 50 states", 1000)
def long_chain(url, n):
    events = [f"event_{number}" for number in range(50)]
    return drain_of(url, [chain("Long", events)], orders(range(n), events), n)


@feature("Events fanned out to 20 sagas, with publishing", 2000)
def fan_out(url, n):
    app = migrated(url, *(chain(f"Saga{number}", EVENTS[:1]) for number in range(20)))
    return lambda: (app.publish_many(orders(range(n), EVENTS[:1])), app.drain()), all_in(app, "completed", n)


@feature("Repeating events for one instance", 3000)
def repeats(url, n):
    def count(self, payload):
        self.context["seen"] = self.context.get("seen", 0) + 1

    app = migrated(url, chain("Repeating", EVENTS[:2], count, repeats=True))
    app.publish_many([("placed", {"id": 1}), *(("paid", {"id": 1}, number) for number in range(n))])
    return app.drain, lambda: app.instances("Repeating").find_by_correlation(1).context["seen"] == n + 1


@feature("Timers due at once, each with a compensation", 100_000)
def timers(url, n):
    app = migrated(url, Order, clock=(clock := FakeClock()))
    app.publish_many(orders(range(n), EVENTS[:1]))
    app.drain()
    clock.advance(2 * 86400)
    return app.drain, all_in(app, "compensated", n)


@feature("Rollbacks of two steps", 20_000)
def rollbacks(url, n):
    app = migrated(url, Order)
    app.publish_many(orders(range(n), EVENTS[:2]))
    app.drain()
    app.publish_many(orders(range(n), EVENTS[2:], lost=True))
    return app.drain, all_in(app, "compensated", n)


@feature("Steps that raise three times and then pass", 10_000)
def retries(url, n):
    tries = Counter()

    def flaky(self, payload):
        tries[self.correlation_id] += 1
        if tries[self.correlation_id] < 4:
            raise ConnectionError("the gateway is down")

    saga = chain("Flaky", EVENTS[:1], flaky, retry_policy=RetryPolicy(max_attempts=4, base=0))
    return drain_of(url, [saga], orders(range(n), EVENTS[:1]), n)


def banking(url, postings):
    app = migrated(url, domains=[bank()])
    with app.database.write() as connection:
        connection.execute(text("CREATE TABLE postings (account integer, amount integer)"))

    def has_posted():
        with app.database.read() as connection:
            return connection.execute(text("SELECT count(*) FROM postings")).scalar() == postings

    return app, has_posted


@feature("`for_each` rows, each a `local` command with a reaction", 10_000)
def for_each(url, n):
    app, has_posted = banking(url, n)
    app.publish("Audited", {"accounts": n})
    return app.drain, has_posted


@feature("Process managers of three commands and two reactions", 1000)
def transfers(url, n):
    app, has_posted = banking(url, 2 * n)
    app.publish_many(orders(range(n), ["Requested"]))
    return app.drain, has_posted


@feature("`dispatch` calls, each with a reaction", 500)
def dispatches(url, n):
    app, has_posted = banking(url, n)
    return lambda: [app.dispatch("Post", {"account": number, "amount": 1}) for number in range(n)], has_posted


@feature("`publish` calls from one thread", 5000)
def single_publishes(url, n):
    app, outcomes = migrated(url, Order), []
    return lambda: outcomes.extend(
        app.publish(*e)[0].outcome for e in orders(range(n), EVENTS[:1])
    ), lambda: outcomes == ["accepted"] * n


@feature("Lines of `publish --file`, whole process", 200_000)
def publish_file(url, n):
    app = migrated(url, Order)
    lines = "".join(json.dumps({"event": e, "payload": p}) + "\n" for e, p in orders(range(n), EVENTS[:1])).encode()
    program = [Path(sys.executable).with_name("sagaops"), "--db", url, "--app", "tests.benchmarks.shop:app"]
    return (
        lambda: subprocess.run([*program, "publish", "--file", "-"], input=lines, check=True, capture_output=True),
        lambda: app.publish("placed", {"id": n - 1})[0].outcome == "duplicate",
    )


@feature("Instances pruned", 20_000)
def prune(url, n):
    app = migrated(url, Order, retention=0)
    app.publish_many(orders(range(n)))
    app.drain()
    return app.prune, all_in(app, "completed", 0)


def run(ledgers, names=(), features=FEATURES):
    print_header("Feature", "n", *(f"{store}: {what}" for store in STORES for what in ("n/10", "n")))
    for name in names or features:
        title, large, prepare = features[name]
        large //= 10 if ledgers.is_quick else 1
        cases = [(store, prepare, size) for store in STORES for size in (large // 10, large)]
        rounds = [[measure(ledgers, *case) for case in cases] for _ in range(1 if ledgers.is_quick else ROUNDS)]
        print_row(title, f"{large:,}", *(f"{min(times):.2f} s" for times in zip(*rounds, strict=True)))


def measure(ledgers, store, prepare, size):
    with ledgers.empty(store) as url:
        work, is_done = prepare(url, size)
        seconds = seconds_for(work)
        assert is_done(), f"{prepare.__name__} did not do its work"
        return seconds
