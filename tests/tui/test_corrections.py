from datetime import timedelta

import pytest

from sagaops import App
from tests import orders


def last_operation(ledger):
    return ledger.operator.audit().items[0]


@pytest.fixture
def timed(ledger):
    ledger.app.close()
    ledger.app = App(ledger.url, [orders.order_saga(lambda *_: None, deadline=1800)], clock=ledger.clock)
    ledger.publish("placed", "A1", "A2")
    return ledger


async def test_the_publish_form_knows_the_event_and_the_id(ledger):
    ledger.publish("placed", "A1")
    async with ledger.console("2", "I") as console:
        assert "It waits for paid" in console.prose and '"id": "A1"' in console.screen
        await console.press("end")
        await console.type('"amount":5,')
        await console.press("ctrl+s")
        assert "paid goes to Order A1" in console.prose
        await console.type("confirmed")
        await console.press("ctrl+l", "ctrl+y")
        assert console.app.clipboard == """sagaops publish paid --data '{"amount":5,"id":"A1"}' --reason confirmed"""
    ledger.app.drain()
    assert (ledger.order("A1").context["amount"], last_operation(ledger).reason) == (5, "confirmed")


async def test_marked_instances_are_extended(timed):
    before = timed.order("A1").deadline
    async with timed.console("2", "space", "space", "e") as console:
        await console.type("2")
        await console.press("enter")
        assert "is not a duration" in console.prose
        await console.press("d", "enter")
        assert "moves by 2 d" in console.prose
        await console.press("ctrl+y")
        await console.sees("All 2 are done")
    assert timed.order("A1").deadline == timed.order("A2").deadline == before + timedelta(days=2)


async def test_unpause_offers_to_shift_deadlines_that_have_passed(timed):
    before = timed.order("A1").deadline
    timed.operator.pause("Order")
    timed.clock.advance(3600)
    async with timed.console("2", "U") as console:
        assert "2 instances will time out" in console.prose
        await console.press("down", "enter")
        assert "unpause Order --shift-deadlines" in console.prose
        await console.press("ctrl+y")
    assert timed.order("A1").deadline == before + timedelta(hours=1)


async def test_editing_the_context_shows_the_difference_and_leaves_a_masked_value_alone(ledger):
    ledger.publish("placed", "A1", postcode=123, password="hunter22")
    async with ledger.console("2", "V") as console:
        assert "hunter22" not in console.screen
        await console.press("down", "down", "end", "left", "4", "ctrl+s")
        assert "postcode: 123 → 1234" in console.prose and "--set postcode=1234" in console.prose
        await console.press("ctrl+y")
    assert ledger.app.operator.find("A1").context == {"id": "A1", "postcode": 1234, "password": "hunter22"}


async def test_a_restart_replays_the_events_that_are_marked(ledger):
    ledger.paid("A1")
    ledger.order("A1").cancel()
    ledger.app.drain()
    async with ledger.console("2") as console:
        assert "N restart" in console.prose
        await console.press("N")
        assert "[ ] paid" in console.screen
        await console.press("space")
        assert "[x] paid" in console.screen
        await console.press("ctrl+s")
        assert "restart A1 --saga Order --replay paid" in console.prose
        await console.press("ctrl+y")
    ledger.app.drain()
    assert ledger.order("A1").state == "awaiting_shipment"


async def test_an_operation_is_withdrawn_in_the_audit_view(ledger):
    ledger.paid("A1")
    operation = ledger.order("A1").cancel().operation_id
    async with ledger.console("2", "W") as console:
        assert "Audit view" in console.prose and not console.has_dialog
        await console.press("7", "X")
        assert not console.has_dialog
        await console.press("W")
        assert f"sagaops withdraw {operation}" in console.prose
        await console.press("ctrl+y")
    ledger.app.drain()
    assert (ledger.order("A1").state, last_operation(ledger).action) == ("awaiting_shipment", "withdraw")
