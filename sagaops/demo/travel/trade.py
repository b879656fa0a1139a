"""Plays an hour of bookings through the real engine, and can then keep the agency open, with outages."""

import itertools
import random
import time
from pathlib import Path

from sagaops import App
from sagaops.demo import travel
from sagaops.demo.agenda import Agenda
from sagaops.demo.travel.providers import UNKNOWN_COUNTRY, cards, partners

MINUTES = 60
OUTAGE, CYCLE = range(10, 40), 120
"""While the agency is open: the seconds of each cycle in which the card processor is down, and the cycle's length."""
_DESTINATIONS = ("Lisbon", "Kyoto", "Tbilisi", "Oaxaca", "Tromsø")
_PASSPORTS = {"DE": 30, "FR": 25, "NL": 15, "BR": 15, "IN": 10, "NG": 5}


class TravelTrade:
    suggestions = (
        ("why TRIP-42", "a trip that waits for one of its travellers"),
        ("why TRIP-43", "a trip with a flight and no hotel yet"),
        ("graph Trip --format text --counts", "children, a join and a sequence"),
        ("demo travel", "the console, where the payment service goes down after ten seconds and heals by itself"),
    )

    def __init__(self, database: Path, trips: int = 600) -> None:
        self._agenda, self._random, self._numbers = Agenda(), random.Random(42), itertools.count(1001)
        self._trips_a_minute = trips / MINUTES
        self._opened_at: float | None = None
        self._app = App(database, travel.app.sagas, clock=lambda: self._agenda.now)
        partners.requests.clear()

    def build(self) -> None:
        began = time.time() - 60 * MINUTES
        try:
            for minute in range(1, MINUTES + 1):
                for _ in range(int(self._trips_a_minute + self._random.random())):
                    self._request_trip()
                if minute == MINUTES - 4:
                    self._request_trip(42, ["DE", UNKNOWN_COUNTRY, "FR"])
                    self._request_trip(43, ["NL"])
                self._agenda.now = began + 60 * minute
                self._publish(self._app)
                self._app.drain()
        finally:
            self._app.close()

    def go_on(self, app: App) -> None:
        """Half a second of the present, in which customers and partners are in a hurry."""
        self._agenda.now, self._agenda.minute = time.time(), 1
        self._opened_at = self._opened_at or self._agenda.now
        cards.is_down = int(self._agenda.now - self._opened_at) % CYCLE in OUTAGE
        self._request_trip()
        self._publish(app)

    def _request_trip(self, number: int | None = None, passports: list[str] | None = None) -> None:
        rng = self._random
        passports = passports or rng.choices(list(_PASSPORTS), list(_PASSPORTS.values()), k=rng.randint(1, 3))
        trip = {"destination": rng.choice(_DESTINATIONS), "price": rng.randint(300, 900) * len(passports)}
        self._agenda.send(
            0, "trip_requested", trip_id=f"TRIP-{number or next(self._numbers)}", passports=passports, **trip
        )

    def _publish(self, app: App) -> None:
        for what, reference in sorted(partners.requests.popleft() for _ in range(len(partners.requests))):
            self._answer(what, reference)
        app.publish_many(self._agenda.take_due())

    def _answer(self, what: str, reference: str) -> None:
        rng, send = self._random, self._agenda.send
        if what == "visa":
            send(rng.uniform(2, 8), "visa_decided", traveller_id=reference, granted=rng.random() > 0.05)
        elif reference == "TRIP-43":
            if what == "flight":
                send(0, "flight_confirmed", trip_id=reference, booking="F0043")
        elif what == "hotel" and rng.random() < 0.04:
            send(rng.uniform(0, 2), "hotel_declined", trip_id=reference)
        else:
            booking = f"{what[0].upper()}{rng.randrange(10_000):04}"
            send(rng.uniform(0, 5), f"{what}_confirmed", trip_id=reference, booking=booking)
