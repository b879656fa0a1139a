"""Small ledgers that the real engine fills, and the switches that make its steps fail."""

import threading
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

from sqlalchemy import event
from sqlalchemy.engine import Engine

from sagaops import REFUSED, App, Dispatch, Domain, Leg, Ref, Refused
from sagaops_engine.operating.operator import Operator
from tests import orders
from tests.support import FakeClock, running, wait_until
from tests.tui.driving import opened


class GatewayDown(Exception):
    pass


def order_saga(world):
    def act(name, saga, payload):
        if name == "charge":
            saga.context.update(payload)
        if name == "reserve":
            if world.outage:
                raise GatewayDown(world.outage)
            saga.context["amount"] = payload["amount"]
        if name == "release" and world.is_disputed:
            raise RuntimeError("the charge is disputed")

    return orders.order_saga(act)


def bank_domain(world):
    bank = Domain("Bank")

    @bank.command("Account.Open", emits=["Opened"], effect="local")
    def open_account(command, number: str):
        command.emit("Opened", {"number": number})

    @bank.command("Letter.Send", effect="local")
    def send_letter(command, number: str):
        if not world.has_stamps:
            raise Refused("no stamps")

    @bank.command("Card.Order", emits=["CardOrdered"], effect="once")
    def order_card(command, number: str):
        world.cards.append(number)
        if len(world.cards) == 1:
            raise TimeoutError("the printer did not answer")

    @bank.command("Account.Debit", effect="local")
    def debit(command, number: str):
        if not number:
            raise ValueError("a bug")

    bank.policy("Welcome", on="Opened", trigger="Letter.Send")
    bank.policy("IssueCard", on="Opened", trigger="Card.Order")
    debiting = [Dispatch("Account.Debit", {"number": Ref("number")})]
    legs = [
        Leg("Asked", source="asked", target="debited", dispatch=debiting),
        Leg(REFUSED, source="debited", target="reversed"),
    ]
    bank.process_manager("Transfer", correlate_by="reference", starts_on="Asked", ends_on="Settled", legs=legs)
    return bank


class Ledger:
    def __init__(self, url, *, has_bank=False):
        self.url, self.clock = url, FakeClock()
        self.world = SimpleNamespace(outage=None, is_disputed=False, has_stamps=False, cards=[])
        domains = [bank_domain(self.world)] if has_bank else []
        self.app = App(url, [order_saga(self.world)], domains, clock=self.clock)
        self.app.migrate()
        self.operator = Operator(url, mask=True, actor="tester", clock=self.clock, catalog=self.app.catalog)
        self._may_answer = threading.Event()
        self._may_answer.set()
        event.listen(Engine, "engine_connect", self._await_leave)

    def _await_leave(self, _):
        self._may_answer.wait(60)

    @contextmanager
    def hanging(self):
        """No question that begins inside is answered before the end."""
        self._may_answer.clear()
        try:
            yield
        finally:
            self._may_answer.set()

    def close(self):
        event.remove(Engine, "engine_connect", self._await_leave)
        self.operator.close()
        self.app.close()

    def publish(self, name, *ids, **payload):
        self.app.publish_many([(name, {"id": each, **payload}) for each in ids])
        self.app.drain()

    def paid(self, *ids):
        self.publish("placed", *ids)
        self.publish("paid", *ids, amount=5)

    def suspended(self, *ids, error="503 from the gateway"):
        self.world.outage = error
        self.paid(*ids)
        self.world.outage = None

    def stalled(self, *ids):
        self.publish("placed", *ids)
        self.publish("shipped", *ids)
        self.clock.advance(10)

    def order(self, correlation_id):
        return self.operator.instances("Order").find_by_correlation(correlation_id)

    def ids(self, text):
        return sorted(each.correlation_id for each in self.operator.instances().where(text))

    @contextmanager
    def working(self):
        with running(self.app.worker()):
            wait_until(lambda: self.operator.overview().live_workers)
            yield

    @asynccontextmanager
    async def console(self, *keys, **options):
        async with opened(self.operator, **options) as console:
            await console.press(*keys)
            yield console
            assert "Unexpected" not in console.screen


def numbered(count, start=1):
    return [f"A{number:03}" for number in range(start, start + count)]
