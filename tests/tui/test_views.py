import json

from sagaops_engine.operating.operator import Operator
from tests.tui.driving import opened
from tests.tui.ledgers import numbered

WIDE = (200, 60)


async def test_one_key_shows_the_cause_and_two_more_recover(ledger_on_each_database):
    ledger = ledger_on_each_database
    ledger.suspended("A1", "A2", "A3")
    with ledger.working():
        async with ledger.console() as console:
            assert "3 failed" in console.cursor
            await console.press("enter")
            assert "GatewayDown: 503 from the gateway" in console.screen
            assert "Traceback (most recent call last)" in console.screen
            await console.press("r", "ctrl+y")
            assert "All 3 are done" in console.screen
            await console.press("escape", "escape")
            assert "Nothing needs attention" in console.screen
    assert ledger.ids("state:awaiting_shipment") == ["A1", "A2", "A3"]


async def test_the_overviews_numbers_open_the_rows_behind_them(ledger):
    ledger.suspended("A1", "A2")
    ledger.stalled("B1")
    ledger.paid("C1", "C2", "C3", "C4")
    ledger.publish("paid", "C1", amount=6)
    async with ledger.console() as console:
        await console.press("down", "enter")
        assert "/ is:suspended" in console.screen and "2 instances" in console.screen
        await console.press("escape", "right", "enter")
        assert console.cursor.startswith("B1")
        await console.press("escape")
        await console.click("1 conflict")
        assert "C1" in console.cursor and "payload.amount: 5 → 6" in console.prose
        await console.press("escape")
        await console.click("4 awaiting_shipment")
        assert "saga:Order state:awaiting_shipment" in console.screen and "4 instances" in console.screen


async def test_a_large_terminal_shows_more(ledger):
    ledger.paid("A1")
    ledger.suspended("A2")
    ledger.operator.pause("Order", "a quiet night")
    async with ledger.console(size=WIDE) as console:
        for text in ("Steps", "Workers", "a quiet night", "Latest in the ledger", "Order has been paused"):
            assert text in console.screen
        await console.press("2")
        for text in ("It is suspended in awaiting_payment", "raise GatewayDown", "placed was processed", "amount: 5"):
            assert text in console.screen
        await console.pilot.resize_terminal(80, 24)
        await console.settle()
        assert console.cursor.startswith("A2") and "It is suspended in awaiting_payment" in console.screen


async def test_the_detail_pane_follows_the_cursor_and_keeps_its_section(ledger):
    ledger.publish("placed", "A1", address={"city": "Cork", "lines": ["1 Quay"]}, card_token="tok_1", big=2**63 + 1)
    ledger.suspended("A2")
    async with ledger.console("2") as console:
        assert "It is suspended in awaiting_payment" in console.screen and "[r]" in console.screen
        await console.press("right")
        assert "✗ GatewayDown: 503" in console.screen and "Traceback" in console.screen
        await console.press("right")
        assert "paid raised GatewayDown" in console.screen
        await console.press("right", "j")
        for line in ('│ ├ city: "Cork"', '╰ [0]: "1 Quay"', "card_token: ***masked***", "9223372036854775809"):
            assert line in console.screen
        await console.press("enter")
        assert "CONDITION" not in console.screen
        await console.press("escape")
        assert console.cursor.startswith("A1")


async def test_a_stuck_rollback_shows_what_failed_and_what_is_owed(ledger):
    ledger.paid("A1")
    ledger.world.is_disputed = True
    ledger.order("A1").cancel("fraud")
    ledger.app.drain()
    async with ledger.console("2") as console:
        await console.click("Rollback")
        assert "0 of 2 undone · because: fraud 1. release ✗ failed" in console.prose
        assert "2. refund · owed" in console.prose


