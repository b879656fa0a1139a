"""Services in the console."""

from contextlib import closing

import pytest

from sagaops import App, Saga, Service, start_with
from tests.tui.driving import opened


class Payment(Saga):
    correlate_by = "id"
    finish_with = "paid"

    @start_with("ordered", uses=Service("gateway"))
    def charge(self, payload):
        if payload["is_refused"]:
            raise ConnectionRefusedError("no answer")


@pytest.fixture
def app(sqlite_url, clock):
    with closing(App(sqlite_url, [Payment], clock=clock)) as app:
        app.migrate()
        yield app


def condition(app):
    return app.operator.overview().services[0].condition


async def test_a_service_is_paused_and_unpaused_from_its_line_in_the_overview(app):
    async with opened(app.operator) as console:
        assert console.cursor.startswith("✓ gateway up")
        assert ("P pause" in console.lines[-1], "U unpause" in console.lines[-1]) == (True, False)
        await console.press("P", *"maintenance")
        assert "sagaops pause gateway --reason maintenance" in console.prose
        await console.press("ctrl+y")
        assert (condition(app), app.operator.audit(1).items[0].reason) == ("paused", "maintenance")
        await console.press("X")
        assert "A service can only be paused or unpaused" in console.prose
        await console.press("escape", "U", "ctrl+y")
        assert condition(app) == "up"


async def test_the_header_says_on_every_view_that_a_service_is_down(app):
    app.publish_many(("ordered", {"id": number, "is_refused": True}) for number in range(10))
    app.drain()
    assert condition(app) == "down"
    async with opened(app.operator) as console:
        await console.press("7")
        assert "✗ 1 service down" in console.lines[0]
