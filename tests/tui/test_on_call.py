"""What stays in view during an incident, and the keys that save typing: header, footer, report, copy, jump and sort."""

import asyncio

import pytest

from sagaops import Operator, RetryPolicy
from sagaops.cli.look.console import open_profile
from sagaops.cli.session import Shared
from sagaops_engine.errors import ConfigurationError
from tests import orders
from tests.operating.shop import World, order_saga
from tests.tui.driving import opened
from tests.tui.ledgers import numbered


async def test_the_header_has_workers_lag_and_trouble_on_every_view(ledger):
    ledger.suspended("A1", "A2")
    ledger.app.publish("placed", {"id": "A3"})
    ledger.clock.advance(90)
    async with ledger.console(profile="staging") as console:
        for key in "1234567890":
            await console.press(key)
            assert all(words in console.lines[0] for words in ("staging", "0 workers", "lag 1m30s", "✗ 2 suspended"))


async def test_a_writable_production_ledger_is_marked_more_than_a_read_only_one(ledger):
    async with ledger.console(profile="production") as console:
        assert "! PRODUCTION · WRITABLE" in console.lines[0]
    with Operator(ledger.url, read_only=True) as reader:
        async with opened(reader, profile="production") as console:
            assert console.lines[0].startswith(" production  read-only")


async def test_at_80_columns_the_footer_shows_every_action_that_applies(ledger):
    ledger.suspended("A1")
    async with ledger.console("2") as console:
        actions = [hint for hint in console.view.hints(can_go_back=False) if hint.is_action]
        footer = console.screen.rpartition("╯")[2]
        assert len(actions) > 5 and all(f"{hint.key} {hint.meaning}" in footer for hint in actions)
        assert "/ filter" in footer and "? help" in footer
        assert "1 Overview  2 Instances  3 Events" in console.lines[1]


async def test_the_pane_beside_the_graph_does_not_show_a_rolled_back_instance_as_a_success(ledger):
    ledger.paid("A1")
    ledger.order("A1").cancel()
    ledger.app.drain()
    async with ledger.console("6", "G", size=(160, 40)) as console:
        assert "A1 ↩ rolled back" in console.prose


async def test_y_copies_the_id_and_capital_y_the_suggested_command(ledger):
    ledger.suspended("A1")
    (group,) = ledger.operator.failures()
    async with ledger.console("y", spell_command=lambda line: f"{line} --profile here") as console:
        assert console.app.clipboard == group.id
        await console.press("Y")
        assert console.app.clipboard == f"sagaops resume --failure {group.id} --profile here"
        await console.press("2", "y")
        assert console.app.clipboard == "A1"
        await console.press("Y")
        assert console.app.clipboard.startswith("sagaops resume") and "A1" in console.app.clipboard


async def choose(console, typed, offered):
    await console.press(":")
    await console.type(typed)
    await console.until(lambda: offered in console.prose and "Go to Events" not in console.prose)
    await console.press("enter")


async def test_the_palette_jumps_to_an_id(ledger):
    ledger.paid("A42", "A420", "B1")
    async with ledger.console() as console:
        await choose(console, "A42", "Open A42")
        await console.sees("2 instances")
        assert console.cursor.startswith("A42 ")


async def test_the_palette_switches_profile_only_if_its_ledger_answers(ledger):
    def unreachable():
        raise ConfigurationError("nobody is home")

    async with opened(ledger.operator, profiles={"qa": unreachable, "eu-west": lambda: "its session"}) as console:
        await choose(console, "qa", "Profile qa")
        await console.sees("nobody is home")
        await console.press(":")
        await console.type("eu-west")
        await console.until(lambda: "Profile eu-west" in console.prose and "Go to Events" not in console.prose)
        console.send("enter")
        async with asyncio.timeout(30):
            while console.app.return_value is None:
                await asyncio.sleep(0.01)
    assert console.app.return_value == "its session"


