"""Publishers, workers, deadlines and operators that meet at the same instant."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

from sagaops import Operator, Saga, start_with
from tests.engine.processes import exit_code
from tests.faults import shop
from tests.faults.gateway import Line
from tests.support import FakeClock, wait_until

ROUNDS = 5


def publish_on_cue(url, gateway):
    app, line = shop.make(url), Line(gateway)
    app.publish("placed", {"id": f"warm-up-{os.getpid()}"})
    for order in range(ROUNDS):
        line.call("waiting_for_cue", order)
        wait_until(Path(f"{gateway}-{order}").exists)
        (receipt,) = app.publish("placed", {"id": order})
        line.call(receipt.outcome, order)


def test_of_eight_processes_that_publish_one_start_one_is_accepted(database_url, open_shop, start, gateway):
    app = open_shop(database_url)
    for _ in range(4):
        start(shop.work, database_url, {})
    publishers = [start(publish_on_cue, database_url) for _ in range(8)]
    wait_until(lambda: len(gateway.called("ready")) == 4)
    for order in range(ROUNDS):
        wait_until(lambda order=order: len(gateway.called("waiting_for_cue")) == 8 * (order + 1))
        Path(f"{gateway.path}-{order}").touch()
    assert [exit_code(publisher) for publisher in publishers] == [0] * 8
    wait_until(lambda: app.instances().in_state("placed").count() == 8 + ROUNDS)
    for order in map(str, range(ROUNDS)):
        told = [sum(call.order == order for call in gateway.called(outcome)) for outcome in ("accepted", "duplicate")]
        assert told == [1, 7]
        assert [row.attempts for row in app.instances().find_by_correlation(order).history()] == [1]
    assert len(gateway.called("charge")) == app.instances().count() == 8 + ROUNDS


def test_an_event_and_its_deadline_have_one_winner(database_url, open_shop, start, gateway):
    app, orders = open_shop(database_url, patience=0.4), [str(number) for number in range(60)]
    for _ in range(2):
        start(shop.work, database_url, {"patience": 0.4})
    app.publish_many(event for order in orders for event in shop.events_of(order)[:2])
    app.publish_many(shop.events_of("in-time"))
    wait_until(lambda: len(gateway.called("reserve")) > len(orders))
    time.sleep(0.3)
    for order in orders[1:]:
        app.publish("packed", {"id": order})
        time.sleep(0.002)
    wait_until(lambda: app.instances().find_by_correlation("0").finished)
    app.publish("packed", {"id": "0"})
    wait_until(lambda: not app.operator.rows().where("status:pending,running"))
    effects = gateway.effects(*shop.STEPS)
    assert (effects["in-time"], effects["0"]) == (shop.SHIPPED, shop.UNDONE)
    for order in app.instances():
        rows = {row.name: row for row in order.history()}
        found = (order.state, effects[order.correlation_id], rows["packed"].attention, "timeout" in rows)
        assert found in [("shipped", shop.SHIPPED, None, False), ("compensated", shop.UNDONE, "late", True)]


def test_an_earlier_deadline_that_commits_after_a_later_one_has_fired_fires_too(database_url, open_shop, gateway):
    present, past = FakeClock(), FakeClock()
    app, laggard = (open_shop(database_url, Line(gateway.path), patience=60, clock=each) for each in (present, past))
    present.advance(10)
    for order, its_app in {"later": app, "earlier": laggard}.items():
        its_app.publish_many(shop.events_of(order)[:2])
        its_app.drain()
        present.advance(60)
        app.drain()
    assert gateway.effects(*shop.STEPS) == {"later": shop.UNDONE, "earlier": shop.UNDONE}
    assert len(gateway.called("refund")) == 2


def test_a_deadline_outlives_the_worker_that_set_it(database_url, open_shop, start, gateway):
    clock = FakeClock(time.time())
    app = open_shop(database_url, Line(gateway.path), clock=clock)
    worker = start(shop.work, database_url, {})
    app.publish_many(shop.events_of("a")[:2])
    wait_until(lambda: app.instances().in_state("paid"))
    worker.kill()
    worker.join()
    for _ in range(2):
        clock.advance(2 * 3600)
        app.drain()
    assert [call.name for call in [*gateway.called("release"), *gateway.called("refund")]] == ["release", "refund"]
    assert app.instances().find_by_correlation("a").reason == "timeout"


class Typed(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("given")
    def keep(self, payload: dict[str, int]):
        self.context.update(payload)


def test_of_two_operators_who_replace_a_payload_at_once_one_wins(make_app, database_url):
    app, together = make_app(Typed), Barrier(2, timeout=30)
    app.publish_many(("given", {"id": order, "total": "none"}) for order in range(ROUNDS))
    app.drain()

    def replace_each(total):
        with Operator(database_url) as operator:
            for order in range(ROUNDS):
                found = operator.find(order)
                together.wait()
                yield found.resume(payload={"id": order, "total": total})

    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(list, map(replace_each, (0, 1))))
    app.drain()
    for order, pair in enumerate(zip(*results, strict=True)):
        found = app.operator.find(order)
        winner = found.context["total"]
        assert pair[winner] and not pair[1 - winner] and pair[1 - winner].reason
        assert found.history()[0].original_payload == {"id": order, "total": "none"}
