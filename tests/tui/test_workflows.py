"""Aliases, children and stragglers in the console."""

from contextlib import closing

import pytest

from sagaops import App
from tests.operating.workflows import workflows
from tests.tui.driving import opened


@pytest.fixture
def operator(sqlite_url):
    with closing(App(sqlite_url, workflows({"reserve line-2", "cancel_hotel trip"}))) as app:
        app.publish("filled", {"id": "basket", "lines": ["line-1", "line-2"]})
        app.publish("checked_out", {"id": "sale"})
        app.publish_many((event, {"id": "trip"}) for event in ("requested", "declined", "hotel"))
        app.drain()
        yield app.operator


async def test_links_lead_from_a_parent_to_a_child_back_and_to_all_its_children(operator):
    async with opened(operator, size=(160, 40)) as console:
        await console.filter("basket")
        await console.click("Line line-2")
        assert console.cursor.startswith("line-2")
        await console.click("Basket basket  ")
        assert console.cursor.startswith("basket")
        await console.click("1 suspended, 1 active")
        await console.sees("2 instances")


async def test_the_search_finds_an_alias_and_a_failed_straggler_is_offered_resume_but_not_cancel(operator):
    async with opened(operator) as console:
        await console.filter("pi_sale")
        assert console.cursor.startswith("sale")
        await console.filter("trip")
        assert ("r resume" in console.lines[-1], "cancel" in console.lines[-1]) == (True, False)
