"""The console says what a step would set off, and tells an undo from the command that it shares a name with."""

from sagaops import App
from tests.operating.shop import World, order_saga
from tests.operating.transfers import request_transfer, transfers
from tests.tui.driving import opened


async def test_unpause_counts_what_will_time_out(sqlite_url, clock):
    app = App(sqlite_url, [order_saga(World())], clock=clock)
    app.publish_many(("placed", {"id": key}) for key in "ab")
    app.drain()
    app.operator.pause("Order")
    clock.advance(1801)
    async with opened(app.operator) as console:
        await console.press("2", "U")
        assert "2 instances will time out" in console.screen
    app.close()


async def test_the_reaction_log_marks_an_undo(sqlite_url):
    world = World()
    world.refusing.add("credit")
    app = App(sqlite_url, domains=[transfers(world)])
    request_transfer(app)
    async with opened(app.operator) as console:
        await console.press("8")
        assert "undo: Refund" in console.screen
    app.close()


async def test_the_overview_marks_an_undo_in_its_failure_group_and_among_the_latest_rows(sqlite_url):
    world = World()
    world.refusing.add("credit")
    world.down.add("refund")
    app = App(sqlite_url, domains=[transfers(world)])
    request_transfer(app)
    async with opened(app.operator, size=(160, 50)) as console:
        assert "undo: Refund" in console.screen and "undo: Bank::Refund" in console.screen
    app.close()
