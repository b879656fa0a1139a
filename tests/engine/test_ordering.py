"""Early events wait, late ones are kept to be seen, and the order of recording decides the rest."""

from itertools import permutations

from tests.support import running, wait_until


def test_every_order_of_arrival_ends_alike(shop, script):
    for name in ("charge", "reserve", "ship", "close"):
        script.on(name, lambda saga, name=name: saga.context.setdefault("ran", []).append(name))
    orders = list(permutations(["placed", "paid", "shipped", "delivered"]))
    for position in range(4):
        shop.app.publish_many((events[position], {"id": id}) for id, events in enumerate(orders))
        shop.app.drain()
    contexts = [order.context for order in shop.instances.in_state("completed")]
    assert contexts == [{"ran": ["charge", "reserve", "ship", "close"]}] * 24


def test_an_early_event_waits_for_free_and_shows_as_stalled_after_a_while(make_shop):
    shop = make_shop(stall_after=60)
    shop.send("placed", "shipped")
    shop.wait(59)
    assert (shop.fate("shipped"), shop.stalled()) == ("pending", [])
    shop.clock.advance(2)
    assert (shop.fate("shipped"), shop.stalled()) == ("stalled", ["a"])
    assert (shop.row("shipped").attempts, shop.state()) == (0, "awaiting_payment")


def test_reaching_its_state_wakes_a_stalled_event(shop):
    shop.send("placed", "shipped")
    shop.wait(10)
    assert shop.stalled() == ["a"]
    shop.send("paid")
    assert (shop.state(), shop.row("shipped").attempts, shop.stalled()) == ("awaiting_delivery", 1, [])


def test_an_event_that_comes_while_the_step_before_it_runs_is_not_missed(shop, script):
    gate = script.hold("reserve")
    shop.publish("placed", "paid")
    with running(shop.app.worker()), running(shop.app.worker()):
        gate.wait_for_arrival()
        shop.publish("delivered", "shipped")
        gate.open()
        wait_until(lambda: shop.state() == "completed")


def test_of_the_events_that_can_run_the_first_recorded_runs_first(shop, script):
    shop.send("noted", "paid", "placed")
    shop.send("paid", "noted", "placed", id="b")
    assert script.calls == ["charge", "note", "reserve", "charge", "reserve", "note"]


def test_an_early_event_is_not_forgotten_while_those_behind_it_run(shop, script):
    shop.send("delivered", "shipped", "placed", "noted", "paid")
    assert script.calls == ["charge", "note", "reserve", "ship", "close"]


def test_an_event_whose_saga_never_started_can_be_listed_shown_and_acted_on(shop, script):
    shop.send("paid")
    shop.wait(10)
    assert (shop.stalled(), shop.state(), shop.fate("paid")) == (["a"], None, "stalled")
    assert shop.find().cancel(reason="no such order")
    shop.app.drain()
    assert (shop.state(), shop.fate("paid"), shop.stalled(), script.calls) == ("cancelled", "late", [], [])


def test_an_event_whose_state_was_left_is_late(shop, script):
    script.on("note", lambda saga: saga.transition_to("awaiting_shipment"))
    shop.send("placed", "noted")
    shop.send("paid")
    assert (shop.fate("paid"), shop.state()) == ("late", "awaiting_shipment")


def test_a_finished_instance_has_no_open_rows(shop, script):
    script.on("reserve", lambda saga: saga.transition_to("abandoned"))
    shop.send("placed", "delivered", "paid")
    shop.send("shipped")
    assert (shop.fate("delivered"), shop.fate("shipped")) == ("late", "late")
    assert {row.status for row in shop.find().history()} == {"processed", "discarded"}


def test_an_event_is_late_during_a_rollback(shop, script):
    script.breaks("refund")
    shop.send("placed", "shipped", "withdrawn")
    shop.send("noted", "paid")
    assert shop.state() == "compensating"
    assert [shop.fate(event) for event in ("shipped", "noted", "paid")] == ["late"] * 3
