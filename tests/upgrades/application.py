"""An application that runs on 0.1.0 and on this release. As a program: application.py URL PHASE"""

import contextvars
import json
import os
import sys

from sagaops import (
    ANY,
    FAIL,
    REFUSED,
    App,
    Dispatch,
    Domain,
    LedgerError,
    Leg,
    Refused,
    RetryPolicy,
    Saga,
    compensation,
    during,
    start_with,
)

ONCE = RetryPolicy(max_attempts=1)


class Shop:
    def __init__(self, url):
        self.now, self.calls, self.faults = 1_800_000_000.0, [], {}
        self.app = App(url, [self._order()], [self._bank()], clock=lambda: self.now, lease=1)

    def call(self, name, id, key):
        self.calls.append([name, id, key])
        if fault := self.faults.get((name, id)):
            fault()

    def _order(shop):
        class Order(Saga):
            correlate_by, finish_with = "id", "done"
            retry_policy = [RetryPolicy(base=500, cap=500, retry_on=[TimeoutError]), ONCE]

            def call(self, name):
                self.context.setdefault("calls", []).append(name)
                shop.call(name, self.correlation_id, self.idempotency_key)

            @start_with("placed", compensate="refund")
            def charge(self, payload):
                self.context["price"] = "9.99"
                self.call("charge")

            @during("paying", on="paid", compensate="release", timeout=1000, on_timeout=FAIL)
            def reserve(self, payload):
                self.call("reserve")
                self.publish("Reserved", payload)

            @during("shipping", on="shipped")
            def ship(self, payload):
                self.call("ship")

            @during(ANY, on="tipped", repeats=True)
            def tip(self, payload):
                self.call("tip")

            @during(ANY, on="withdrawn")
            def withdraw(self, payload):
                self.fail("withdrawn")

            @compensation(retry_policy=ONCE)
            def refund(self):
                self.call("refund")

            @compensation(retry_policy=ONCE)
            def release(self):
                self.call("release")

        return Order

    def _bank(self):
        bank = Domain("Bank")

        def declare(name, effect):
            bank.command(name, effect=effect)(lambda command, id: self.call(name, id, command.idempotency_key))

        for name, effect in {"Debit": "idempotent", "Repay": "idempotent", "Wire": "once", "Note": "local"}.items():
            declare(name, effect)
        bank.policy("NoteReserved", on="Reserved", trigger="Note")
        legs = [
            Leg("Requested", source="new", target="debited", dispatch=[Dispatch("Debit", undo=Dispatch("Repay"))]),
            Leg("Approved", source="debited", target="wired", dispatch=[Dispatch("Wire")]),
            Leg(REFUSED, source="wired", target="reversed"),
        ]
        bank.process_manager("Transfer", correlate_by="id", starts_on="Requested", ends_on="Settled", legs=legs)
        return bank

    def publish(self, id, *events, event_id=None, **fields):
        return [each.outcome for each in self.app.publish_many([(e, {"id": id, **fields}, event_id) for e in events])]

    def raises(self, name, id, error):
        def fault():
            raise error

        self.faults[name, id] = fault

    def prepare(self):
        """Leaves an instance in every condition, and dies in the middle of a step."""
        app, publish = self.app, self.publish
        app.migrate()
        publish("pruned", "placed", "paid", "shipped")
        app.drain()
        app.prune(older_than=0)
        self.raises("reserve", "suspended", ValueError())
        self.raises("reserve", "retrying", TimeoutError())
        self.raises("refund", "rolling back", ValueError())
        self.raises("Wire", "in doubt", ConnectionError())
        for id in ("suspended", "retrying", "rolling back", "finished", "cancelled"):
            publish(id, "placed", "paid")
        for id in ("waiting", "timing out", "leased", "conflict"):
            publish(id, "placed")
        publish("stalled", "shipped")
        publish("finished", "shipped")
        publish("conflict", "placed", total=1)
        publish("waiting", "tipped", event_id="first")
        publish("noted", "Reserved", event_id="r1")
        publish("in doubt", "Requested", "Approved")
        publish("owing", "Requested")
        publish("nobody's", "misspelt")
        app.drain()
        publish("rolling back", "withdrawn")
        publish("finished", "withdrawn")
        app.drain()
        app.operator.pause("NoteReserved")
        publish("held", "Reserved", event_id="r2")
        publish("leased", "paid")

        def die():
            elsewhere = App(sys.argv[1], app.sagas, clock=lambda: self.now)
            elsewhere.operator.find("cancelled").cancel("asked before the upgrade")
            contextvars.Context().run(elsewhere.publish, "placed", {"id": "unseen"})
            self.report()
            os._exit(0)

        self.faults["reserve", "leased"] = die
        app.drain()

    def finish(self):
        app, publish, operator = self.app, self.publish, self.app.operator
        app.migrate()
        self.now += 600
        app.sweep()
        self.raises("Wire", "owing", Refused("no"))
        self.outcomes = [
            *publish("pruned", "placed"),
            *publish("waiting", "tipped", event_id="first"),
            *publish("waiting", "tipped", event_id="second"),
            *publish("noted", "Reserved", event_id="r1"),
            *publish("conflict", "placed", total=1),
        ]
        publish("pruned", "paid")
        for id in ("suspended", "rolling back"):
            assert operator.find(id).resume()
        assert operator.find("in doubt").resolve("run_again")
        assert operator.unpause("NoteReserved")
        publish("owing", "Approved")
        for id in ("waiting", "suspended", "retrying", "leased", "conflict", "unseen", "stalled"):
            publish(id, "placed", "paid", "shipped")
        app.drain()
        publish("in doubt", "Settled")
        publish("owing", "Settled")
        self.now += 600
        app.drain()

    def report(self):
        operator = self.app.operator
        instances = {each.correlation_id: [each.condition, each.state, each.context] for each in operator.instances()}
        marks = sorted([row.correlation_id, row.name, row.attention] for row in operator.rows() if row.attention)
        outcomes = getattr(self, "outcomes", [])
        report = {"calls": sorted(self.calls), "instances": instances, "marks": marks, "outcomes": outcomes}
        print(json.dumps(report), flush=True)
        return report

    def outlive(self):
        """Is upgraded under, while a step runs. Then it tries everything that a process can do to a ledger."""
        app = self.app
        app.migrate()
        self.publish("other", "placed")
        app.drain()
        other = app.operator.find("other")
        self.publish("running", "placed")
        self.faults["charge", "running"] = lambda: input("ready\n")
        attempts = {
            "commit": app.drain,
            "claim": app.drain,
            "publish": lambda: self.publish("late", "placed"),
            "dispatch": lambda: app.dispatch("Note", {"id": "late"}),
            "cancel": other.cancel,
        }
        for name, attempt in attempts.items():
            try:
                attempt()
            except LedgerError:
                print(name, "stopped")


if __name__ == "__main__":
    shop = Shop(sys.argv[1])
    getattr(shop, sys.argv[2])()
    if sys.argv[2] == "finish":
        shop.report()