async def test_the_filter_completes_and_shows_its_mistake_in_place(ledger):
    ledger.suspended("A1")
    ledger.paid("A2")
    async with ledger.console("/") as console:
        await console.type("is:susp")
        assert "│ suspended" in console.screen
        await console.press("tab", "enter")
        assert "1 instance " in console.screen and console.cursor.startswith("A1")
        await console.filter("stat:awaiting_payment")
        assert "Did you mean 'state'?" in console.screen and console.cursor.startswith("A1")
        await console.press("escape")
        assert "/ is:suspended" in console.screen and "Did you mean" not in console.screen
        await console.filter("B")
        assert "Nothing matches this filter" in console.screen
        await console.filter("")
        assert "2 instances" in console.screen


async def test_a_typed_id_wins_over_those_that_start_with_it(ledger):
    ledger.publish("placed", "A", *numbered(60))
    async with ledger.console() as console:
        await console.filter("A")
        assert console.cursor.startswith("A ") and "61 instances" in console.screen


async def test_the_tabs_of_a_list_go_by_key_and_by_mouse(ledger):
    ledger.suspended("A1")
    ledger.stalled("B1")
    async with ledger.console("2", "]") as console:
        assert console.cursor.startswith("A1") and "B1" not in console.screen
        await console.click("Stalled · Active")
        assert console.cursor.startswith("B1") and "A1" not in console.screen
        await console.click("3 Events")
        assert console.lines[1].startswith(" 1 Overview  2 Instances") and console.lines[1].endswith("7  8  9  0")
        await console.click("A1", times=2)
        assert "STATUS" not in console.screen and "Order A1" in console.screen


async def test_the_events_can_be_followed_until_the_cursor_is_moved(ledger):
    ledger.publish("placed", "A1")
    async with ledger.console("3", "f", refresh_seconds=0.2) as console:
        ledger.publish("placed", "A2")
        await console.until(lambda: "A2" in console.cursor)
        await console.press("j")
        ledger.publish("placed", "A3")
        await console.sees("A3")
        assert "A1" in console.cursor and "following" not in console.screen
        await console.press("i")
        assert "id:=A1" in console.screen and console.cursor.startswith("A1")


async def test_the_stalled_view_says_what_each_event_waits_for(ledger):
    ledger.publish("paid", "orphan", amount=1)
    ledger.stalled("B1")
    ledger.publish("placed", "C1")
    ledger.order("C1").cancel()
    ledger.publish("paid", "C1", amount=1)
    ledger.publish("gossip", "D1")
    async with ledger.console("4") as console:
        assert "Early 2 · Late 1 · Conflicts 0 · Unrouted 1" in console.screen
        assert "B1" in console.cursor and "awaiting_shipment" in console.cursor
        assert "orphan" in console.screen
        await console.press("]")
        assert "C1" in console.cursor
        await console.press("]", "]")
        assert "gossip" in console.cursor


async def test_a_failure_group_opens_its_members(ledger):
    ledger.suspended("A1", "A2")
    ledger.publish("placed", "B1")
    ledger.publish("paid", "B1")
    async with ledger.console("5", "j") as console:
        assert "KeyError: 'amount'" in console.cursor and "2 groups" in console.screen
        await console.press("enter")
        assert console.cursor.startswith("B1") and "1 instance " in console.screen
        await console.press("escape")
        assert "KeyError" in console.cursor


async def test_the_graph_counts_and_opens_a_states_instances(ledger):
    ledger.suspended("A1", "A2")
    ledger.paid("B1")
    async with ledger.console("6") as console:
        assert console.cursor.startswith("awaiting_payment") and "2 suspended" in console.cursor
        assert "undo: release" in console.screen
        await console.press("j", "enter")
        assert "state:awaiting_shipment" in console.screen and console.cursor.startswith("B1")
        await console.press("p")
        assert "Path of Order B1" in console.screen
        assert console.cursor.startswith("awaiting_shipment") and "here" in console.cursor


