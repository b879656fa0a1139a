import subprocess
import uuid

import pytest

from sagaops import Action, RetryPolicy, Saga, during, start_with
from sagaops_engine.operating.actions import Target
from sagaops_engine.operating.commands import command_for
from tests.operating.shop import order_saga, send


def follow(app, instance):
    """Takes the first step that the API can take, and lets a worker act on it."""
    assert next(step for step in instance.why().steps if step.runnable)()
    app.drain()
    return instance.refresh()


def commands(instance):
    return [step.command for step in instance.why().steps]


def test_a_webhook_that_never_came(app, clock):
    order = send(app, 1, "placed", "shipped")
    clock.advance(600)
    text = str(order.why())
    assert "waiting in awaiting_payment for paid since 2027-01-15 08:00:00 UTC (10 min ago)" in text
    assert "(in 20 min), when it rolls back" in text and "A rollback would run refund." in text
    assert "shipped is stalled" in text and "waits for the state awaiting_shipment" in text
    assert commands(order)[0] == """sagaops publish paid --data '{"id":"1"}'"""


def test_the_advice_for_a_failed_step_and_a_failed_compensation_works(app, world):
    world.down |= {"reserve", "refund"}
    order = send(app, 1, "placed", "paid", "packed")
    assert "paid failed after 1 attempt with ConnectionError" in order.why().headline
    assert commands(order)[0] == "sagaops resume 1 --saga Order"
    world.down.remove("reserve")
    assert follow(app, order).state == "awaiting_shipment"
    follow(app, order)
    assert "unpack (done), release (done), refund (failed)" in str(order.why())
    world.down.clear()
    assert follow(app, order).why().headline.startswith("It was rolled back")
    send(app, 1, "shipped")
    assert "came too late to run" in str(order.why())
    assert follow(app, order).why().steps == []


def test_it_says_when_the_real_trouble_is_no_worker_or_a_pause(app, operator):
    app.publish("placed", {"id": 1})
    order = operator.find(1)
    assert "The real trouble: no worker is running" in str(order.why()) and commands(order)[0] == "sagaops worker"
    operator.pause("Order")
    assert commands(order)[0] == "sagaops unpause Order"
    assert follow(app, order).state == "awaiting_payment"


def test_retrying_and_running_instances(make_app, world, clock):
    app = make_app(order_saga(world, RetryPolicy(base=600, cap=600)), clock=clock)
    world.down.add("charge")
    order, seen = send(app, 1, "placed"), []
    assert order.why().headline.startswith("It is retrying before its start: attempt 1 of placed")
    world.call = lambda *_: seen.append((order.why().headline, app.operator.rows().where("status:running").count()))
    follow(app, order)
    assert "is running placed" in seen[0][0] and seen[0][1] == 1


def test_a_doubt_offers_its_three_answers(app, operator, world):
    world.down.add("send")
    app.publish("Requested", {"ref": "p"})
    app.drain()
    answers = [step.action.answer for step in operator.find("p").why().steps if step.runnable]
    assert answers == ["happened", "not_happened", "run_again"]


def test_near_misses_point_both_ways(app):
    key = str(uuid.UUID(int=0xABCDEF << 100 | 0xFACE))
    others = [key.upper(), key + " ", "\t" + key.title()]
    send(app, key + "0", "placed")
    started, orphans = send(app, key, "placed"), [send(app, other, "paid") for other in others]
    assert sorted(near.correlation_id for near in started.why().near_misses) == sorted(others)
    for orphan in orphans:
        assert orphan.why().headline == "It has not started: placed has not come for this id."
        assert key in [near.correlation_id for near in orphan.why().near_misses]


@pytest.mark.parametrize("key", ["a b", "it's $HOME `x`", "--yes", "line\nbreak\u202e'\\é"])
def test_a_command_gives_the_shell_the_exact_id(key):
    line = command_for(Action("cancel", "-why"), [Target("Order", key)])
    script = f'sagaops() {{ printf "%s\\0" "$@"; }}; {line}'
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
    assert line.isprintable() and {key, "--reason=-why"} <= set(words)
    assert ("--" in words) == key.startswith("-")


def test_a_timer_that_can_never_fire_is_not_to_be_resumed(make_app, clock):
    class Order(Saga):
        correlate_by = "id"
        finish_with = "completed"

        @start_with("placed")
        def place(self, payload): ...

        @during("unpaid", on="paid")
        def pay(self, payload): ...

        @during("unsent", on="shipped", timeout=60, on_timeout="unpaid")
        def ship(self, payload): ...

    app = make_app(Order, clock=clock)
    send(app, 1, "placed", "paid")
    clock.advance(61)
    order = send(app, 1)
    assert order.suspended and not follow(app, order).suspended


def test_starting_a_worker_comes_before_skipping(app, world):
    world.down.add("charge")
    assert [command.split()[1] for command in commands(send(app, 1, "placed"))] == [
        "resume",
        "worker",
        "skip",
        "cancel",
    ]
