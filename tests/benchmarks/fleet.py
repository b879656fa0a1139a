"""Many processes on one ledger, with a proxy that puts PostgreSQL a network away."""

import multiprocessing
import random
import statistics
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count

import psycopg
from sqlalchemy import text

from sagaops import App, Domain, Saga, Service, start_with
from tests.benchmarks.ledgers import STORES, print_header, print_row, seconds_for
from tests.delaying import delaying
from tests.support import running, wait_until

NEAR, DISTANT, FAR = 0.001, 0.005, 0.035
"""Seconds each way."""
STEPS, COMMANDS, STARTED_AT = range(3)
PARTS = {}
processes = multiprocessing.get_context("spawn")
tally = None
"""In each child process: what it has run, in memory that it shares with the benchmark."""


class Timed(Saga):
    correlate_by = "id"
    finish_with = "done"

    @start_with("timed")
    def run(self, payload):
        tally[STARTED_AT] = time.monotonic()
        if seconds := payload.get("seconds"):
            time.sleep(seconds)
        tally[STEPS] += 1


class Neighbour(Saga):
    correlate_by = "id"
    finish_with = "done"

    @start_with("neighbour")
    def run(self, payload):
        until = time.thread_time() + payload["cpu_seconds"]
        while time.thread_time() < until:
            sum(range(1000))
        tally[STEPS] += 1


gateway = Service("gateway")


class Payment(Saga):
    correlate_by = "id"
    finish_with = "done"

    @start_with("ordered", uses=gateway)
    def charge(self, payload):
        raise ConnectionError


books = Domain("Books")


@books.command("Enter", effect="local")
def enter(command, id):
    command.connection.execute(text("INSERT INTO entries VALUES (:id)"), {"id": id})
    tally[COMMANDS] += 1


@books.command("Wire", effect="once")
def wire(command, id):
    time.sleep(0.01)
    tally[COMMANDS] += 1


books.policy("Entries", on="sold", trigger="Enter")
books.policy("Wires", on="owed", trigger="Wire")


def open_app(url, sagas=(Timed, Neighbour)):
    return App(url, sagas, domains=[books])


def work_with_service(url):
    open_app(url, [Timed, Payment]).worker().run()


def work(url, options):
    open_app(url).worker(**options).run()


def keep_dispatching(url):
    app = open_app(url)
    for number in count():
        app.dispatch("Enter", {"id": number})


def _child(shared, go, function, *arguments):
    global tally
    tally = shared
    go.wait()
    function(*arguments)


@contextmanager
def children(*calls):
    """Runs each function in a process, all from the same moment. Gives their tallies."""
    go, tallies = processes.Barrier(len(calls) + 1), [processes.RawArray("d", 3) for _ in calls]
    with ExitStack() as stack:
        for shared, call in zip(tallies, calls, strict=True):
            child = processes.Process(target=_child, args=(shared, go, *call))
            child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        go.wait()
        yield tallies


@contextmanager
def ledger(ledgers, store="postgresql", **backlogs):
    """Its URL, and an app that reaches it directly. Each backlog is a number of events and their fields."""
    with ledgers.empty(store) as url, closing(open_app(url)) as app:
        app.migrate()
        with app.database.write(for_user_code=True) as connection:
            connection.execute(text("CREATE TABLE entries (id integer)"))
        for event, (size, fields) in backlogs.items():
            app.publish_many((event, {"id": number, **fields}) for number in range(size))
        yield url, app


def rates(tallies, seconds, *kinds):
    """A second, for each kind of work. It begins to count soon after every process has done some."""
    wait_until(lambda: all(each[STEPS] or each[COMMANDS] for each in tallies))
    time.sleep(0.5)

    def totals():
        return [sum(each[kind] for each in tallies) for kind in kinds]

    before, started = totals(), time.monotonic()
    time.sleep(seconds)
    return [(now - then) / (time.monotonic() - started) for now, then in zip(totals(), before, strict=True)]


