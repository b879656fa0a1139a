import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from sagaops import Action, InputError, Operator, Saga, during, start_with
from tests import orders
from tests.operating.shop import send
from tests.support import running, wait_until

BERLIN = ZoneInfo("Europe/Berlin")
CONTEXT = {
    "address": {"postcode": 1234},
    "price": Decimal("4.50"),
    "due": datetime(2031, 1, 1, tzinfo=BERLIN),
    "lines": [{"n": 1}, {"day": date(2031, 2, 3)}],
    "a.b": 1,
    "password": "hunter22",
}


@pytest.fixture
def order(make_app):
    app = make_app(orders.order_saga(lambda name, saga, payload: saga.context.update(CONTEXT)))
    return send(app, "a", "placed")


def test_values_keep_their_stored_types_and_the_old_ones_stay_in_the_history(order):
    values = {"address.postcode": "01234", "price": 5, "due": "2031-07-01T00:00+02:00", '["a.b"]': date(2030, 1, 1)}
    assert 'address.postcode: 1234 → "01234"' in order.edit(values, unset=["lines[0]"]).effect
    context = order.refresh().context
    assert context == CONTEXT | {
        "address": {"postcode": "01234"},
        "price": Decimal(5),
        "due": datetime(2031, 7, 1, tzinfo=BERLIN),
        "lines": [{"day": date(2031, 2, 3)}],
        "a.b": date(2030, 1, 1),
    }
    assert (type(context["price"]), context["due"].tzinfo) == (Decimal, BERLIN)
    assert order.history()[-1].payload["before"] == order.json_context
    assert any('address.postcode: 1234 → "01234"' in moment.text for moment in order.timeline())


def test_an_edit_that_does_not_fit_changes_nothing(order):
    refusals = {
        "adress.postcode": ("x", "has no adress. Did you mean 'address'?"),
        "lines[2]": (1, "has no lines[2]"),
        "price.cents": (1, "has no price.cents"),
        "price": ("cheap", "holds a decimal"),
        "due": ("2031-07-01", "with an offset"),
        "lines[1]": ({"day": 7}, "lines[1].day holds a date"),
        "address.postcode": (1234, "those values already"),
    }
    for path, (value, words) in refusals.items():
        assert words in order.edit({path: value}).reason
    for wrong in ({}, {"a..b": 1}, {".a": 1}, {"a": 1, "a.b": 2}, {"a": object()}, {"a": ["***masked***"]}):
        with pytest.raises(InputError):
            order.edit(wrong)
    assert order.refresh().context == CONTEXT and len(order.history()) == 1


def test_a_masked_operator_keeps_the_secrets_that_it_leaves_and_shows_none(order, database_url):
    with Operator(database_url, mask=True) as masked:
        assert masked.find("a").edit({"price": "1"}) and order.refresh().context["password"] == "hunter22"
        guesses = [
            masked.instances().preview(Action("edit", values={"password": each})) for each in ("hunter22", "s3cret")
        ]
        assert guesses[0].effects == guesses[1].effects
        guesses[1].run()
        shown = f"{guesses[1].command} {masked.find('a').history()} {masked.find('a').timeline()} {masked.audit()}"
    assert "hunter22" not in shown and "s3cret" not in shown
    assert order.refresh().context["password"] == "s3cret"


def test_an_edit_is_refused_while_a_step_runs_and_after_the_context_has_changed(make_app):
    may_end = threading.Event()

    def act(name, saga, payload):
        saga.context[name] = name == "charge" or may_end.wait(30)

    app = make_app(orders.order_saga(act))
    order = send(app, "a", "placed")
    stale = app.operator.preview(Action("edit", values={"charge": 0}), [order])
    app.publish("paid", {"id": "a"})
    with running(app.worker()):
        wait_until(lambda: order.refresh().running)
        refused = order.edit({"charge": 0})
        may_end.set()
        wait_until(lambda: order.refresh().state == "awaiting_shipment")
    assert "paid is running" in refused.reason and stale.run().ineligible == 1
    assert order.refresh().context == {"charge": True, "reserve": True}


def test_an_operator_with_the_code_checks_a_declared_type(make_app):
    @dataclass
    class Basket:
        count: int = 0

    class Order(Saga[Basket]):
        correlate_by, finish_with = "id", "done"

        @start_with("placed")
        def begin(self, payload): ...

        @during("paying", on="paid")
        def pay(self, payload): ...

    order = send(make_app(Order), "a", "placed")
    assert "context.count" in order.edit({"count": "many"}).reason
    assert order.edit({"count": 2})
