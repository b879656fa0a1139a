"""The console stays still, small and alive, whatever the ledger does."""

import threading
from contextlib import closing

import psycopg
from sqlalchemy import event
from sqlalchemy.engine import Engine, make_url

from sagaops import LedgerUnavailableError
from sagaops_engine.operating.queries.sets import LazySet
from tests.tui.ledgers import Ledger, numbered

NASTY = "[/x][b \x1b[2J\n\u202e\x9b"
SHOWN = r"[/x][b \x1b[2J\n\u202e\x9b"


async def test_a_refresh_moves_neither_cursor_marks_scroll_nor_typing(ledger):
    ledger.suspended(*numbered(30))
    async with ledger.console("2", "pagedown", "j", "space", "j", "/", "i", "s") as console:
        await console.press("x")
        before = console.lines[2:12]
        ledger.suspended(*numbered(5, start=31))
        await console.press("ctrl+r")
        assert "35 instances" in console.screen
        assert [line.replace("35 inst", "30 inst") for line in console.lines[2:12]] == before
        assert "/ isx" in console.screen and "●" in "".join(before[1:])


async def test_what_is_typed_ahead_of_the_filter_bar_is_no_command(ledger):
    ledger.publish("placed", "ORDER-42", "ORDER-7")
    async with ledger.console() as console:
        for key in ("/", *"ORDER-42", "enter"):
            console.send(key)
        await console.sees("1 instance ")
        assert console.cursor.startswith("ORDER-42") and not console.has_dialog


async def test_marks_clear_when_the_filter_changes(ledger):
    ledger.suspended("A1", "A2", "A3")
    async with ledger.console("2", "space", "space") as console:
        await console.filter("is:suspended")
        assert " marked" not in console.screen
        await console.press("r")
        assert "Resume A3" in console.screen


async def test_cursor_and_dialog_stay_on_their_instance_while_rows_arrive(ledger):
    ledger.suspended("A1", "A2")
    async with ledger.console("2", "j", "X", refresh_seconds=0.2) as console:
        ledger.suspended("A3", "A4")
        await console.until(lambda: len(console.view.table.window.entries) == 4)
        assert "Cancel A1" in console.screen
        await console.press("ctrl+y")
        assert console.cursor.startswith("A1")
    ledger.app.drain()
    assert ledger.ids("state:cancelled") == ["A1"]


async def test_a_row_that_leaves_the_list_stays_until_the_cursor_moves(ledger):
    ledger.suspended("A1", "A2", "A3")
    async with ledger.console("2", "]", "j") as console:
        ledger.order("A2").resume()
        ledger.app.drain()
        await console.press("ctrl+r")
        assert console.cursor.split()[:2] == ["A2", "awaiting_shipment"] and "has left the list" in console.screen
        await console.press("j", "ctrl+r")
        assert console.cursor.startswith("A1") and "A2" not in console.screen


async def test_a_pruned_instance_is_no_crash(ledger):
    ledger.paid("A1")
    ledger.publish("shipped", "A1")
    async with ledger.console("2") as console:
        ledger.clock.advance(100 * 86400)
        ledger.app.prune()
        await console.press("ctrl+r")
        assert "has been pruned" in console.prose


async def test_scrolling_visits_every_row_through_a_bounded_window(ledger):
    ids = numbered(120)
    ledger.publish("placed", *ids)
    async with ledger.console("2") as console:
        table, seen, largest = console.view.table, set(), 0
        while not console.cursor.startswith("A001"):
            await console.press("pagedown", settle=False)
            await console.until(lambda: not console.view.runner.busy)
            seen |= {word for word in console.screen.split() if word in ids}
            largest = max(largest, len(table.window.entries))
        assert seen >= set(ids[:-7]) and largest < 80
        await console.press("g")
        assert console.cursor.startswith("A120")
        await console.press("G", *["pageup"] * 7)
        assert console.cursor.startswith(f"A{1 + 7 * table.window.height:03}")


async def test_rows_do_not_wait_for_their_count_which_says_if_it_is_capped(ledger, monkeypatch):
    ledger.publish("placed", *numbered(5))
    may_count, count = threading.Event(), LazySet.capped_count
    monkeypatch.setattr(LazySet, "capped_count", lambda found: may_count.wait(60) and count(found, 3))
    async with ledger.console() as console:
        await console.press("3", settle=False)
        await console.sees("A005")
        assert "counting…" in console.screen
        may_count.set()
        await console.sees("3+ rows")