def round_trip_seconds(url):
    with psycopg.connect(url, autocommit=True) as connection:
        return statistics.median(seconds_for(lambda: connection.execute("SELECT 1")) for _ in range(200))


def part(function):
    return PARTS.setdefault(function.__name__, function)


@part
def scaling(ledgers, seconds):
    def steps_per_second(proxy, ledger_count):
        backlog = (round(3000 * (seconds + 2) / ledger_count), {"seconds": 0.05})
        with ExitStack() as stack:
            urls = [stack.enter_context(ledger(ledgers, timed=backlog))[0] for _ in range(ledger_count)]
            workers = [(work, proxy.url_for(urls[number % ledger_count]), {"concurrency": 16}) for number in range(8)]
            return rates(stack.enter_context(children(*workers)), seconds, STEPS)[0]

    with delaying(ledgers.server.port, NEAR) as proxy:
        shared, apart = steps_per_second(proxy, 1), steps_per_second(proxy, 8)
    title = "8 workers of 16 slots, 50 ms steps: one ledger against eight"
    yield title, f"{shared / apart:.2f} ({shared:,.0f} and {apart:,.0f} steps a second)"


@part
def neighbours(ledgers, seconds):
    def p95_delay(near, other=None, cpu_seconds=0):
        with ledger(ledgers, neighbour=(20_000 if other else 0, {"cpu_seconds": cpu_seconds})) as (url, app):
            neighbour = [(work, other.url_for(url), {"sagas": ["Neighbour"]})] if other else []
            with children((work, near.url_for(url), {"sagas": ["Timed"]}), *neighbour) as (own, *_):
                delays = [start_delay(app, own, number) for number in range(10 + 20 * seconds)]
        return statistics.quantiles(delays[10:], n=20)[-1] * 1000

    with delaying(ledgers.server.port, NEAR) as near, delaying(ledgers.server.port, FAR) as far:
        idle, beside_busy, beside_far = p95_delay(near), p95_delay(near, near, 0.02), p95_delay(near, far)
    yield "A saga's p95 start delay", f"{idle:.1f} ms"
    yield "The same, while another worker runs 64 CPU-bound steps", f"{beside_busy / idle:.1f}×"
    yield "The same, while a busy worker is 35 ms away", f"{beside_far / idle:.1f}×"


def start_delay(app, worker_tally, number):
    time.sleep(random.uniform(0.02, 0.04))
    published_at = time.monotonic()
    app.publish("timed", {"id": number})
    wait_until(lambda: worker_tally[STEPS] > number)
    return worker_tally[STARTED_AT] - published_at


@part
def dispatching(ledgers, seconds):
    def per_second(proxy, callers):
        with ledger(ledgers) as (url, _), children(*[(keep_dispatching, proxy.url_for(url))] * callers) as tallies:
            return rates(tallies, seconds, COMMANDS)[0]

    with delaying(ledgers.server.port, DISTANT) as proxy:
        one, eight = per_second(proxy, 1), per_second(proxy, 8)
    yield "8 dispatching processes against one, 5 ms each way", f"{eight / one:.1f}× ({eight:,.0f} a second)"


@part
def local_commands(ledgers, seconds):
    def per_second(store, proxy, **backlogs):
        with ledger(ledgers, store, **backlogs) as (url, _):
            with children((work, proxy.url_for(url) if store == "postgresql" else url, {})) as tallies:
                measured = rates(tallies, seconds, STEPS, COMMANDS)
            if tallies[0][STEPS] >= steps[0] or tallies[0][COMMANDS] >= commands[0]:
                raise SystemExit("A backlog ran out, so its rate is too low. Make it larger.")
            return measured

    steps, commands = (30_000 * (seconds + 1), {}), (15_000 * (seconds + 1), {})
    with delaying(ledgers.server.port, NEAR) as proxy:
        for store in STORES:
            (alone, _), (_, rate) = per_second(store, proxy, timed=steps), per_second(store, proxy, sold=commands)
            beside, _ = per_second(store, proxy, timed=steps, sold=commands)
            each_trip = ""
            if store == "postgresql":
                trip = round_trip_seconds(proxy.url_for(ledgers.server.url()))
                each_trip = f" ({rate * trip:.1f} in the time of a round trip, which took {trip * 1000:.1f} ms)"
            yield f"`local` commands a second on one worker, {store}", f"{rate:,.0f}{each_trip}"
            yield f"A saga's rate beside a backlog of them, {store}", f"{beside / alone:.0%}"


