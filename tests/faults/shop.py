"""The application that the processes run, and the programs that run it."""

import logging
import random
import time
from contextlib import suppress

from sqlalchemy import text

from sagaops import FAIL, App, Domain, LedgerUnavailableError, RetryPolicy, Saga, compensation, during, start_with
from tests.faults import trips
from tests.faults.gateway import Line

STEPS = ("charge", "reserve", "ship", "release", "refund")
SHIPPED = ["charge", "reserve", "ship"]
UNDONE = ["charge", "reserve", "release", "refund"]
BOOKS = "CREATE TABLE books (id TEXT)"


def order_saga(call, patience):
    class Order(Saga):
        correlate_by, finish_with = "id", "shipped"
        retry_policy = RetryPolicy(max_attempts=None, base=0.02, cap=0.1)

        @start_with("placed", compensate="refund")
        def charge(self, payload):
            call("charge", self)

        @during("placed", on="paid", compensate="release")
        def reserve(self, payload):
            call("reserve", self)

        @during("paid", on="packed", timeout=patience, on_timeout=FAIL)
        def ship(self, payload):
            if payload.get("is_damaged"):
                self.fail("damaged")
            call("ship", self)
            for event in payload.get("announce", ()):
                self.publish(event, {"id": self.correlation_id})

        @compensation(retry_policy=retry_policy)
        def release(self):
            call("release", self)

        @compensation(retry_policy=retry_policy)
        def refund(self):
            call("refund", self)

    return Order


def office(line):
    domain = Domain("Office")

    @domain.command("Book", effect="local")
    def book(command, id):
        command.connection.execute(text("INSERT INTO books VALUES (:id)"), {"id": id})

    @domain.command("Wire", effect="once")
    def wire(command, id):
        line.call("wire", id, command.idempotency_key)
        time.sleep(0.005)

    domain.policy("BookSales", on="sold", trigger="Book")
    domain.policy("WireCommissions", on="commission_earned", trigger="Wire")
    return domain


def make(url, line=None, *, patience=3600, flakiness=0, step_seconds=0, release=None, **settings):
    """With a `release`, "old" or "new", it also sells trips."""

    def call(name, saga):
        if random.random() < flakiness:
            raise ConnectionError("the gateway is busy")
        line.call(name, saga.correlation_id, saga.idempotency_key)
        time.sleep(step_seconds)

    more = trips.sagas(call, is_new=release == "new") if release else []
    return App(url, [order_saga(call, patience), *more], [office(line)], **settings)


def events_of(order, **packing):
    return [("placed", {"id": order}), ("paid", {"id": order}), ("packed", {"id": order, **packing})]


def insist(call):
    """As a publisher's sender does, tries until it has an answer."""
    while True:
        with suppress(LedgerUnavailableError):
            return call()
        time.sleep(0.05)


class _TroubleReporter(logging.Handler):
    def __init__(self, line):
        super().__init__()
        self._line = line

    def emit(self, record):
        for words, name in (("Waiting for the database", "waiting"), ("no longer this worker's", "fenced")):
            if words in record.msg:
                self._line.call(name)


def work(url, gateway, options):
    line = Line(gateway)
    app = make(url, line, **options)
    logging.getLogger("sagaops").addHandler(_TroubleReporter(line))
    insist(app.database.check)
    line.call("ready")
    app.worker().run()


def publish_orders(url, gateway, orders):
    app, line = make(url), Line(gateway)
    for order in orders:
        for event in events_of(order):
            app.publish(*event)
        line.call("published", order)
        time.sleep(0.01)
