import json
from contextlib import closing
from decimal import Decimal

from sagaops import App
from tests.orders import order_saga


async def test_a_contexts_decimal_is_shown_and_copied_as_text(ledger):
    saga = order_saga(lambda name, saga, payload: saga.context.update(price=Decimal("9.90")))
    with closing(App(ledger.url, [saga], clock=ledger.clock)) as app:
        app.publish("placed", {"id": "A1"})
        app.drain()
    async with ledger.console("2", "right", "right", "enter") as console:
        await console.sees("9.90")
        await console.press("v", "c")
        assert json.loads(console.app.clipboard) == {"price": "9.90"}
