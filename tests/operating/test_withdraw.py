import threading
from operator import attrgetter

import pytest

from sagaops import FAIL, Action, Alias, InputError, NotFoundError, RetryAfter, Saga, Service, during, start_with
from tests import orders
from tests.operating.shop import send
from tests.support import running, wait_until


def outcomes(operator, operation_id):
    return [each.outcome for each in operator.outcomes(operation_id)]


def as_seen(instance):
    parts = attrgetter("status", "payload", "original_payload", "attempts", "failure", "due_at", "error")
    return [parts(row) for row in instance.history()]


def test_it_takes_back_the_requests_that_wait_and_reports_the_rest(app, operator, world):
    order = send(app, "a", "placed")
    app.publish("Requested", {"ref": "r"})
    app.drain()
    operator.pause("Order")
    operation = operator.preview("cancel", [order, operator.find("r")]).run().operation_id
    app.drain()
    withdrawal = operator.withdraw(operation, "wrong filter")
    assert (withdrawal.withdrawn, withdrawal.left) == (
        1,
        [("It has been rolled back already. restart can run it again.", 1)],
    )
    assert outcomes(operator, operation) == ["withdrawn", "done"]
    assert not operator.withdraw(operation)
    operator.unpause("Order")
    assert send(app, "a", "paid").state == "awaiting_packing" and "refund" not in world.called("a")
    assert order.cancel()


def test_a_request_that_a_worker_takes_after_the_preview_is_left(app, operator):
    operation = send(app, "a", "placed").cancel().operation_id
    preview = operator.preview(Action("withdraw", operation=operation), operator.targets_of(operation))
    app.drain()
    assert preview.run().ineligible == 1 and operator.find("a").state == "cancelled"


def test_beside_a_running_step_a_cancel_is_withdrawn_and_that_step_s_own_event_is_not(make_app):
    may_end = threading.Event()
    app = make_app(orders.order_saga(lambda name, saga, payload: name == "charge" or may_end.wait(30)))
    order, operator = send(app, "a", "placed"), app.operator
    published = operator.publish("paid", {"id": "a"}).operation_id
    with running(app.worker()):
        wait_until(lambda: order.refresh().running)
        withdrawals = [operator.withdraw(each) for each in (order.cancel().operation_id, published)]
        may_end.set()
        wait_until(lambda: not order.refresh().running)
    assert [each.withdrawn for each in withdrawals] == [1, 0]
    assert order.refresh().state == "awaiting_shipment"


def test_a_resumed_row_is_failed_again_as_it_was(app, operator, world):
    order = send(app, "a", "placed", "paid", parts=0)
    before = as_seen(order)
    first = order.resume(payload={"id": "a", "parts": 2}).operation_id
    assert operator.withdraw(first)
    app.drain()
    assert as_seen(order) == before and order.refresh().suspended
    second = order.resume().operation_id
    assert "has acted on it since" in operator.withdraw(first).left[0][0]
    app.drain()
    assert not operator.withdraw(second)
    assert outcomes(operator, first) + outcomes(operator, second) == ["withdrawn", "failed"]


def test_an_answered_doubt_is_open_again(app, operator, world):
    world.down.add("send")
    app.publish("Requested", {"ref": "r"})
    app.drain()
    world.down.clear()
    for answer in ("run_again", "happened"):
        assert operator.withdraw(operator.find("r").resolve(answer).operation_id)
        app.drain()
        assert operator.find("r").in_doubt and world.calls == []


def test_an_event_published_by_hand_leaves_no_trace_that_would_refuse_the_real_one(app, operator):
    app.migrate()
    assert operator.withdraw(operator.publish("placed", {"id": "a", "wrong": True}).operation_id)
    assert not operator.rows()
    assert send(app, "a", "placed").state == "awaiting_payment"


class Invoice(Saga):
    correlate_by, finish_with = "id", "settled"

    @start_with("issued")
    def issue(self, payload):
        self.alias("reference", f"ref-{payload['id']}")

    @during(
        "unpaid",
        on="transferred",
        correlate_by=Alias("reference", "reference"),
        uses=Service("bank"),
        timeout=3600,
        on_timeout=FAIL,
    )
    def book(self, payload):
        if payload.get("is_busy"):
            raise RetryAfter(60)


@pytest.fixture
def billing(make_app, clock):
    return make_app(Invoice, clock=clock)


def issue(billing):
    billing.publish("issued", {"id": "a"})
    billing.drain()
    return billing.operator.find("a")


@pytest.mark.parametrize("progress", ["unseen", "waiting for its alias", "waiting for its service"])
def test_a_published_event_that_only_waits_is_withdrawn(billing, clock, progress):
    operator = billing.operator
    operator.pause("bank")
    published = operator.publish("transferred", {"reference": "ref-a"}).operation_id
    if progress != "unseen":
        billing.drain()
    if progress == "waiting for its service":
        issue(billing)
        assert operator.rows().where("is:awaiting_service")
    assert operator.withdraw(published).withdrawn == 1
    assert outcomes(operator, published) == ["withdrawn"] and not operator.rows().where("name:transferred")
    operator.unpause("bank")
    invoice = issue(billing)
    assert invoice.state == "unpaid"
    clock.advance(3600)
    billing.drain()
    assert invoice.refresh().state == "compensated"


def test_an_event_that_finds_its_alias_after_the_preview_is_left(billing):
    operator = billing.operator
    operator.pause("bank")
    published = operator.publish("transferred", {"reference": "ref-a"}).operation_id
    preview = operator.preview(Action("withdraw", operation=published), operator.targets_of(published))
    issue(billing)
    assert preview.run().ineligible == 1 and operator.rows().where("name:transferred")


def test_an_event_whose_step_has_asked_to_wait_has_been_begun(billing):
    issue(billing)
    published = billing.operator.publish("transferred", {"reference": "ref-a", "is_busy": True}).operation_id
    billing.drain()
    assert billing.operator.withdraw(published).left == [("A worker has begun it, or has done it.", 1)]


def test_what_queued_nothing_cannot_be_withdrawn(app, operator):
    extended = send(app, "a", "placed").extend(60).operation_id
    assert operator.withdraw(extended).left == [("extend leaves nothing queued to take back.", 1)]
    with pytest.raises(InputError, match="Use unpause"):
        operator.withdraw(operator.pause("Order").operation_id)
    with pytest.raises(NotFoundError, match="no operation 99"):
        operator.withdraw(99)
