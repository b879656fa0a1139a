"""Times the workflows that go beyond a straight line, and very large instances, as `features` times the rest."""

from functools import partial

from sagaops import ANY, CHILDREN, Alias, Dispatch, Domain, Leg, Ref, Saga, compensation, during, on_entry, start_with
from tests.benchmarks import features
from tests.benchmarks.features import all_in, drain_of, migrated
from tests.benchmarks.shop import chain, orders
from tests.support import FakeClock

WORKFLOWS = {}
feature = partial(features.feature, into=WORKFLOWS)
run = partial(features.run, features=WORKFLOWS)


class Sequence(Saga):
    correlate_by, finish_with = "id", "completed"

    @start_with("placed")
    def first(self, payload): ...

    @on_entry("b")
    def second(self): ...

    @on_entry("c")
    def third(self): ...

    @on_entry("d")
    def fourth(self): ...

    @on_entry("e")
    def fifth(self): ...


class Subscription(Saga):
    correlate_by, finish_with, revisit = "id", "completed", ("active",)

    @start_with("placed")
    def begin(self, payload):
        self.context["left"] = payload["renewals"]
        self.alias("card", f"card-{self.correlation_id}")

    @on_entry("active")
    def plan(self):
        self.schedule("renewal", after=60 if self.context["left"] == 1 else 0)

    @during("active", on="renewal")
    def renew(self, payload):
        self.context["left"] -= 1
        self.transition_to("active" if self.context["left"] else "completed")

    @during(ANY, on="expired", correlate_by=Alias("card", "card"))
    def end(self, payload):
        self.transition_to("completed")


class Membership(Saga):
    correlate_by, finish_with = "id", "completed"

    @start_with("joined", again=True)
    def join(self, payload): ...

    @during("member", on="left")
    def leave(self, payload): ...


class Line(Saga):
    correlate_by, finish_with = "id", "completed"

    @start_with("added", compensate="restock")
    def reserve(self, payload): ...

    @compensation
    def restock(self): ...


class Basket(Saga):
    correlate_by, finish_with = "id", "completed"

    @start_with("placed")
    def split(self, payload):
        for number in range(payload["lines"]):
            self.start_child(Line, {"id": number})

    @during("picking", on=CHILDREN)
    def gather(self, children):
        self.context["lines"] = len(children)

    @during("packed", on="lost")
    def give_up(self, payload):
        self.fail("lost")


class Trip(Saga):
    correlate_by, finish_with = "id", "completed"

    @start_with("placed")
    def begin(self, payload): ...

    @during("booking", on="flight", join=True)
    def flight(self, payload): ...

    @during("booking", on="hotel", join=True)
    def hotel(self, payload): ...


@feature("Five steps whose events are already waiting", 10_000)
def waiting_events(url, n):
    events = ["placed", *"bcde"]
    return drain_of(url, [chain("Chain", events)], orders(range(n), events), n)


@feature("A start and four entry steps", 10_000)
def entry_steps(url, n):
    return drain_of(url, [Sequence], orders(range(n), ["placed"]), n)


def published_and_drained(url, saga, events, n):
    app = migrated(url, saga)
    return lambda: (app.publish_many(orders(range(n), events)), app.drain()), all_in(app, "completed", n)


@feature("The five steps, with one `publish_many` of their events", 10_000)
def waiting_events_published(url, n):
    events = ["placed", *"bcde"]
    return published_and_drained(url, chain("Chain", events), events, n)


@feature("The start and four entry steps, with one `publish_many` of the starts", 10_000)
def entry_steps_published(url, n):
    return published_and_drained(url, Sequence, ["placed"], n)


@feature("Joins of two", 20_000)
def joins(url, n):
    return drain_of(url, [Trip], orders(range(n), ["hotel", "placed", "flight"]), n)


@feature("Scheduled events due at once", 1_000_000)
def scheduled(url, n):
    app = migrated(url, Subscription, clock=(clock := FakeClock()))
    app.publish_many(orders(range(n), ["placed"], renewals=1))
    app.drain()
    clock.advance(60)
    return app.drain, all_in(app, "completed", n)


@feature("Turns of one loop, each an entry step and a scheduled event", 10_000)
def turns(url, n):
    app = migrated(url, Subscription, clock=FakeClock())
    app.publish("placed", {"id": 1, "renewals": n + 1})
    return app.drain, lambda: app.instances(Subscription).find_by_correlation(1).context["left"] == 1


@feature("Runs of one instance, from a backlog", 10_000)
def runs(url, n):
    app = migrated(url, Membership)
    app.publish_many((event, {"id": 1}, number) for number in range(n) for event in ("joined", "left"))
    return app.drain, lambda: app.operator.rows().where("status:processed").count() == 2 * n


@feature("Events that come before their alias is bound", 20_000)
def aliases(url, n):
    app = migrated(url, Subscription)
    app.publish_many(("expired", {"card": f"card-{number}"}, number) for number in range(n))
    app.drain()
    app.publish_many(orders(range(n), ["placed"], renewals=1))
    return app.drain, all_in(app, "completed", n)


@feature("Children of one parent, started and gathered", 10_000)
def children(url, n):
    app = migrated(url, Basket, Line)
    app.publish("placed", {"id": 1, "lines": n})
    return app.drain, lambda: app.instances(Basket).find_by_correlation(1).context == {"lines": n}


@feature("Children of one parent, undone", 10_000)
def children_undone(url, n):
    app = migrated(url, Basket, Line)
    app.publish("placed", {"id": 1, "lines": n})
    app.drain()
    app.publish("lost", {"id": 1})
    return app.drain, lambda: app.instances(Line).in_state("compensated").count() == n


def one_by_one(app, event, count=200):
    def work():
        for number in range(count):
            app.publish(event, {"id": 1, "n": number}, event_id=f"more-{number}")
            app.drain()

    return work


@feature("200 events, one by one, for an instance with n parked", 100_000)
def parked(url, n):
    app = migrated(url, chain("Inbox", ["placed", "paid"], repeats=True))
    app.publish_many(("paid", {"id": 1}, number) for number in range(n))
    app.drain()
    return one_by_one(app, "paid"), lambda: app.operator.rows().count() == n + 200


@feature("200 events, one by one, for a process manager that owes n undos", 5000)
def debts(url, n):
    bank = Domain("Bank")
    for name in ("Debit", "Refund"):
        bank.command(name, effect="idempotent")(lambda command, n=0: None)
    debit = Dispatch("Debit", {}, undo=Dispatch("Refund", {"n": Ref("n")}))
    legs = [
        Leg("Opened", source="new", target="open"),
        Leg("Spent", source="open", target="open", dispatch=[debit], repeats=True),
    ]
    bank.process_manager("Tab", correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs)
    app = migrated(url, domains=[bank])
    app.publish_many([("Opened", {"id": 1}), *(("Spent", {"id": 1, "n": number}, number) for number in range(n))])
    app.drain()
    tab = app.instances("Tab")
    return one_by_one(app, "Spent"), lambda: len(tab.find_by_correlation(1).rollback().steps) == n + 200
