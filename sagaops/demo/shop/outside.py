"""The world outside the shop: customers, their banks and the carrier. It decides which events arrive, and when."""

import itertools
import random

from sagaops.demo.agenda import Agenda
from sagaops.demo.shop.sagas import REVIEW_FROM, Payload
from sagaops.demo.shop.services import DISPUTED_CARD, carrier

_CENTS = {"KETTLE": 4900, "GRINDER": 12900, "BEANS-1KG": 2450, "FILTERS": 650, "MUG": 1400, "ESPRESSO-PRO": 64900}
_POPULARITY = (14, 8, 40, 20, 16, 2)
_ADDRESSES = (
    {"city": "Berlin", "postcode": "10115", "country": "DE"},
    {"city": "Köln", "postcode": "50667", "country": "DE"},
    {"city": "Lyon", "postcode": "69002", "country": "FR"},
    {"city": "Utrecht", "postcode": "3511 AB", "country": "NL"},
    {"city": "Málaga", "postcode": "29015", "country": "ES"},
    {"city": "Kraków", "postcode": "31-042", "country": "PL"},
)
NO_POSTCODE = {"city": "Galway", "country": "IE"}


class Outside(Agenda):
    def __init__(self) -> None:
        super().__init__()
        self.random = random.Random(42)
        self._numbers = itertools.count(5001)
        self._doomed: set[str] = set()
        carrier.pickups.clear()

    def arrivals(self) -> list[tuple[str, Payload]]:
        """The events whose time has come."""
        for parcel_id in sorted(carrier.pickups.popleft() for _ in range(len(carrier.pickups))):
            self._carry(parcel_id)
        return self.take_due()

    def any_order(self) -> None:
        """A customer who may pay, be declined, withdraw or never come back."""
        skus = self.random.choices(list(_CENTS), _POPULARITY, k=self.random.randint(1, 3))
        order, fate, soon = self.order(*skus), self.random.random(), self.random.uniform(0.5, 4)
        if float(order["total"]) >= REVIEW_FROM:
            self._review(order["order_id"])
            self.pay(order, soon)
        elif fate < 0.025:
            code = self.random.choice(("insufficient_funds", "expired_card", "do_not_honor"))
            self.send(soon, "payment_declined", order_id=order["order_id"], decline_code=code)
        elif fate < 0.035:
            self.send(soon, "order_withdrawn", order_id=order["order_id"])
        elif fate > 0.06:
            self.pay(order, soon)

    def order(self, *skus: str, number: int | None = None, address: Payload | None = None) -> Payload:
        order = {
            "order_id": f"ORDER-{number or next(self._numbers)}",
            "customer_id": self.random.randint(100, 2999),
            "items": [{"sku": sku, "quantity": skus.count(sku)} for sku in dict.fromkeys(skus)],
            "total": f"{sum(_CENTS[sku] for sku in skus) / 100:.2f}",
            "address": address or self.random.choice(_ADDRESSES),
        }
        self.send(0, "order_placed", **order)
        return order

    def pay(self, order: Payload, minutes: float, card_token: str | None = None) -> None:
        token = card_token or f"tok_{self.random.getrandbits(48):012x}"
        self.send(minutes, "payment_authorized", order_id=order["order_id"], amount=order["total"], card_token=token)

    def dispute(self, order: Payload) -> None:
        """The parcel gets lost, and the customer goes to the bank before the shop can refund."""
        self.pay(order, 1, DISPUTED_CARD)
        self._doomed.add(order["order_id"].replace("ORDER", "PARCEL"))

    def _review(self, order_id: str) -> None:
        score = round(self.random.betavariate(2, 5) * 100)
        verdict = "review_rejected" if score > 60 else "review_approved"
        self.send(self.random.uniform(8, 45), verdict, order_id=order_id, risk_score=score)

    def _carry(self, parcel_id: str) -> None:
        collected = self.random.uniform(4, 16)
        is_lost = self.random.random() < 0.005 or parcel_id in self._doomed
        self.send(collected, "parcel_collected", parcel_id=parcel_id)
        ending = "parcel_lost" if is_lost else "parcel_delivered"
        self.send(collected + self.random.uniform(8, 30), ending, parcel_id=parcel_id)