async def test_the_graphs_source_is_shown_copied_and_saved(ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Order.mmd").write_text("mine")
    ledger.paid("A1")
    async with ledger.console("6", "m") as console:
        assert "flowchart" in console.screen
        await console.press("s", "m", "c", "s")
        assert "digraph" in console.screen and "digraph" in console.app.clipboard
        assert (tmp_path / "Order.dot").read_text() == console.app.clipboard
    assert "flowchart" in (tmp_path / "Order-2.mmd").read_text()
    assert (tmp_path / "Order.mmd").read_text() == "mine"


async def test_the_audit_shows_each_outcome(ledger):
    ledger.suspended("A1")
    ledger.order("A1").resume(reason="worth a try")
    ledger.world.outage = "still down"
    ledger.app.drain()
    async with ledger.console("7") as console:
        assert "tester resume" in " ".join(console.cursor.split()) and "worth a try" in console.cursor
        assert "A1 ✗ failed paid: GatewayDown: still down" in console.prose
        await console.press("tab", "enter")
        assert "id:=A1" in console.screen


async def test_the_reaction_log_has_the_tree_of_causes(bank):
    async with bank.console("8", "]", "]") as console:
        assert "Welcome" in console.cursor and "no stamps" in console.cursor
        await console.press("enter", "right")
        assert console.cursor == "✓ Bank::Account.Open"
        assert "! Bank::Letter.Send ◀ this row · Welcome · no stamps" in console.prose
        assert "✗ Bank::Card.Order IssueCard · TimeoutError" in console.prose
        await console.press("enter")
        assert "Account.Open" in console.cursor


async def test_a_process_manager_is_listed_and_drawn_like_any_saga(bank):
    bank.app.publish("Asked", {"reference": "T1", "number": "n1"})
    bank.app.drain()
    async with bank.console("2", size=WIDE) as console:
        assert console.cursor.split()[:3] == ["T1", "Transfer", "debited"]
        await console.press("p")
        assert console.cursor.startswith("debited")
        await console.press("]")
        assert "IssueCard policy" in console.prose and "Card.Order once command" in console.prose


async def test_empty_views_say_what_to_do(ledger):
    advice = ("Nothing needs attention", "Publish a start", "sagaops publish", "Press ]", "Nothing is failing")
    advice += ("awaiting_payment", "Nobody has acted", "Domain.policy", "Press 8")
    async with ledger.console() as console:
        for number, text in enumerate(advice, 1):
            await console.press(str(number), "enter", "escape", "j", "space", "G")
            assert text in console.screen
        await console.press("r")
        assert "nothing to act on" in console.prose


async def test_help_the_palette_and_the_theme(ledger):
    async with ledger.console("4", "?") as console:
        assert "Events that could not simply run" in console.screen
        await console.press("escape", ":")
        await console.type("audit")
        await console.until(lambda: "Go to Audit" in console.screen and "Compensate" not in console.screen)
        await console.press("enter")
        await console.sees("Nobody has acted")
        await console.press("T")
        assert not console.app.current_theme.dark


async def test_a_read_only_console_says_so_and_changes_nothing(ledger):
    ledger.suspended("A1")
    with Operator(ledger.url, read_only=True) as operator:
        async with opened(operator, (80, 40)) as console:
            await console.press("2")
            assert "ledger.db" in console.lines[0] and "read-only" in console.lines[0]
            assert "resume" not in console.lines[-1]
            await console.press("r", "ctrl+y")
            assert "nothing can be changed" in console.prose
            for key, text in (("?", "Everywhere"), (":", "Go to Overview")):
                await console.press(key)
                await console.sees(text)
                assert "Run the failed step again" not in console.screen
                await console.press("escape")
    assert ledger.order("A1").suspended


async def test_what_the_detail_pane_cuts_can_be_read_and_copied_whole(ledger):
    context = {"id": "A1", "card_token": "tok_1", "lines": list(range(400)), "note": "x" * 3000 + " the end"}
    ledger.publish("placed", "A1", **context)
    async with ledger.console("2", "right", "right", "enter") as console:
        await console.press(*["pagedown"] * 8)
        assert "Press v to view all" in console.screen
        await console.press("v", "G")
        await console.sees('the end"')
        await console.press("c")
        assert json.loads(console.app.clipboard) == {**context, "card_token": "***masked***"}
        await console.press("right")
        assert "placed (row 1)" in console.screen
        await console.press("escape")
        assert not console.has_dialog
