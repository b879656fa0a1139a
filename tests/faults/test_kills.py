"""Orders and trips on four worker processes that are killed, frozen, cut off and replaced by a new release.

The gateway's record judges the result.
"""

import os
import resource
import signal
import threading
import time
from collections import Counter
from random import Random
from typing import NamedTuple

import pytest
from sqlalchemy import text

from tests.faults import shop, trips
from tests.support import require, wait_until

LEASE = 1
OPTIONS = {"lease": LEASE, "patience": 0.5, "flakiness": 0.01, "step_seconds": 0.001}


class Size(NamedTuple):
    orders: int
    kills: int
    freezes: int
    outages: int
    seconds_to_settle: int


def is_abandoned(order):
    return order % 20 == 1


def is_damaged(order):
    return order % 10 == 2


def announcements(order):
    return ["sold"] * (order % 10 == 3) + ["commission_earned"] * (order % 50 == 4)


def trips_among(orders):
    """One customer in twenty also books a trip. By id, each with its fate."""
    fates = ("travels", "returns", "declined", "overbooked")
    return {f"trip-{order}": fates[order // 20 % len(fates)] for order in orders if order % 20 == 5}


def events_of(orders, chance):
    """Shuffled, and some twice. They are stored together, so only an abandoned order may time out."""
    events = [
        event
        for order in orders
        for event in shop.events_of(order, is_damaged=is_damaged(order), announce=announcements(order))
        if not (is_abandoned(order) and event[0] == "packed")
    ]
    events += [event for trip in trips_among(orders).items() for event in trips.events_of(*trip)]
    events += chance.sample(events, len(events) // 20)
    chance.shuffle(events)
    return events


class Storm:
    def __init__(self, app, gateway, hire, server):
        self.app, self.gateway, self.hire, self.server = app, gateway, hire, server
        self.chance, self.workers, self.thaws = Random(1), [hire("old") for _ in range(4)], {}
        self.release, self._outdated = "old", []

    def run(self, size):
        faults = [self.kill] * size.kills + [self.freeze] * size.freezes
        faults += [self.restart_the_server if self.server else self.fill_the_disk] * size.outages
        self.chance.shuffle(faults)
        for worker in range(4):  # Other faults come between these, so they meet both releases at work.
            faults.insert(len(faults) // 3 + 2 * worker, self.roll_the_deploy)
        wait_until(lambda: len(self.gateway.called("ready")) == 4)
        for number, fault in enumerate(faults):
            *orders, self._straggler = range(number, size.orders, len(faults))
            self._publish(orders)
            self._let_work_begin(self.chance.randint(1, len(orders)))
            fault()
            self._publish([self._straggler])
            self.check_workers()
        self._thaw()

    def _publish(self, orders):
        events = events_of(orders, self.chance)
        shop.insist(lambda: self.app.publish_many(events))

    def _let_work_begin(self, calls):
        wanted, latest = len(self.gateway.calls) + calls, time.monotonic() + 3
        while len(self.gateway.calls) < wanted and time.monotonic() < latest:
            time.sleep(0.002)

    def check_workers(self):
        assert [worker.exitcode for worker in self.workers] == [None] * 4, "a worker died by itself"

    def _victim(self):
        """The worker that holds the most, if any holds anything."""
        query = text("SELECT worker FROM sagaops_instances WHERE worker IS NOT NULL ORDER BY id DESC LIMIT 50")
        with self.app.database.read() as connection:
            held = Counter(int(worker.split(":")[-2]) for worker in connection.execute(query).scalars())
        if all(worker in self.thaws and self.thaws[worker].is_alive() for worker in self.workers):
            self._thaw()
        awake = [worker for worker in self.workers if not (worker in self.thaws and self.thaws[worker].is_alive())]
        return max(awake, key=lambda worker: (held[worker.pid], self.chance.random()))

    def _thaw(self):
        for thaw in self.thaws.values():
            thaw.join()

    def kill(self):
        victim = self._victim()
        victim.kill()
        victim.join()
        self._replace(victim)

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self.hire(self.release)

    def roll_the_deploy(self):
        """Stops one worker of the old release politely, if one is left, and starts one of the new."""
        if self.release == "old":
            self.release, self._outdated = "new", list(self.workers)
        if worker := next((each for each in self._outdated if each in self.workers), None):
            worker.terminate()
            worker.join()
            self._replace(worker)

    def freeze(self):
        victim = self._victim()
        os.kill(victim.pid, signal.SIGSTOP)
        self.thaws[victim] = threading.Timer(2.5 * LEASE, os.kill, (victim.pid, signal.SIGCONT))
        self.thaws[victim].start()

    def restart_the_server(self):
        self.server.stop(self.chance.choice(("immediate", "fast")))
        self.server.start()

    def fill_the_disk(self):
        """Until a worker has run into it, none can write beyond the first 4 KiB of any file."""
        complaints = len(self.gateway.called("waiting"))
        self._limit_files(4096)
        self._publish([self._straggler])
        wait_until(lambda: len(self.gateway.called("waiting")) > complaints)
        time.sleep(LEASE / 2)
        self._limit_files(resource.RLIM_INFINITY)

    def _limit_files(self, size):
        for worker in self.workers:
            resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def settle(storm, seconds):
    """Waits for the work to end, as an operator who answers each doubt by asking the gateway.

    The operator also resumes a row that five kills happened to hit, which the engine takes for their cause.
    """
    operator, answered = storm.app.operator, Counter()

    def is_settled():
        storm.check_workers()
        time.sleep(0.1)
        for instance in operator.instances().where("is:suspended error:WorkerLostError"):
            answered["resumed"] += bool(instance.resume())
        if operator.rows().where("status:pending,running"):
            return False
        stuck = [row for row in operator.rows().where("status:in_doubt,failed,stalled") if not row.settled_at]
        wired = {call.key for call in storm.gateway.called("wire")}
        for row in stuck:
            assert row.status == "in_doubt", row
            answered[answer := "happened" if row.idempotency_key in wired else "run_again"] += 1
            assert row.resolve(answer)
        return not stuck

    wait_until(is_settled, seconds)
    return answered


SMALL = pytest.param(Size(600, 6, 1, 1, 60), id="small")
FULL = pytest.param(Size(100_000, 200, 20, 10, 900), id="full", marks=[pytest.mark.long, pytest.mark.timeout(3600)])


@pytest.mark.parametrize("size", [SMALL, FULL])
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_no_order_is_lost_stuck_or_wrongly_undone(request, database, size, gateway, start, open_shop):
    require(hasattr(resource, "prlimit"), "prlimit")
    server = request.getfixturevalue("own_server") if database == "postgres" else None
    url = server.url() if server else request.getfixturevalue("sqlite_url")
    app, began = open_shop(url, patience=OPTIONS["patience"], release="old"), time.monotonic()
    with app.database.write() as connection:
        connection.execute(text(shop.BOOKS))
    storm = Storm(app, gateway, lambda release: start(shop.work, url, OPTIONS | {"release": release}), server)
    storm.run(size)
    doubts = settle(storm, size.seconds_to_settle)

    orders = range(size.orders)
    reasons = {str(n): "timeout" if is_abandoned(n) else "damaged" if is_damaged(n) else None for n in orders}
    assert gateway.effects(*shop.STEPS) == {id: shop.UNDONE if why else shop.SHIPPED for id, why in reasons.items()}
    assert {order.correlation_id: (order.state, order.reason) for order in app.instances("Order")} == {
        id: ("compensated" if why else "shipped", why) for id, why in reasons.items()
    }
    ends = {id: end for trip in trips_among(orders).items() for id, end in trips.expected(*trip).items()}
    assert gateway.effects(*trips.STEPS) == {id: effects for id, (_, effects) in ends.items()}
    assert {each.correlation_id: each.state for saga in ("Trip", "Ticket") for each in app.instances(saga)} == {
        id: state for id, (state, _) in ends.items()
    }
    with app.database.read(silence_limit=600) as connection:
        booked = sorted(map(int, connection.execute(text("SELECT id FROM books")).scalars()))
        assert server or connection.execute(text("PRAGMA integrity_check")).all() == [("ok",)]
        lost = text("SELECT count(*) FROM sagaops_ledger WHERE detail LIKE '%WorkerLostError%'")
        taken_over = connection.execute(lost).scalar_one()
    assert booked == [n for n in orders if "sold" in announcements(n)]
    wired = sorted(int(call.order) for call in gateway.called("wire"))
    assert wired == [n for n in orders if "commission_earned" in announcements(n)]
    assert not app.operator.rows().where("is:unacknowledged")
    assert taken_over, "no fault hit a worker that held anything"

    calls = [call for call in gateway.calls if call.name in (*shop.STEPS, *trips.STEPS)]
    print(
        f"\n{database}, {size}: {len(calls):,} gateway calls, {len(calls) - len(set(calls)):,} of them repeats; "
        f"{taken_over:,} rows taken over; {len(gateway.called('fenced')):,} stale results dropped; "
        f"doubts {dict(doubts)}; {time.monotonic() - began:.0f} s"
    )
