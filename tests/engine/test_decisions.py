"""The rules in `decisions`, called directly: no database, no worker and no clock."""

import pytest

from sagaops import ANY, FAIL, RetryPolicy, Saga, compensation, during, on_entry, start_with, when_late
from sagaops_engine.decisions.choosing import choose
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.interventions import request_rollback, skip
from sagaops_engine.decisions.kinds import fit_of
from sagaops_engine.decisions.outcomes import Done, Plans, Raised
from sagaops_engine.decisions.rollback import planned_compensations
from sagaops_engine.decisions.routes import Routes
from sagaops_engine.decisions.rows import Call, Detail, Kind, Row, Status
from sagaops_engine.decisions.settling import settle
from sagaops_engine.decisions.timing import Fit, beat_deadline
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.settings import Settings

NOW = 1000


class Order(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("placed", compensate="release")
    def reserve(self, payload): ...

    @during("paying", on="paid", compensate="refund", timeout=60, on_timeout=FAIL)
    def pay(self, payload): ...

    @on_entry("packing")
    def pack(self): ...

    @during("shipping", on="shipped")
    def ship(self, payload): ...

    @during(ANY, on="noted", repeats=True)
    def note(self, payload): ...

    @when_late("paid")
    def give_back(self, payload): ...

    @compensation
    def release(self): ...

    @compensation
    def refund(self): ...


DEFINITION, CATALOG = Order.definition, Catalog([Order])
ENV = Environment(NOW, CATALOG, Settings(), "a worker", lambda: 0.5, Routes("", [DEFINITION.outline]), unloaded=None)


def order(*visited, rows=(), **fields):
    instance = Instance("Order", "a", "saga", state=visited[-1] if visited else None, **fields)
    instance.progress.visited = list(visited)
    for row_id, row in enumerate(rows, 1):
        row.id = row_id
        instance.attach(row)
    return instance


def event(name, at=0):
    return Row("Order", "a", name, Kind.EVENT, name, "{}", due_at=at, recorded_at=at)


def timer(deadline, held=()):
    return Row(
        "Order", "a", "timer", Kind.TIMER, "timeout", due_at=deadline, detail=Detail(deadline=deadline, held=held)
    )


@pytest.mark.parametrize(
    ("visited", "name", "fit"),
    [
        ((), "placed", Fit.NOW),
        ((), "paid", Fit.EARLY),
        (("paying",), "paid", Fit.NOW),
        (("paying",), "noted", Fit.NOW),
        (("paying",), "shipped", Fit.EARLY),
        (("paying",), "placed", Fit.LATE),
        (("paying",), "unheard_of", Fit.UNKNOWN),
        (("paying", "shipping"), "paid", Fit.STRAGGLER),
        (("paying", "compensating"), "paid", Fit.STRAGGLER),
        (("paying", "compensating"), "shipped", Fit.LATE),
    ],
)
def test_an_event_fits_by_where_the_instance_is_and_has_been(visited, name, fit):
    assert fit_of(order(*visited), DEFINITION, event(name)) is fit


@pytest.mark.parametrize(
    ("recorded", "held", "pauses", "is_in_time"),
    [
        (100, (), {}, True),
        (101, (), {}, False),
        (150, ((90, 150),), {}, True),
        (151, ((90, 150),), {}, False),
        (900, ((90, None),), {}, True),
        (150, (), {"Order": [(90, 200)]}, True),
        (150, (), {"Other": [(90, 200)]}, False),
    ],
)
def test_an_event_is_in_time_until_the_deadline_and_while_the_timer_is_held(recorded, held, pauses, is_in_time):
    assert beat_deadline(event("paid", recorded), timer(100, held), pauses) is is_in_time


@pytest.mark.parametrize(
    ("rows", "all_seen", "chosen", "state"),
    [
        (lambda: [event("noted"), event("paid")], True, "noted", "paying"),
        (lambda: [event("shipped"), event("paid")], True, "paid", "paying"),
        (lambda: [timer(100), event("paid", at=100)], True, "paid", "paying"),
        (lambda: [timer(100), event("noted", at=101)], True, "release", "compensating"),
        (lambda: [timer(100)], False, None, "paying"),
        (lambda: [timer(NOW + 1), event("shipped")], True, None, "paying"),
    ],
    ids=["oldest first", "not an early one", "one in time", "the timer", "no timer on an old copy", "nothing"],
)
def test_what_runs_next(rows, all_seen, chosen, state):
    instance = order("paying", rows=rows())
    instance.progress.owed = [Debt("release", Call("release"))]
    row = choose(instance, DEFINITION, ENV, all_seen=all_seen)
    assert (row and row.name, instance.state) == (chosen, state)


def test_an_operators_request_goes_before_an_event_that_could_run():
    instance = order("paying", rows=[event("noted")])
    request_rollback(instance, NOW, cancel=True, reason=None)
    assert (choose(instance, DEFINITION, ENV, all_seen=True), instance.state) == (None, "cancelled")


@pytest.mark.parametrize(
    ("outcome", "status", "state", "next_row"),
    [
        (Done([]), Status.PROCESSED, "packing", "pack"),
        (Done([], target="shipping"), Status.PROCESSED, "shipping", None),
        (Done([], plans=Plans(stays=True)), Status.PROCESSED, "paying", None),
        (Done([], target="nowhere"), Status.FAILED, "paying", None),
        (Raised(KeyError()), Status.FAILED, "paying", None),
        (Raised(KeyError(), (RetryPolicy(max_attempts=2),)), Status.PENDING, "paying", None),
        (Raised(KeyError(), (RetryPolicy(max_attempts=1, then=FAIL),)), Status.FAILED, "compensated", None),
    ],
)
def test_what_a_result_changes(outcome, status, state, next_row):
    instance = order("paying", rows=[paid := event("paid")])
    settle(instance, DEFINITION, paid, outcome, ENV)
    row = choose(instance, DEFINITION, ENV, all_seen=True)
    assert (paid.status, instance.state, row and row.name) == (status, state, next_row)


def test_a_rollback_plans_the_newest_debt_first():
    instance = order("paying", "packing")
    instance.progress.owed = [Debt(name, Call(name)) for name in ("release", "refund")]
    assert [row.name for row in planned_compensations(instance, DEFINITION, has_started=True)] == ["refund", "release"]


def test_skipping_a_row_wakes_one_that_was_retrying_behind_it():
    retrying, failed = event("noted"), event("paid")
    for row in (retrying, failed):
        row.failure, row.due_at, row.detail.has_turn = "a group", None, True
    failed.status = Status.FAILED
    skip(order("paying", rows=[retrying, failed]), failed, NOW, "a reason")
    assert retrying.due_at == NOW


def test_an_event_that_came_while_the_timer_was_held_does_not_overtake_one_of_its_name():
    first, second = event("noted", at=150), event("noted", at=250)
    instance = order("paying", rows=[timer(100, held=((200, 300),)), first, second])
    assert choose(instance, DEFINITION, ENV, all_seen=True) is first


def test_a_shelf_is_exposed_when_the_row_in_front_of_it_settles_from_any_place():
    tried = event("noted")
    tried.detail.has_turn = True
    instance = order("paying", rows=[tried])
    instance.progress.shelves["noted"] = tried.id
    settle(instance, DEFINITION, tried, Done([]), ENV)
    assert instance.progress.shelves == {"noted": None}
