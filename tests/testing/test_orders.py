import uuid

import pytest

from sagaops import ANY, Domain, InputError, MissingCorrelationError, Saga, during, start_with
from sagaops.testing import MAX_EVENTS, Arrival, Harness, OrderError, try_every_order

PLACED, PAID, SHIPPED, NOTED, TAGGED = ((name, {"id": 1}) for name in ("placed", "paid", "shipped", "noted", "tagged"))


def order_saga(**steps):
    def play(name, saga):
        steps.get(name, lambda saga: None)(saga)

    class Order(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("placed")
        def place(self, payload):
            play("place", self)

        @during("unpaid", on="paid")
        def pay(self, payload):
            play("pay", self)

        @during("unshipped", on="shipped")
        def ship(self, payload):
            play("ship", self)

        @during(ANY, on="noted")
        def note(self, payload):
            play("note", self)

    return Order


def fault(part, events, **options):
    with Harness(part) as test, pytest.raises(OrderError) as raised:
        try_every_order(test, events, **options)
    return raised.value


def test_a_sound_saga_passes_every_order_and_the_harness_is_left_as_it_was():
    keys = []
    with Harness(order_saga(pay=lambda saga: keys.append(saga.idempotency_key))) as test:
        test.publish("placed", {"id": "earlier"})
        runs = try_every_order(test, [PLACED, PAID, SHIPPED], invariant=lambda _: len(set(keys)) <= 1, reset=keys.clear)
        assert (runs, len(keys)) == (1 + 2 * 6, 2)
        assert [(each.correlation_id, each.state) for each in test.app.instances()] == [("earlier", "unpaid")]


def test_the_fewest_events_that_end_differently_are_reported():
    saga = order_saga(note=lambda saga: saga.context.update(noted_in=saga.state))
    error = fault(saga, [PLACED, NOTED, PAID, SHIPPED])
    assert [name for name, _ in error.arrival.events] == ["placed", "paid", "noted"]
    assert str(error).endswith("is {'noted_in': 'unshipped'}, and in the given order {'noted_in': 'unpaid'}.")


def test_a_step_that_raises_in_one_order_is_reported_with_its_error():
    saga = order_saga(pay=lambda saga: saga.context.update(paid=True), note=lambda saga: saga.context["paid"])
    error = fault(saga, [PLACED, PAID, NOTED])
    assert (error.arrival, type(error.__cause__)) == (Arrival((PLACED, NOTED)), KeyError)


def test_a_step_that_is_not_idempotent_is_found_by_a_crash():
    charges = []

    def charged_once(test):
        assert len(charges) <= 1, "charged twice"

    error = fault(order_saga(pay=charges.append), [PLACED, PAID, SHIPPED], invariant=charged_once, reset=charges.clear)
    assert error.arrival == Arrival((PLACED, PAID), crash="Order.paid")
    assert "with a crash after Order.paid\nthe invariant raises AssertionError: charged twice" in str(error)


def test_an_outcome_may_be_the_list_that_a_fake_fills():
    charges = []
    error = fault(
        order_saga(pay=lambda _: charges.append(5)), [PLACED, PAID], outcome=lambda _: charges, reset=charges.clear
    )
    assert str(error).endswith("crash after Order.paid\nit ends differently: [5, 5], and in the given order [5].")


def test_a_policys_event_without_an_event_id_is_found_by_a_duplicate():
    sent, mail = [], Domain("Mail")
    mail.command("Send", effect="once")(lambda command, id: sent.append(id))
    mail.policy("Tell", on="tagged", trigger="Send")
    options = {"invariant": lambda _: len(sent) <= 1, "reset": sent.clear}
    assert fault(mail, [TAGGED], **options).arrival == Arrival((TAGGED, TAGGED))
    with Harness(mail) as test:
        assert try_every_order(test, [(*TAGGED, "event-1")], **options) == 3


def test_an_outcome_that_differs_by_itself_is_told_from_one_that_depends_on_order():
    with Harness(order_saga(place=lambda saga: saga.context.update(token=uuid.uuid4().hex))) as test:
        with pytest.raises(InputError, match="same way twice"):
            try_every_order(test, [PLACED, PAID])
        assert try_every_order(test, [PLACED, PAID], outcome=lambda test: test.instance(1).state) == 5


def test_too_many_or_bad_events_are_refused_before_any_step_runs():
    with Harness(order_saga(place=(ran := []).append)) as test:
        with pytest.raises(InputError, match=f"{MAX_EVENTS} have 720 orders"):
            try_every_order(test, [PLACED] * (MAX_EVENTS + 1))
        with pytest.raises(MissingCorrelationError):
            try_every_order(test, [PLACED, ("paid", {})])
        for events in ([], ["placed"], None):
            with pytest.raises(InputError):
                try_every_order(test, events)
    assert ran == []
