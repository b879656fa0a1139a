"""An action reaches what the screen shows, whatever moved or was slow."""

from sagaops import App, Saga, start_with
from tests.tui.ledgers import numbered


def two_groups(ledger):
    ledger.suspended("A1", "A2")
    ledger.publish("placed", "B1")
    ledger.publish("paid", "B1")


async def test_a_group_that_is_opened_again_gets_the_cursor_again(ledger):
    two_groups(ledger)
    async with ledger.console("enter", "j") as console:
        assert "KeyError" in console.cursor
        await console.press("escape", "enter", "r", "ctrl+y")
    assert ledger.ids("is:suspended") == ["B1"]


async def test_a_key_meant_for_a_group_that_has_just_gone_does_not_hit_the_next(ledger):
    two_groups(ledger)
    async with ledger.console() as console:
        assert "GatewayDown" in console.cursor
        ledger.operator.instances().where("A").preview("resume").run()
        ledger.app.drain()
        await console.press("ctrl+r", "X")
        assert not console.has_dialog and "has gone" in console.prose
        await console.press("X")
        assert "Cancel all that fail in paid with KeyError" in console.screen


async def test_a_marked_instance_that_has_left_the_list_is_left_alone(ledger):
    ledger.suspended("A1", "A2", "A3")
    async with ledger.console("2", "]", "space", "space") as console:
        ledger.order("A3").resume()
        ledger.app.drain()
        await console.press("ctrl+r", "X")
        assert "1 marked instance left alone" in console.prose
        await console.press("ctrl+y")
    ledger.app.drain()
    assert ledger.ids("state:cancelled") == ["A2"]


async def test_a_typed_id_that_two_sagas_have_still_wins_over_longer_ones(ledger):
    class Parcel(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("packed")
        def start(self, payload): ...

    parcels = App(ledger.url, [Parcel], clock=ledger.clock)
    parcels.publish("packed", {"id": "A"})
    parcels.drain()
    parcels.close()
    ledger.publish("placed", "A")
    ledger.publish("placed", *numbered(3))
    async with ledger.console() as console:
        await console.filter("A")
        assert console.cursor.startswith("A ")


async def test_a_key_is_advised_only_for_the_row_that_it_would_reach(ledger):
    ledger.suspended("A1")
    ledger.publish("shipped", "A1")
    ledger.clock.advance(10)
    async with ledger.console("2", size=(200, 60)) as console:
        assert "[S] If paid should never run" in console.prose
        assert "› If that shipped should never run" in console.prose


async def test_the_graph_offers_nothing_of_its_last_picture_while_it_reads_the_next(ledger):
    ledger.suspended("A1", "A2")
    async with ledger.console("2", "p", "escape", "j") as console:
        with ledger.hanging():
            await console.press("p", "X", settle=False)
            assert not console.has_dialog
            await console.until(lambda: "A2" not in console.screen and "awaiting_payment" not in console.screen)
        await console.sees("Path of Order A1")


async def test_a_slow_detail_pane_does_not_go_on_describing_the_row_before(ledger):
    ledger.suspended("A1", "A2")
    async with ledger.console("2") as console:
        with ledger.hanging():
            await console.press("j", settle=False)
            await console.until(lambda: "Order A2" not in console.screen and "It is suspended" not in console.screen)
        await console.sees("Order A1")


async def test_a_late_answer_opens_nothing_in_another_view(ledger):
    ledger.suspended("A1")
    async with ledger.console() as console:
        for keys in (("5", "enter"), ("2", "E")):
            await console.press(keys[0])
            with ledger.hanging():
                await console.press(keys[1], "7", settle=False)
            await console.settle()
            assert "Nobody has acted" in console.screen and not console.has_dialog


async def test_leaving_an_action_that_is_under_way_says_that_it_may_take_effect(ledger):
    ledger.suspended("A1")
    async with ledger.console("2", "r") as console:
        with ledger.hanging():
            await console.press("ctrl+y", "escape", settle=False)
            assert "Stopping" in console.screen
            await console.press("escape", settle=False)
            await console.sees("may still take effect")
        await console.until(lambda: not ledger.order("A1").suspended)


async def test_an_action_on_a_count_of_conflicts_reaches_them(ledger):
    ledger.paid("A1")
    ledger.publish("paid", "A1", amount=6)
    async with ledger.console() as console:
        assert "1 conflict" in console.cursor
        await console.press("A", "ctrl+y")
    assert ledger.ids("is:unacknowledged") == []


async def test_long_ids_are_told_apart_by_their_ends(ledger):
    ledger.suspended(*(f"{'tenant-' * 12}order-{number}" for number in (1, 2)))
    async with ledger.console("2") as console:
        assert console.cursor.split()[0].endswith("order-2") and "order-2 ─" in console.screen
        await console.press("j", "X")
        assert "order-1 ─" in next(line for line in console.lines if "Cancel tenant" in line)


async def test_a_command_line_leads_to_the_ledger_on_the_screen(ledger):
    ledger.paid("A1")
    async with ledger.console("2", size=(200, 60), spell_command=lambda line: f"{line} --profile eu") as console:
        assert "$ sagaops worker --profile eu" in console.screen
        await console.press("X", "ctrl+l")
        assert console.app.clipboard == "sagaops cancel A1 --saga Order --profile eu"


async def test_cursor_and_marks_stay_on_an_id_when_a_worker_first_takes_it(ledger):
    ledger.app.publish_many([("placed", {"id": each}) for each in numbered(90)])
    async with ledger.console("2", "G", "space") as console:
        ledger.app.drain()
        await console.press("ctrl+r")
        assert console.cursor.split()[:3] == ["●", "A001", "awaiting_payment"] and "has left" not in console.screen
