"""Plays three hours of trade through the real engine, on a clock of its own, and can then keep the shop open."""

import math
import time
from pathlib import Path

from sagaops import App, Operator
from sagaops.demo import shop
from sagaops.demo.shop.outside import NO_POSTCODE, Outside
from sagaops.demo.shop.sagas import OrderSaga, ShipmentSaga
from sagaops.demo.shop.services import gateway, mailer

MINUTES = 180
_OUTAGE = range(12, 26)
_MAIL_DELAYS = range(2)
"""Both in minutes before the present."""


class ShopTrade:
    suggestions = (
        ("status", "what needs attention"),
        ("list --suspended", "the orders that a gateway outage left behind"),
        ("why ORDER-42", "what one of them waits for"),
        ("resume ORDER-42", "try it again, now that the gateway is back"),
        ("worker --drain", "run the work that is due"),
        ("graph OrderSaga --format text", "the saga as a diagram"),
        ("tui", "all of that in the console"),
    )

    def __init__(self, database: Path, orders: int = 2000) -> None:
        self._outside, self._orders_a_minute = Outside(), orders / MINUTES
        self._app = App(database, shop.app.sagas, clock=self._clock)
        self._support = Operator(database, actor="support", clock=self._clock)

    def build(self) -> None:
        this_minute = time.time() // 60 * 60
        try:
            for ago in reversed(range(MINUTES)):
                self._outside.now = min(this_minute - 60 * ago + self._outside.random.uniform(0, 59), time.time())
                gateway.is_down, mailer.is_busy = ago in _OUTAGE, ago in _MAIL_DELAYS
                self._place_orders(ago)
                self._stage_mishaps(ago)
                if ago <= 60 or ago % 4 == 0:  # Only the last hour is seen by the minute, and each round takes time.
                    self._app.publish_many(self._outside.arrivals())
                    self._app.drain()
                self._operate(ago)
        finally:
            gateway.is_down = mailer.is_busy = False
            self._support.close()
            self._app.close()

    def go_on(self, app: App) -> None:
        """Half a second of the present, in which customers and the carrier are in a hurry."""
        self._outside.now, self._outside.minute = time.time(), 1
        if self._outside.random.random() < 0.2:
            self._outside.any_order()
        app.publish_many(self._outside.arrivals())

    def _clock(self) -> float:
        return self._outside.now

    def _place_orders(self, ago: int) -> None:
        rate = self._orders_a_minute * (1 + 0.35 * math.sin(ago / 9)) * self._outside.random.uniform(0.7, 1.3)
        for _ in range(int(rate + self._outside.random.random())):
            self._outside.any_order()

    def _stage_mishaps(self, ago: int) -> None:
        outside = self._outside
        if ago in (170, 131, 96, 58, 33):
            outside.pay(outside.order("KETTLE", address=NO_POSTCODE), 1)
        if ago in (140, 100):
            outside.dispute(outside.order("GRINDER", "BEANS-1KG"))
        if ago in (165, 110, 75):
            outside.pay(outside.order("MUG", "MUG"), 70)  # After the order has timed out.
        if ago in (85, 40):
            order = outside.order("BEANS-1KG", "FILTERS")
            outside.pay(order, 1)
            outside.pay(order | {"total": "310.00"}, 3)  # The same webhook again, with another amount.
        if ago == 47:
            order = outside.order("GRINDER")
            outside.pay(order | {"order_id": order["order_id"].lower()}, 2)  # An orphan, by its letter case.
        if ago == 52:
            outside.send(0, "gift_card_redeemed", customer_id=881, amount="25.00")  # No saga handles it.
        if ago == _OUTAGE.start + 8:  # The payment and each retry can slip two rounds, and all must meet the outage.
            outside.pay(outside.order("GRINDER", "BEANS-1KG", "BEANS-1KG", number=42), 1)
        if ago == 9:
            outside.pay(outside.order("ESPRESSO-PRO"), 1)  # It waits for a review.

    def _operate(self, ago: int) -> None:
        support = self._support
        if ago == 150:
            for row in support.rows(ShipmentSaga).where("status:failed"):
                corrected = row.payload | {"address": NO_POSTCODE | {"postcode": "H91 E2K3"}}
                row.resume(payload=corrected, reason="the customer sent the postcode")
        if ago == 120:
            support.pause(ShipmentSaga, "the carrier's maintenance window")
        if ago == 114:
            support.unpause(ShipmentSaga, "the carrier is back")
        if ago == 80:
            for row in support.rows(OrderSaga).where("reason:late").page(1).items:
                row.ack("the authorization was voided at the gateway")
        if ago in (135, 64):
            for order in support.instances(OrderSaga).in_state("awaiting_payment").where("idle:>10m").page(1).items:
                order.cancel("the customer asked by phone")
