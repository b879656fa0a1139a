"""Instances by their deadline or by how long they have been idle."""

import pytest

from sagaops import InputError
from tests.operating.shop import send


@pytest.fixture
def orders(app, world, clock):
    """`late` began first and moved on last. `tie1` and `tie2` share their times. No worker has seen `unseen`."""
    send(app, "late", "placed")
    send(app, "done", "placed", "paid", "packed", "shipped")
    for keys in (["first"], ["tie1", "tie2"], ["broken"]):
        clock.advance(10)
        app.publish_many([("placed", {"id": key}) for key in keys])
        app.drain()
    world.down = {"reserve"}
    send(app, "broken", "paid")
    world.down = set()
    clock.advance(10)
    send(app, "late", "paid")
    app.publish("placed", {"id": "unseen"})
    return app.instances("Order")


def names(instances):
    return [each.correlation_id for each in instances]


@pytest.mark.parametrize("is_narrow", [True, False])
@pytest.mark.parametrize("order", ["deadline", "idle"])
def test_a_sorted_list_has_every_instance_and_pages_both_ways(orders, order, is_narrow, monkeypatch):
    if not is_narrow:
        monkeypatch.setattr("sagaops_engine.store.operating.searching._MOST_TO_SORT", 1)
    listed = orders.sorted_by(order)
    everything = list(listed)
    assert names(everything[:4]) == ["first", "tie1", "tie2", "broken"]
    assert names(everything[4:]) == {"deadline": ["unseen", "done", "late"], "idle": ["late", "unseen", "done"]}[order]
    for position, cursor in enumerate(map(listed.cursor_of, everything)):
        after, before = listed.page(2, older_than=cursor), listed.page(2, newer_than=cursor)
        assert names(after.items) == names(everything[position + 1 : position + 3])
        assert names(before.items) == names(everything[max(0, position - 2) : position])
        assert (after.has_older, before.has_newer) == (position < 4, position > 2)
        assert names(listed.page(1, older_than=cursor + 1).items) == names([everything[position]])
    assert names(listed.page(2, newer_than=0).items) == names(everything[-2:])


def test_a_filter_holds_in_any_order_and_an_unknown_order_is_refused(orders):
    assert names(orders.where("error:down").sorted_by("deadline")) == ["broken"]
    assert names(orders.where("tie").sorted_by("idle")) == ["tie1", "tie2"]
    with pytest.raises(InputError, match="deadline"):
        orders.sorted_by("deadlines")