def test_a_profile_that_is_switched_to_has_its_own_ledger_and_stays_read_only(ledger, tmp_path, monkeypatch):
    (tmp_path / "sagaops.toml").write_text(f'[profiles.qa]\ndb = "{ledger.url}"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAGAOPS_DB", "another.db")
    with open_profile(Shared(read_only=True), "qa") as session:
        assert (session.profile, session.operator.address) == ("qa", ledger.operator.address)
        assert session.operator.read_only


async def test_o_sorts_by_deadline_then_by_idleness_and_pages_to_the_end(make_app, clock):
    app = make_app(order_saga(World()), clock=clock)
    for event, keys in (("placed", ["paid"]), ("paid", ["paid"]), ("placed", numbered(90)), ("placed", ["newest"])):
        clock.advance(5)
        app.publish_many([(event, {"id": key}) for key in keys])
        app.drain()
    async with opened(app.operator) as console:
        await console.press("2", "o")
        assert "DEADLINE ▲" in console.screen and console.cursor.startswith("A001") and "in 29m" in console.cursor
        await console.press(*["pagedown"] * 16)
        assert console.cursor.startswith("paid")
        await console.press("o")
        assert "IDLE ▼" in console.screen and console.cursor.startswith("paid")
        await console.press("G")
        assert console.cursor.startswith("newest")


async def test_the_report_has_recovered_groups_rollbacks_operations_and_step_times(ledger):
    ledger.suspended("A1", "A2")
    ledger.order("A1").resume()
    ledger.order("A2").cancel("asked by phone")
    ledger.app.drain()
    ledger.clock.advance(2 * 3600)
    async with ledger.console("0", size=(80, 30)) as console:
        assert console.screen.count("None.") == 4
        await console.press("]")
        for words in ("✓ 1 recovered 2 attempts", "GatewayDown", "asked by phone", "p95", "reserve · Order"):
            assert words in console.prose
        assert "cancel by an operator" in console.cursor
        await console.press("enter")
        assert console.cursor.startswith("A2") and "↩ rolled back" in console.cursor


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_a_wave_of_rollbacks_needs_attention(make_app, clock, size):
    app = make_app(order_saga(World()), clock=clock)
    app.publish_many([("placed", {"id": each}) for each in numbered(50)])
    app.drain()
    clock.advance(1801)
    app.drain()
    async with opened(app.operator, size) as console:
        assert "rolled back 50 of 50" in console.cursor and "✗ 50 rolled back" in console.lines[0]
        assert "↩ 50" in console.screen and "Nothing needs attention" not in console.screen


async def test_a_large_screen_shows_every_group_with_its_trend(make_app, clock):
    def act(name, saga, payload):
        raise type(f"Error{saga.correlation_id}", (Exception,), {})

    app = make_app(orders.order_saga(act), clock=clock)
    app.publish_many([("placed", {"id": each}) for each in numbered(9)])
    app.drain()
    async with opened(app.operator, (200, 50)) as console:
        assert console.screen.count("···········▇") == 9


async def test_the_graph_has_step_times(ledger):
    ledger.paid("A1")
    async with ledger.console("6", size=(120, 40)) as console:
        assert any("reserve" in line and "p95" in line for line in console.lines)


async def test_the_audit_is_searched(ledger):
    ledger.paid("A1", "A2")
    ledger.order("A1").cancel("asked by phone")
    ledger.order("A2").cancel("fraud")
    async with ledger.console("7") as console:
        await console.filter("PHONE")
        assert "asked by phone" in console.cursor and "fraud" not in console.screen
        await console.filter("nothing")
        assert "No operation has all of these words" in console.screen
        await console.press("escape")
        assert "fraud" in console.cursor


async def test_a_timeline_has_clock_times_and_folds_identical_retries(make_app, clock):
    world = World()
    world.down = {"charge"}
    app = make_app(order_saga(world, RetryPolicy(max_attempts=4)), clock=clock)
    began = app.operator.now()
    app.publish("placed", {"id": "A1"})
    for _ in range(4):
        app.drain()
        clock.advance(600)
    async with opened(app.operator, (120, 40)) as console:
        await console.press("2", "right", "right")
        assert f"{began:%H:%M:%S}" in console.screen
        assert "×4 in" in console.screen and console.screen.count("placed raised") == 1


async def test_a_count_of_suspended_reactions_leads_to_no_command_that_has_been_unwound(bank):
    bank.app.publish("Asked", {"reference": "T1", "number": ""})
    for _ in range(4):
        bank.app.drain()
        bank.clock.advance(60)
    async with bank.console(size=(160, 50)) as console:
        await console.click("1 suspended  ✗ 1 in doubt  ↩")
        assert "Card.Order" in console.screen and "Account.Debit" not in console.screen


async def test_a_view_opens_on_a_tab_that_has_rows_and_an_unwound_command_has_one_word(bank):
    bank.app.publish("Asked", {"reference": "T1", "number": ""})
    for _ in range(10):
        bank.app.drain()
        bank.clock.advance(60)
    async with bank.console(size=(160, 50)) as console:
        assert console.screen.count("↩ 1 unwound") == 2 and "to check" not in console.screen
        await console.press("4")
        assert "Unwound 1" in console.screen and "↩ unwound" in console.screen
        await console.press("?")
        await console.press("end")
        await console.sees("↩ unwound A command that raised an error")
