"""Instances with very many parked events or owed undos. One more event must cost the same, and none may be lost."""

import pytest

from sagaops import ANY, REFUSED, Dispatch, Leg, Ref, Saga, during, start_with
from sagaops_engine.decisions import shelves
from tests.effort import Meter, analyze
from tests.engine.shop import domain_of, fate


class Inbox(Saga):
    correlate_by, finish_with = "id", "closed"

    @start_with("made")
    def make(self, payload):
        self.context["seen"] = []

    @during("shut", on="opened")
    def open(self, payload):
        pass

    @during("reading", on="letter", repeats=True)
    def letter(self, payload):
        self.context["seen"].append(payload["n"])

    @during("reading", on="parcel", repeats=True)
    def parcel(self, payload):
        self.context["seen"].append(payload["n"])

    @during(ANY, on="poked", repeats=True)
    def poke(self, payload):
        pass


@pytest.fixture
def inbox(drive, monkeypatch):
    monkeypatch.setattr(shelves, "_PAGE", 8)
    driver = drive(Inbox)
    driver.send("made")
    return driver


def post(driver, numbers, name=None):
    driver.app.publish_many((name or ("letter" if n % 3 else "parcel"), {"id": "a", "n": n}, n) for n in numbers)
    driver.app.drain()


def test_parked_events_run_in_the_order_recorded_however_many_there_are(inbox):
    for first in range(0, 120, 30):
        post(inbox, range(first, first + 30))
    inbox.send("opened")
    assert (inbox.find().context["seen"], inbox.stalled()) == (list(range(120)), [])


def test_a_rollback_discards_every_parked_event(inbox):
    post(inbox, range(90), "letter")
    inbox.find().cancel()
    inbox.app.drain()
    assert [fate(row) for row in inbox.rows("letter")] == ["late"] * 90


def test_an_operator_can_skip_any_parked_event_and_offer_the_rest_again(inbox):
    post(inbox, range(60), "letter")
    inbox.wait(3600)
    rows = inbox.rows("letter")
    for position in (shelves.IN_FRONT - 1, 40):
        assert rows[position].skip("a test")
        inbox.app.drain()
    assert inbox.find().retry_stalled()
    inbox.app.drain()
    inbox.send("opened")
    assert inbox.find().context["seen"] == [n for n in range(60) if n not in (shelves.IN_FRONT - 1, 40)]


@pytest.mark.parametrize("has_statistics", [False, True])
@pytest.mark.parametrize("event", ["letter", "poked"])
def test_one_more_event_costs_no_more_for_the_events_that_are_parked(inbox, event, has_statistics):
    meter, efforts = Meter(inbox.app.database), []
    for numbers in (range(100), range(100, 2000)):
        post(inbox, numbers)
        if has_statistics:
            analyze(inbox.app)
        inbox.app.close()  # PostgreSQL keeps its plans for as long as a connection lasts.
        post(inbox, [-numbers.stop], event)  # PostgreSQL passes over the index entries of shelved rows once.
        efforts.append(meter.effort_of(lambda: post(inbox, [-numbers.stop - 1], event)))  # noqa: B023
    assert efforts[1] <= efforts[0] * 1.5


@pytest.fixture
def tab(manage, script):
    bank = domain_of(script, {"Debit": [], "Hold": [], "Refund": [], "Release": [], "Settle": []})

    def repeating(event, command, undo):
        dispatch = Dispatch(command, {}, undo=Dispatch(undo, {"n": Ref("n")}))
        return Leg(event, source="open", target="open", dispatch=[dispatch], repeats=True)

    driver = manage(
        bank,
        Leg("Opened", source="new", target="open"),
        repeating("letter", "Debit", "Refund"),
        repeating("parcel", "Hold", "Release"),
        Leg("Paid", source="open", target="open", dispatch=[Dispatch("Settle")], repeats=True),
        Leg(REFUSED, source="open", target="open", repeats=True),
    )
    driver.send("Opened")
    return driver


def test_each_unwinding_undoes_all_that_was_done_since_the_last_newest_first(tab, script):
    undone = []
    for name in ("Refund", "Release"):
        script.on(name, lambda _, arguments: undone.append(arguments["n"]))
    script.refuses("Settle")
    for numbers in (range(75), range(75, 120)):
        post(tab, numbers)
        undone.clear()
        tab.send("Paid", event_id=numbers.stop)
        assert undone == list(reversed(numbers))


def test_a_long_list_of_undos_is_stored_short(tab):
    post(tab, range(100))
    with tab.app.database.read() as connection:
        assert len(connection.exec_driver_sql("SELECT progress FROM sagaops_instances").scalar()) < 5000
    assert len(tab.find().rollback().steps) == 100


def test_a_new_run_gets_every_event_that_was_parked_for_it(drive):
    class Reopened(Inbox):
        @start_with("made", again=True)
        def make(self, payload):
            self.context["seen"] = []
            if payload.get("is_slow") and self.attempt == 1:
                raise ConnectionError  # The letters wait behind it.

    inbox = drive(Reopened)
    inbox.send("made", event_id="first")
    inbox.find().cancel()
    inbox.app.drain()
    inbox.send("made", event_id="second", is_slow=True)
    post(inbox, range(40), "letter")
    inbox.wait(3600)
    inbox.send("opened", event_id="opened")
    assert inbox.find().context["seen"] == list(range(40))
