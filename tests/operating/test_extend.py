from datetime import datetime, timedelta
from threading import Event

import pytest

from sagaops import Action, InputError
from tests.operating.shop import ids, send

HOUR = timedelta(hours=1)


def test_the_timer_fires_at_the_new_deadline_and_not_before(app, clock):
    order = send(app, "a", "placed")
    assert order.extend(HOUR).effect == "Its deadline in awaiting_payment moves by 1 h."
    assert order.refresh().deadline == order.deadline + HOUR
    for seconds, state in ((5399, "awaiting_payment"), (1, "compensated")):
        clock.advance(seconds)
        app.drain()
        assert order.refresh().state == state


def test_a_deadline_that_has_passed_moves_to_that_long_from_now_and_lets_a_late_event_in(app, operator, clock):
    order = send(app, "a", "placed")
    clock.advance(86400)
    app.publish("paid", {"id": "a"})
    assert order.extend(HOUR) and order.refresh().deadline == operator.now() + HOUR
    app.drain()
    assert order.refresh().state == "awaiting_packing"


def test_a_held_timer_stays_held(app, operator, world):
    world.down.add("reserve")
    order = send(app, "a", "placed", "paid")
    assert order.extend(until=order.deadline + HOUR)
    assert [row.due_at for row in order.history() if row.kind == "timer"] == [None]
    order.skip()
    app.drain()
    assert [row.due_at for row in order.history() if row.kind == "timer"] == [order.deadline + HOUR]


def test_extend_never_shortens_and_needs_a_deadline(app, operator):
    order = send(app, "a", "placed")
    assert order.extend(until=order.deadline).reason == "Its deadline is that late already."
    assert order.extend(until=operator.now()).reason == "That time has passed."
    assert send(app, "b", "placed", "paid").extend(HOUR).reason == "It has no deadline."
    for wrong in ({}, {"by": 0}, {"by": -1}, {"by": "2d"}, {"until": datetime(2040, 1, 1)}, {"by": 1, "until": 1}):
        with pytest.raises(InputError):
            order.extend(**wrong)


def extend_all(operator, chosen, by=HOUR, stop_after=None):
    """Returns the preview's refusals."""
    stop, preview = Event(), operator.preview(Action("extend", by=by), chosen)
    preview.run(rate=stop_after and 10, stop=stop, on_progress=lambda now: now.queued == stop_after and stop.set())
    return preview.refusals


def hours_added(orders):
    return [(order.refresh().deadline - order.deadline) / HOUR for order in orders]


@pytest.mark.parametrize("is_by_filter", [True, False])
def test_the_same_command_finishes_a_run_that_was_cut_short_and_after_that_is_a_new_one(app, operator, is_by_filter):
    orders = [send(app, key, "placed") for key in "abcd"]
    chosen = operator.instances().active() if is_by_filter else orders
    extend_all(operator, chosen, stop_after=1)
    extend_all(operator, chosen, stop_after=1)
    assert hours_added(orders) == [1, 1, 0, 0]
    assert extend_all(operator, chosen) == [
        (f"Operation {number}, an unfinished run of the same command, has done it already.", 1) for number in (1, 2)
    ]
    assert hours_added(orders) == [1, 1, 1, 1]
    assert extend_all(operator, chosen) == [] and hours_added(orders) == [2, 2, 2, 2]


def test_a_run_that_was_cut_short_holds_back_no_other_command_and_none_after_a_day(app, operator, clock):
    orders, everyone = [send(app, key, "placed") for key in "ab"], operator.instances()
    extend_all(operator, everyone, 48 * HOUR, stop_after=1)
    extend_all(operator, everyone, 30 * HOUR)
    extend_all(operator, everyone.active(), 48 * HOUR)
    assert hours_added(orders) == [126, 78]
    clock.advance(86401)
    assert extend_all(operator, everyone, 48 * HOUR) == []


def test_the_filter_goes_by_the_time_that_is_left(app, operator, clock):
    send(app, "passed", "placed")
    send(app, "near", "placed").extend(HOUR)
    send(app, "far", "placed").extend(9 * HOUR)
    send(app, "none", "placed", "paid")
    clock.advance(2000)
    found = [ids(operator.instances().where(text)) for text in ("deadline:<6h", "deadline:>6h", "-deadline:<6h")]
    assert found == [["near", "passed"], ["far"], ["far", "none"]]


def test_unpause_can_give_each_instance_the_time_that_it_had_left(app, operator, clock):
    send(app, "overdue", "placed")
    clock.advance(1000)
    order = send(app, "in time", "placed")
    clock.advance(1000)
    operator.pause("Order")
    clock.advance(7200)
    result = operator.unpause("Order", "over", shift_deadlines=True)
    assert "shifts 1 deadline by the pause, which has lasted 2 h" in result.effect
    assert "1 instance will time out" in result.warnings[0]
    app.drain()
    assert order.refresh().deadline == order.deadline + 2 * HOUR
    assert operator.find("overdue").state == "compensated"
    assert operator.audit(saga="Order").items[0].reason == "over (shifting deadlines)"