async def test_stored_text_stays_text_everywhere(ledger):
    ledger.publish("placed", NASTY, **{NASTY: NASTY + "x" * 2**20})
    ledger.suspended(NASTY, error=NASTY + "x" * 2**20)
    ledger.order(NASTY).resume(reason=NASTY + "x" * 2**20)
    ledger.world.outage = NASTY + "x" * 2**20
    ledger.app.drain()
    async with ledger.console(size=(160, 50)) as console:
        for keys in (
            ["1"],
            ["3"],
            ["5"],
            ["7"],
            ["2"],
            ["p"],
            ["m"],
            ["m", "m", "2", "E"],
            ["escape", "X"],
            ["ctrl+y"],
        ):
            await console.press(*keys)
            assert "".join(console.lines).isprintable()
            assert SHOWN in console.screen or keys == ["m"]
        assert f"Queued for {SHOWN}" in console.prose
        for view in "2357":
            await console.press(view, "v")
            for _ in range(2):
                assert "".join(console.lines).isprintable() and "Unexpected" not in console.screen
                await console.press("left")
            await console.press("escape")


async def test_a_slow_query_holds_up_neither_keys_nor_quitting_and_its_answer_is_dropped(ledger):
    ledger.suspended("A1")
    ledger.paid("A2")
    is_slow, release, threads = threading.Event(), threading.Event(), set()

    def hold(*_):
        threads.add(threading.current_thread())
        if is_slow.is_set():
            is_slow.clear()
            release.wait(60)

    event.listen(Engine, "engine_connect", hold)
    try:
        async with ledger.console("2") as console:
            is_slow.set()
            await console.press("]", settle=False)
            await console.until(lambda: not is_slow.is_set())
            await console.press("[")
            assert console.cursor.startswith("A2")
            await console.press("q", settle=False)
    finally:
        still_running = [thread for thread in threads if thread.is_alive()]
        event.remove(Engine, "engine_connect", hold)
        release.set()
    assert still_running and all(thread.daemon for thread in threads)


async def test_no_view_keeps_its_verdict_while_the_ledger_cannot_be_read(ledger):
    verdicts = {"1": "All is well", "4": "No event is waiting", "5": "Nothing is failing", "9": "No command is pending"}

    def refuse(_):
        raise LedgerUnavailableError("The database is down.")

    async with ledger.console(*verdicts) as console:
        event.listen(Engine, "engine_connect", refuse)
        try:
            for key, verdict in verdicts.items():
                await console.press(key)
                await console.sees("Not known until the ledger answers")
                assert not any(text in console.screen for text in (verdict, "0 groups", "0 rows", "Late 0"))
        finally:
            event.remove(Engine, "engine_connect", refuse)
        for key, verdict in verdicts.items():
            await console.press(key)
            await console.sees(verdict)
            assert "Cannot read" not in console.screen


async def test_a_silent_ledger_takes_the_verdict_away_too(ledger, monkeypatch):
    async with ledger.console(refresh_seconds=0.05) as console:
        await console.sees("All is well")
        monkeypatch.setattr("sagaops.tui.app._LONGEST_SILENCE", 0.1)
        with ledger.hanging():
            await console.until(lambda: "No answer for" in console.prose and "All is well" not in console.screen)
        await console.sees("All is well")


async def test_a_lost_connection_is_a_banner_that_heals(postgres, postgres_url):
    name = make_url(postgres_url).database
    elsewhere = make_url(postgres_url).set(database="postgres").render_as_string(hide_password=False)
    with closing(Ledger(postgres_url)) as ledger, psycopg.connect(elsewhere, autocommit=True) as admin:
        ledger.suspended("A1", "A2")
        async with ledger.console("2", "j", refresh_seconds=0.2) as console:
            admin.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
            try:
                admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
                await console.sees("Cannot read the ledger")
                assert "✗ updated" in console.lines[0] and console.cursor.startswith("A1")
            finally:
                admin.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')
            await console.until(lambda: "Cannot read" not in console.screen)
            assert "✗ updated" not in console.lines[0] and console.cursor.startswith("A1")
