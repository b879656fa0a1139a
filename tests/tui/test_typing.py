"""What is typed or pasted is text, and never a command."""

import string

import pytest
from textual import events
from textual.widgets import Input

from tests.tui.ledgers import numbered

PRINTABLE = string.digits + string.ascii_letters + string.punctuation + " é€"


async def burst(console, *keys):
    """All at once, as a fast typist or a terminal without bracketed paste sends them."""
    for key in keys:
        console.send(key)
    await console.settle()


async def test_a_reason_typed_straight_after_the_key_is_the_reason_and_a_set_takes_its_count(ledger):
    ledger.suspended(*numbered(3))
    async with ledger.console("2", "]", "a") as console:
        await burst(console, *"Xgateway down")
        await console.press("ctrl+y")
        assert "Type the count, 3, first" in console.screen
        await console.press("2", "ctrl+y")
        assert ledger.operator.audit().items == []
        await console.press("backspace", "3", "ctrl+y")
    (operation,) = ledger.operator.audit().items
    assert (operation.action, operation.reason, operation.taken) == ("cancel", "gateway down", 3)


@pytest.mark.parametrize("keys", [("2", "r"), ("2", "X"), ("2", "P"), ("2", "]", "a", "X")], ids="".join)
async def test_no_text_confirms_or_closes_a_dialog(ledger, keys):
    ledger.suspended("A1", "A2")
    async with ledger.console(*keys) as console:
        console.app.post_message(events.Paste("y\n2\ny\n"))
        for _ in range(5):
            await burst(console, *"yn 2", "enter", "tab")
        assert console.has_dialog
    assert ledger.operator.audit().items == []


@pytest.mark.parametrize("keys", [("2", "/"), ("2", "r")], ids=["filter", "reason"])
async def test_a_text_field_gets_every_printable_key(ledger, keys):
    ledger.suspended("A1")
    async with ledger.console(*keys) as console:
        await burst(console, *PRINTABLE)
        assert isinstance(console.app.focused, Input) and console.app.focused.value == PRINTABLE
