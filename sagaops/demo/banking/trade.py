"""Plays an hour at the bank through the real engine, on a clock of its own, and can then keep the bank open."""

import itertools
import random
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, create_engine, insert
from sqlalchemy.engine import URL

from sagaops import App, Refused
from sagaops.demo import banking
from sagaops.demo.banking import tables
from sagaops.demo.banking.services import printer

MINUTES = 60
_ACCOUNTS = [f"{10 + number % 4}-{1000 + number}" for number in range(40)]
_OLD_ACCOUNT = "770412"


class BankingTrade:
    suggestions = (
        ("status", "what needs attention"),
        ("show TRF-42", "a transfer that was refused halfway, and undone"),
        ("events --status in_doubt", "a card that may or may not have been ordered"),
        ('dispatch Customer.Suspend --data \'{"customer": "C-101"}\'', "a command, and the reactions to it"),
        ("check", "mistakes in the declarations"),
        ("graph --format text", "events, commands and policies as a diagram"),
        ("tui", "all of that in the console"),
    )

    def __init__(self, database: Path, transfers: int = 120) -> None:
        self._database, self._transfers_a_minute = database, transfers / MINUTES
        self._random, self._numbers, self._now = random.Random(42), itertools.count(1001), 0.0
        self._app = App(database, domains=banking.app.domains, clock=lambda: self._now)

    def build(self) -> None:
        engine, start = create_engine(URL.create("sqlite", database=str(self._database))), time.time() - 60
        with engine.begin() as connection:
            _open_the_books(connection)
        engine.dispose()
        try:
            for ago in reversed(range(MINUTES)):
                self._now, printer.is_slow = start - 60 * ago, ago == 11
                for _ in range(int(self._transfers_a_minute + self._random.random())):
                    self._transfer(self._app)
                self._onboard(ago)
                self._stage_mishaps(ago)
                self._app.drain()
        finally:
            printer.is_slow = False
            self._app.close()

    def go_on(self, app: App) -> None:
        """Half a second of the present."""
        if self._random.random() < 0.2:
            with suppress(Refused):  # The visitor may have used the reference.
                self._transfer(app)

    def _transfer(self, app: App, **given: object) -> None:
        source, target = self._random.sample(_ACCOUNTS, 2)
        amount = 5 * round(1 + self._random.expovariate(1 / 50))
        transfer = {"reference": f"TRF-{next(self._numbers)}", "source": source, "target": target, "amount": amount}
        app.dispatch("Transfer.Request", transfer | given)

    def _onboard(self, ago: int) -> None:
        """An application every six minutes, and its verdict seven minutes later."""
        if ago % 6 == 0:
            number = 100 + (MINUTES - ago) // 6
            case = {"case": f"CASE-{number}", "customer": f"C-{400 + number}", "number": f"14-{2000 + number}"}
            self._app.publish("ApplicationReceived", case)
        if (ago + 7) % 6 == 0 and ago + 7 < MINUTES:
            number = 100 + (MINUTES - ago - 7) // 6
            verdict = "ApplicationCleared" if number % 5 else "ApplicationDeclined"
            self._app.publish(verdict, {"case": f"CASE-{number}"})

    def _stage_mishaps(self, ago: int) -> None:
        app = self._app
        if ago == 35:
            app.dispatch("Customer.Suspend", {"customer": "C-100"})
        if ago in (28, 16):
            self._transfer(app, source=_ACCOUNTS[4], target=_OLD_ACCOUNT, amount=20)
        if ago == 22:
            app.dispatch("Payment.Collect", {"payment": "RENT"})
        if ago == 14:
            self._transfer(app, amount=250_000)
        if ago == 5:
            self._transfer(app, reference="TRF-42", source=_ACCOUNTS[6], target=_ACCOUNTS[0], amount=200)


def _open_the_books(connection: Connection) -> None:
    tables.metadata.create_all(connection)
    owners = {number: f"C-{100 + place // 2}" for place, number in enumerate([*_ACCOUNTS, _OLD_ACCOUNT])}
    connection.execute(insert(tables.customers), [{"id": owner} for owner in sorted(set(owners.values()))])
    rows = [{"number": number, "customer": owner, "balance": 3000} for number, owner in owners.items()]
    connection.execute(insert(tables.accounts), rows)
    rent = {"id": "RENT", "source": _ACCOUNTS[8], "target": _ACCOUNTS[10], "amount": 18_000, "max_attempts": 3}
    connection.execute(insert(tables.scheduled_payments), rent)