@part
def outage(ledgers, seconds):
    """Two ledgers take turns, so that the machine's drift and the ledgers' growth count for both alike."""
    waiting, size = 100_000, 10_000

    def rate(app, tallies):
        done = int(sum(each[STEPS] for each in tallies))

        def drain():
            app.publish_many(("timed", {"id": number}) for number in range(done, done + size))
            wait_until(lambda: sum(each[STEPS] for each in tallies) >= done + size)

        return size / seconds_for(drain)

    def share(fleets):
        turns = [[rate(*fleet) for fleet in fleets] for _ in range(5 * seconds)]
        return f"{statistics.median(beside / alone for alone, beside in turns):.0%}"

    for store in STORES:
        with ExitStack() as stack:
            fleets, urls = [], [stack.enter_context(ledgers.empty(store)) for _ in range(2)]
            for url, orders in zip(urls, (0, waiting), strict=True):
                app = stack.enter_context(closing(open_app(url, [Timed, Payment])))
                app.migrate()
                app.publish_many(("ordered", {"id": number}) for number in range(orders))
                fleets.append((app, stack.enter_context(children(*[(work_with_service, url)] * 4))))
            while app.operator.overview(exact=True).services[0].waiting.value < waiting - 1:  # One may be the probe.
                time.sleep(1)
            yield f"A saga's rate on 4 workers beside {waiting:,} rows that wait for a service, {store}", share(fleets)
            if store == "postgresql":
                for url in urls:
                    with psycopg.connect(url, autocommit=True) as connection:
                        connection.execute("VACUUM")
                yield "The same, once both ledgers have been vacuumed", share(fleets)


@part
def connections(ledgers, seconds):
    others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND client_port IS NOT NULL"
    with delaying(ledgers.server.port, NEAR) as proxy, ledger(ledgers, owed=(3000 * seconds, {})) as (url, app):
        app.close()
        with children((work, proxy.url_for(url), {})), psycopg.connect(url, autocommit=True) as watcher:
            counts = [time.sleep(0.02) or watcher.execute(others).fetchone()[0] for _ in range(50 * seconds)]
    yield "Connections of a worker with a backlog of `once` commands", max(counts)


@part
def idle_workers(ledgers, seconds):
    global tally
    tally, claims, events = [0, 0, 0], count(), 10 * seconds
    with ledger(ledgers) as (url, app), ExitStack() as stack:
        for _ in range(32):
            its_app = stack.enter_context(closing(open_app(url)))
            _count_claims(its_app.database.dialect, claims)
            stack.enter_context(running(its_app.worker()))
        wait_until(lambda: len(app.operator.overview().workers) == 32)
        time.sleep(1.5)  # They learn of each other from their heartbeats.
        before = next(claims)
        for number in range(events):
            time.sleep(0.1)
            start_delay(app, tally, number)
        yield "Claims for each event, among 32 idle workers", f"{(next(claims) - before - 1) / events:.1f}"


def _count_claims(dialect, claims):
    begin_claim = dialect.begin_claim
    dialect.begin_claim = lambda connection: (next(claims), begin_claim(connection))


def run(ledgers, names=()):
    print_header("1 ms each way unless said", "Result")
    for name in names or PARTS:
        for row in PARTS[name](ledgers, 2 if ledgers.is_quick else 10):
            print_row(*row)
