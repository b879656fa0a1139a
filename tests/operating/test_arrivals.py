"""Ids that have events, and that no worker has looked at yet."""

from sagaops_engine.operating.queries import sets
from tests.effort import Meter
from tests.operating.shop import ids, send

FILTERS = {
    "is:unstarted": "early new p",
    "is:active saga:Order": "early new old",
    "-saga:Order": "p",
    "-is:unstarted": "old",
    "is:suspended,stalled,finished": "",
    "-state:awaiting_payment": "early new p",
    "ne": "new",
    "id:=new,old": "new old",
    "event:paid": "early new old",
    "payload.gift:true": "new",
    "is:unacknowledged": "new",
    "idle:>1m": "early old",
    "context.id:null": "early new p",
    "context.id:*": "old",
}


def test_they_are_listed_once_each_and_filters_hold_for_them(app, operator, clock):
    send(app, "old", "placed")
    app.publish_many([("paid", {"id": "old"}), ("paid", {"id": "early"})])
    clock.advance(90)
    app.publish_many([("placed", {"id": "new"}), ("paid", {"id": "new", "gift": True}), ("Requested", {"ref": "p"})])
    app.publish("placed", {"id": "new", "differs": True})
    everything = operator.instances()
    assert [each.correlation_id for each in everything] == ["p", "new", "early", "old"]
    assert {text: " ".join(ids(everything.where(text))) for text in FILTERS} == FILTERS
    assert all(everything.where(text).count() == len(found.split()) for text, found in FILTERS.items())
    assert [everything.active().find_by_correlation(each.correlation_id) for each in everything] == list(everything)
    assert str(everything.capped_count(2)) == "2+"
    assert "placed has not come for this id" in str(operator.find("early").why())
    assert "has not come" not in str(operator.find("new").why())


def test_pages_cross_from_them_to_the_stored_ones_and_back(app):
    for keys in ("abc", "def"):
        app.drain()
        app.publish_many([("placed", {"id": key}) for key in keys])
    orders = app.instances("Order")
    pages = [orders.page(2)]
    while pages[-1].has_older:
        pages.append(orders.page(2, older_than=pages[-1].items[-1].cursor))
    assert [ids(page.items) for page in pages] == [["e", "f"], ["c", "d"], ["a", "b"]]
    assert [orders.page(2, newer_than=page.items[0].cursor) for page in pages[1:]] == pages[:-1]


def test_each_comes_once_though_a_worker_takes_them_during_the_listing(app, monkeypatch):
    monkeypatch.setattr(sets, "_ITEMS_AT_ONCE", 2)
    for taken_after in (1, 3):
        app.publish_many([("placed", {"id": f"{taken_after}-{key}"}) for key in range(7)])
        listed = []
        for instance in app.instances():
            listed.append(instance)
            if len(listed) == taken_after:
                app.drain()
        assert ids(listed) == ids(app.instances())


def test_a_bad_batch_that_came_during_a_pause_can_be_cancelled_before_it_runs(app, operator, world):
    operator.pause("Order")
    app.publish_many([("placed", {"id": key, "from": "test" if key % 2 else "shop"}) for key in range(4)])
    assert app.instances().where("payload.from:test").preview("cancel").run().queued == 2
    operator.unpause("Order")
    app.drain()
    assert ids(app.instances().in_state("cancelled")) == ["1", "3"]
    assert sorted(world.calls) == [("charge", "0"), ("charge", "2")]


def test_pages_merge_the_ids_of_several_queues_in_order(app, clock):
    for number in range(9):
        app.publish("paid" if number % 3 else "placed", {"id": number})
        clock.advance(1)
    first = app.instances().page(2)
    second = app.instances().page(3, older_than=first.items[-1].cursor)
    assert [each.correlation_id for each in (*first.items, *second.items)] == [*"87654"]
    assert app.instances().page(2, newer_than=second.items[0].cursor) == first


def test_the_first_page_does_not_read_a_backlog_of_later_events(app, operator, clock):
    def effort_after(numbers):
        for start in numbers[::100]:
            app.publish_many(
                (event, {"id": each}) for each in range(start, start + 100) for event in ("placed", "paid")
            )
            clock.advance(1)
        return meter.effort_of(operator.instances().page)

    meter = Meter(app.database)
    assert effort_after(range(200)) + 100 > effort_after(range(200, 2000))
