import pytest

from sagaops import App, Saga, start_with
from tests.tui.ledgers import numbered


def operations(ledger):
    return [(each.action, each.reason) for each in ledger.operator.audit().items]


async def test_resume_takes_a_reason_and_shows_its_command(ledger):
    ledger.suspended("A1", "A2")
    async with ledger.console("2", "]", "r") as console:
        await console.type("yes, it's back")
        assert "paid runs again" in console.prose and "No worker is running" in console.prose
        await console.press("ctrl+l")
        assert console.app.clipboard == """sagaops resume A2 --saga Order --reason 'yes, it'"'"'s back'"""
        assert console.app.clipboard in console.screen
        await console.press("ctrl+y")
        assert "Queued for A2" in console.prose
        ledger.app.drain()
        await console.press("ctrl+r")
        assert console.cursor.split()[:2] == ["A2", "awaiting_shipment"]
    assert operations(ledger) == [("resume", "yes, it's back")]
    assert ledger.ids("is:suspended") == ["A1"]


async def test_escape_does_nothing(ledger):
    ledger.paid("A1")
    async with ledger.console("2") as console:
        await console.press("X")
        assert console.has_dialog
        await console.press("escape")
        await console.until(lambda: not console.has_dialog)
    assert operations(ledger) == []


@pytest.mark.parametrize(("key", "end"), [("C", "compensated"), ("X", "cancelled")])
async def test_a_rollback_names_its_compensations_in_order_and_warns(ledger, key, end):
    ledger.suspended("A1")
    ledger.paid("A2")
    async with ledger.console("2", "j", key) as console:
        assert "paid was tried and never committed" in console.prose
        await console.press("escape", "k", key)
        assert f"It runs release, then refund, and ends as {end}" in console.prose
        await console.press("ctrl+y")
    ledger.app.drain()
    assert ledger.ids(f"state:{end}") == ["A2"]


async def test_an_action_that_does_not_apply_says_why(ledger):
    ledger.paid("A1")
    reason = ledger.order("A1").resume().reason
    async with ledger.console("2", "r", "ctrl+y") as console:
        assert reason in console.prose and "Yes" not in console.screen
        await console.press("escape", "E")
        assert not console.has_dialog and reason[:30] in console.prose
    assert operations(ledger) == []


async def test_a_stalled_event_is_retried_then_skipped_from_the_palette(ledger):
    ledger.stalled("A1")
    async with ledger.console("2", "t") as console:
        assert "That cannot help shipped" in console.prose
        await console.press("ctrl+y")
        ledger.app.drain()
        ledger.clock.advance(10)
        await console.press("4", ":")
        await console.type("skip")
        await console.until(lambda: "aside" in console.screen and "Compensate" not in console.screen)
        await console.press("enter")
        await console.sees("shipped is set aside")
        await console.press("ctrl+y")
    assert [action for action, _ in operations(ledger)] == ["skip", "retry_stalled"]
    assert ledger.order("A1").history()[-1].reason == "skipped"


async def test_a_compensation_is_skipped_only_with_a_reason(ledger):
    ledger.paid("A1")
    ledger.order("A1").cancel()
    ledger.world.is_disputed = True
    ledger.app.drain()
    async with ledger.console("2", "S", "ctrl+y") as console:
        assert "needs a reason" in console.screen and ledger.order("A1").suspended
        await console.press(*"by bank", "ctrl+y")
    assert operations(ledger)[0] == ("skip", "by bank")


async def test_marked_rows_are_acted_on_and_the_rest_left(ledger):
    ledger.suspended("A1", "A2", "A3")
    ledger.paid("A4")
    async with ledger.console("2", "space", "space", "j", "space") as console:
        assert "3 marked" in console.screen
        await console.press("r")
        assert "It applies to 2 of 3 instances" in console.prose and "1 left alone" in console.prose
        await console.press("ctrl+y", "escape")
        assert " marked" not in console.screen
    assert ledger.ids("is:suspended") == ["A2"]


async def test_only_those_that_were_previewed_are_touched(ledger_on_each_database):
    ledger = ledger_on_each_database
    ledger.suspended(*numbered(10))
    async with ledger.console("2", "a") as console:
        assert "filter first" in console.prose
        await console.press("]", "a", "r")
        assert "It applies to 10 instances" in console.prose
        assert "sagaops resume --where is:suspended" in console.screen
        ledger.suspended(*numbered(5, start=11))
        await console.press("ctrl+y")
        assert "10 queued" in console.screen
    assert ledger.ids("is:suspended") == numbered(5, start=11)


async def test_a_canary_that_fails_halts_the_rest(ledger):
    ledger.suspended(*numbered(6))
    ledger.world.outage = "still down"
    with ledger.working():
        async with ledger.console("5", "r", "tab", "x", "enter", "ctrl+y") as console:
            assert "The canary is a whole number" in console.screen and operations(ledger) == []
            await console.press("backspace", "2")
            assert "--canary 2" in console.screen
            await console.press("ctrl+y")
            assert "The canary failed" in console.prose
            assert "2 failed" in console.screen and "4 untouched" in console.screen


async def test_a_slow_run_shows_its_progress_and_stops(ledger):
    ledger.suspended(*numbered(6))
    async with ledger.console("r", "tab", "tab", *".01", "enter") as console:
        await console.press("ctrl+y", settle=False)
        await console.sees("1 queued · 5 untouched")
        await console.press("s")
        assert "It was stopped" in console.screen
    assert len(ledger.ids("is:suspended")) == 5


