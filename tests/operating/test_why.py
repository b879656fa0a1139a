import subprocess
import uuid

import pytest

from sagaops import Action, Domain, Leg, NotFoundError, RetryPolicy, Saga, during, start_with
from sagaops_engine.operating.actions.commands import command_for
from sagaops_engine.operating.shared.targets import Target
from tests.operating.shop import order_saga, send
from tests.operating.transfers import request_transfer, transfers
from tests.orders import NO_RETRY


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


def test_it_says_when_the_real_cause_is_no_worker_or_a_pause(app, operator):
    app.publish("placed", {"id": 1})
    order = operator.find(1)
    assert "The real cause: no worker is running" in str(order.why()) and commands(order)[0] == "sagaops worker"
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
    answers = [step.action.options["answer"] for step in operator.find("p").why().steps if step.runnable]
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
    line = str(command_for(Action("cancel", "-why"), [Target("Order", key)]))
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


def saga(name="Order", **members):
    return type(name, (Saga,), {"correlate_by": "id", "finish_with": ("completed", "refused"), **members})


@pytest.mark.parametrize(
    ("events", "down", "advice"),
    [
        (("placed", "paid"), "reserve", "commits, a rollback undoes it with release."),
        (("placed", "paid", "packed", "shipped"), "ship", "the instance finishes, and can no longer be rolled back."),
    ],
)
def test_it_says_what_resuming_this_very_step_would_do(app, world, events, down, advice):
    world.down.add(down)
    order = send(app, 1, *events)
    assert advice in str(order.why()) and advice in order.act(Action("cancel"), dry_run=True).warnings[0]


def test_resuming_does_not_help_to_undo_a_step_that_has_no_compensation(make_app):
    app = make_app(
        saga(
            place=start_with("placed", retry_policy=NO_RETRY)(lambda self, payload: 1 / 0),
            pay=during("unpaid", on="paid")(lambda self, payload: None),
        )
    )
    assert "a rollback has nothing to undo it with" in str(send(app, 1, "placed").why())


def test_it_names_the_event_that_leads_forward_first(make_app):
    class Order(Saga):
        correlate_by, finish_with = "id", ("completed", "refused")

        @start_with("placed")
        def place(self, payload): ...

        @during("unpaid", on="declined")
        def decline(self, payload):
            self.fail()

        @during("unpaid", on="blocked")
        def block(self, payload):
            self.transition_to("refused")

        @during("unpaid", on="paid")
        def pay(self, payload): ...

    order = send(make_app(Order), 1, "placed")
    assert "for paid, blocked or declined" in order.why().headline and "publish paid" in commands(order)[0]


def test_a_process_manager_is_told_the_leg_that_leads_forward_and_not_one_that_has_fired(make_app):
    domain = Domain("Shop")
    legs = [
        Leg("Noted", source="new", target="new"),
        Leg("Declined", source="new", target="declined"),
        Leg("Approved", source="new", target="approved"),
        Leg("Sent", source="approved", target="sent"),
    ]
    domain.process_manager("Order", correlate_by="id", starts_on="Noted", ends_on="Sent", legs=legs)
    assert "for Approved or Declined since" in send(make_app(domains=[domain]), 1, "Noted").why().headline


def test_a_transfer_that_was_reversed_tells_of_the_refusal_and_suggests_no_settlement(make_app, world):
    world.refusing.add("credit")
    transfer = request_transfer(make_app(domains=[transfers(world)]))
    text = str(transfer.why())
    assert "because Bank::Credit was refused: credit says no" in text and "Bank::Refund (done)" in text
    assert "Settled" not in text


def test_an_id_in_another_normal_form_is_named_in_escapes(app):
    for typed, stored in [("Zoe\u0308", "Zo\xeb"), ("caf\xe9-1", "CAFE\u0301-1"), ("\u1112\u1161\u11ab", "\ud55c")]:
        send(app, stored, "placed")
        with pytest.raises(NotFoundError, match="another Unicode normal form") as raised:
            app.operator.find(typed)
        assert ascii(stored) in str(raised.value)
        assert ascii(typed) in str(send(app, typed, "paid") and app.operator.find(stored).why())
