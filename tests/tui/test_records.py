"""`erase`, `mute` and `note`, by their keys."""


async def test_a_finished_instance_is_erased(ledger):
    ledger.paid("A1")
    ledger.publish("shipped", "A1")
    async with ledger.console("2", "F") as console:
        assert "leave the ledger" in console.prose
        await console.press("ctrl+y")
        await console.sees("Done for A1")
    assert ledger.order("A1") is None and ledger.operator.audit().items[0].target == "(erased)"


async def test_a_muted_group_is_still_listed_and_needs_no_attention(ledger):
    ledger.suspended("A1")
    async with ledger.console("5", "M", "enter") as console:
        assert "left out of health" in console.prose
        await console.press("ctrl+l", "ctrl+y")
        assert console.app.clipboard == f"sagaops mute {ledger.order('A1').failure} --for 4h"
        await console.sees("muted until")
        await console.press("1")
        await console.sees("Nothing needs attention. 1 failure group muted.")
        assert "suspended" not in console.lines[0]
    assert ledger.operator.health() == []


async def test_a_note_is_left_on_a_group_and_on_an_instance(ledger):
    ledger.suspended("A1")
    async with ledger.console("5", "n", "ctrl+y") as console:
        assert "the note's text" in console.prose and ledger.operator.audit().items == []
        await console.type("ticket 881")
        await console.press("ctrl+y")
        await console.sees("Note: ticket 881")
        await console.press("2", "n")
        await console.type("[b]called")
        await console.press("ctrl+y")
        await console.sees("Note: [b]called")
        assert "Note: ticket 881" in console.prose
        await console.sees("[[b]called] ")