async def test_a_payload_is_mended_in_an_editor(ledger):
    ledger.publish("placed", "A1")
    ledger.publish("paid", "A1")
    async with ledger.console("2", "E", "down", "end", ",", "ctrl+s") as console:
        assert "is not JSON" in console.screen
        await console.press("up", "up", "down", "end")  # Python 3.13 puts the mistake a line higher than 3.11.
        await console.type('"amount": 7')
        await console.press("ctrl+s")
        await console.sees("The original is kept")
        assert "--payload" in console.screen
        await console.press("ctrl+y")
    ledger.app.drain()
    assert ledger.order("A1").context["amount"] == 7


async def test_the_editor_refuses_a_key_that_is_given_twice(ledger):
    ledger.suspended("A1")
    async with ledger.console("2", "E", "end", *'"id":"A2",', "ctrl+s") as console:
        assert "has the key 'id' twice" in console.prose


async def test_of_two_who_replace_a_payload_the_second_is_told(ledger):
    ledger.publish("placed", "A1")
    ledger.publish("paid", "A1")
    async with ledger.console("2", "E") as console:
        assert ledger.order("A1").resume(payload={"id": "A1", "theirs": 1})
        ledger.app.drain()
        await console.press("ctrl+s", "ctrl+y")
        assert "It has changed" in console.prose
    row = ledger.order("A1").history()[-1]
    assert (row.payload, row.original_payload) == ({"id": "A1", "theirs": 1}, {"id": "A1"})


async def test_a_masked_value_is_never_written_back(ledger):
    ledger.publish("placed", "A1")
    ledger.publish("paid", "A1", card_token="tok_1")
    async with ledger.console("2", "E", "ctrl+s") as console:
        assert "holds the mask of a hidden value" in console.prose and "tok_1" not in console.screen


async def test_a_target_that_changes_under_the_dialog_is_left_alone(ledger):
    ledger.publish("placed", "A1")
    async with ledger.console("2", "X") as console:
        ledger.publish("paid", "A1", amount=5)
        await console.press("ctrl+y")
        assert "Nothing was done. It has changed" in console.prose
    ledger.app.drain()
    assert ledger.order("A1").state == "awaiting_shipment"


async def test_a_conflict_shows_what_differs_and_is_acknowledged(ledger):
    ledger.paid("A1")
    ledger.publish("paid", "A1", amount=6)
    async with ledger.console("4") as console:
        assert "payload.amount: 5 → 6" in console.screen
        await console.press("A", "ctrl+y")
        assert "Conflicts 0" in console.screen
    assert ledger.ids("is:unacknowledged") == []


async def test_enter_twice_on_an_answer_neither_confirms_nor_crashes(bank):
    async with bank.console("9", "D") as console:
        console.send("enter")
        await console.press("enter")
        assert console.has_dialog
    assert operations(bank) == []


async def test_an_unwound_defect_is_offered_ack_and_not_resume(bank):
    bank.app.publish("Asked", {"reference": "T1", "number": ""})
    for _ in range(4):
        bank.app.drain()
        bank.clock.advance(60)
    async with bank.console("j") as console:
        assert "1 unwound" in console.cursor and "A ack" in console.lines[-1]
        await console.press("A", "ctrl+y", "escape")
        assert "1 unwound" not in console.screen


async def test_a_saga_is_paused_and_unpaused(ledger):
    ledger.paid("A1")
    async with ledger.console("2", "P") as console:
        assert "sagaops pause Order" in console.screen
        await console.press("ctrl+y", "P")
        assert "Order is already paused" in console.screen
        await console.press("escape", "U", "ctrl+y")
    assert [action for action, _ in operations(ledger)] == ["unpause", "pause"]


async def test_a_refused_reaction_is_replayed(bank):
    bank.world.has_stamps = True
    async with bank.console("8", "]", "]") as console:
        assert "R replay" in console.lines[-1]
        await console.press("R", "ctrl+y")
    bank.app.drain()
    assert bank.operator.rows("Welcome").page(1).items[0].delivered


async def test_an_unrouted_event_is_replayed_once_somebody_handles_it(ledger):
    class Other(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("other")
        def start(self, payload): ...

    earlier_release = App(ledger.url, [Other], clock=ledger.clock)
    earlier_release.publish("placed", {"id": "A1"})
    earlier_release.close()
    async with ledger.console("4", "R", "ctrl+y") as console:
        assert "Unrouted 0" in console.screen
    ledger.app.drain()
    assert ledger.order("A1").state == "awaiting_payment"


@pytest.mark.parametrize(
    ("keys", "option", "status", "cards"),
    [
        ((), "--happened --emit", "processed", 1),
        (("down",), "--not-happened", "refused", 1),
        (("down", "down"), "--run-again", "processed", 2),
    ],
)
async def test_each_answer_to_a_doubt(bank, keys, option, status, cards):
    async with bank.console("9") as console:
        assert "Card.Order" in console.cursor and "in doubt" in console.cursor
        await console.press("D", *keys, "enter")
        assert option in console.screen
        await console.press("ctrl+y")
    bank.app.drain()
    assert (bank.operator.rows("IssueCard").page(1).items[0].status, len(bank.world.cards)) == (status, cards)
