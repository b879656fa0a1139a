"""Aliases and children under transactions that really overlap. The simulator runs one at a time."""

from collections import Counter
from contextlib import ExitStack
from threading import Barrier

import psycopg
import pytest

from sagaops import CHILDREN, Alias, Saga, compensation, during, on_entry, start_with
from tests.support import running, wait_until

ROUNDS = 25


@pytest.fixture
def database_url(postgres_url):
    """SQLite has one writer at a time."""
    return postgres_url


@pytest.fixture
def hire(make_app):
    """Runs workers that share nothing but the ledger, until the test ends."""
    with ExitStack() as stack:
        yield lambda count, slots, *sagas: [
            stack.enter_context(running(make_app(*sagas).worker(slots))) for _ in range(count)
        ]


def payment_saga(before_commit=lambda: None):
    class Payment(Saga):
        correlate_by, finish_with = "id", "paid"

        @start_with("requested")
        def request(self, payload):
            self.alias("intent", payload["intent"])
            before_commit()

        @during("paying", on="succeeded", correlate_by=Alias("intent", "intent"))
        def confirm(self, payload): ...

    return Payment


def test_an_event_whose_transaction_spans_the_binding_of_its_alias_arrives(make_app, database_url):
    app = make_app(payment_saga())
    with psycopg.connect(database_url) as connection:
        (receipt,) = app.publish("succeeded", {"intent": "pi"}, connection=connection)
        app.publish("requested", {"id": "a", "intent": "pi"})
        app.drain()
        assert (receipt.correlation_id, app.operator.find("a").state) == ("", "paying")
    app.drain()
    assert app.operator.find("a").state == "paid"


def test_an_event_that_is_parked_just_as_its_alias_is_bound_arrives(make_app, hire):
    app, together = make_app(payment_saga()), Barrier(2, timeout=30)
    hire(3, 1, payment_saga(together.wait))
    for number in range(ROUNDS):
        app.publish("requested", {"id": number, "intent": f"pi_{number}"})
        wait_until(lambda: together.n_waiting)
        if number % 2:
            together.wait()
        app.publish("succeeded", {"intent": f"pi_{number}"})
        if not number % 2:
            together.wait()
        wait_until(lambda number=number: app.instances().in_state("paid").count() == number + 1)


def test_of_two_steps_that_bind_one_value_at_once_one_wins_and_gets_its_events(make_app, hire):
    app, together = make_app(payment_saga()), Barrier(2, timeout=30)
    hire(2, 1, payment_saga(together.wait))
    for number in range(ROUNDS):
        app.publish("requested", {"id": f"{number}-first", "intent": f"pi_{number}"})
        wait_until(lambda: together.n_waiting)
        app.publish("requested", {"id": f"{number}-second", "intent": f"pi_{number}"})
        wait_until(lambda number=number: app.instances().suspended().count() == number + 1)
    wait_until(lambda: app.instances().in_state("paying").count() == ROUNDS)
    winners = sorted(each.correlation_id for each in app.instances().in_state("paying"))
    assert sorted(int(id.split("-")[0]) for id in winners) == list(range(ROUNDS))
    app.publish_many(("succeeded", {"intent": f"pi_{number}"}) for number in range(ROUNDS))
    wait_until(lambda: app.instances().in_state("paid").count() == ROUNDS)
    assert sorted(each.correlation_id for each in app.instances().in_state("paid")) == winners


def family(lines, calls, before_end):
    class Line(Saga):
        correlate_by, finish_with = "id", "picked"

        @start_with("line_added")
        def add(self, payload): ...

        @on_entry("picking", compensate="restock")
        def pick(self):
            before_end.wait()

        @compensation
        def restock(self):
            calls.append(("restock", self.correlation_id))

    class Order(Saga):
        correlate_by, finish_with = "id", "shipped"

        @start_with("placed", compensate="refund")
        def split(self, payload):
            for line in range(lines):
                self.start_child(Line, {"id": f"{self.correlation_id}-{line}"})

        @during("picking", on=CHILDREN)
        def gather(self, children):
            calls.append(("gather", self.correlation_id, *Counter(child.state for child in children).items()))

        @during("packed", on="shipped")
        def ship(self, payload): ...

        @compensation
        def refund(self):
            calls.append(("refund", self.correlation_id))

    return Order, Line


def test_children_that_finish_at_once_on_several_workers_are_gathered_once(make_app, hire):
    calls, orders = [], [str(number) for number in range(8)]
    sagas = family(6, calls, Barrier(6, timeout=30))
    app = make_app(*sagas)
    hire(3, 2, *sagas)
    for order in orders:
        app.publish("placed", {"id": order})
        wait_until(lambda order=order: app.instances("Order").in_state("packed").count() > int(order))
    assert calls == [("gather", order, ("picked", 6)) for order in orders]


def test_a_parents_rollback_that_meets_its_childrens_ends_undoes_each_once_and_waits(make_app, hire):
    calls, before_end = [], Barrier(5, timeout=30)
    sagas = family(4, calls, before_end)
    app = make_app(*sagas)
    hire(3, 2, *sagas)
    for order in range(8):
        app.publish("placed", {"id": order})
        wait_until(lambda: before_end.n_waiting == 4)
        moves = [app.operator.find(order, "Order").cancel, before_end.wait]
        for move in moves[:: 1 if order % 2 else -1]:
            move()
        wait_until(lambda order=order: app.operator.find(order, "Order").finished)
        *restocks, last = (call for call in calls if call[0] != "gather")
        assert sorted(restocks) == [("restock", f"{order}-{line}") for line in range(4)]
        assert last == ("refund", str(order))
        calls.clear()
    assert not app.operator.rows().where("is:unacknowledged")
