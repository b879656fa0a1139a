import pytest

from sagaops import Action, InputError, Operator, RetryPolicy
from tests.operating.shop import ids, order_saga, send


def statuses(instance):
    return [(row.name, row.status) for row in instance.history() if row.kind != "timer"]


def test_an_operator_without_the_code_finds_and_resumes_a_suspended_instance(app, world, database_url, clock):
    world.down.add(("reserve", "42"))
    send(app, 42, "placed", "paid")
    send(app, 43, "placed", "paid")
    with Operator(database_url, clock=clock) as operator:
        orders = operator.instances("Order")
        assert ids(orders.suspended()) == ids(orders.in_state("awaiting_payment")) == ["42"]
        assert (orders.count(), orders.suspended().count(), orders.find_by_correlation(44)) == (2, 1, None)
        order = orders.find_by_correlation(42)
        assert (order.state, order.context, order.condition) == ("awaiting_payment", {"id": 42}, "suspended")
        failed = order.history()[1]
        assert (failed.name, failed.status, failed.attempts, failed.payload) == ("paid", "failed", 1, {"id": 42})
        assert "reserve is down" in failed.error
        world.down.clear()
        result, again = order.resume(), order.resume()
        assert result and result.queued and "No worker" in result.obstacle
        assert not again and "already queued" in again.reason
        app.drain()
        assert order.refresh().state == "awaiting_packing"
        assert [each.error_type for each in order.history()[1].tries] == ["ConnectionError"]


def test_resume_runs_a_step_in_backoff_now_and_keeps_its_count(make_app, world, clock):
    app = make_app(order_saga(world, RetryPolicy(max_attempts=2, base=600, cap=600)), clock=clock)
    world.down.add("charge")
    order = send(app, 1, "placed")
    assert order.retrying and not order.suspended
    assert "still retrying" in order.resume(payload={"id": 1}).reason
    assert order.resume()
    app.drain()
    assert order.refresh().suspended and order.history()[0].attempts == 2


def test_a_replaced_payload_keeps_the_original_and_only_one_operator_wins(app):
    order = send(app, 1, "placed", "paid", parts=0)
    assert order.resume(payload={"id": 1, "parts": 4})
    assert not order.resume(payload={"id": 1, "parts": 5})
    app.drain()
    assert order.refresh().context["share"] == 25
    assert order.history()[1].original_payload == {"id": 1, "parts": 0}


def test_retry_stalled_says_when_it_cannot_help(app, clock):
    order = send(app, 1, "placed", "shipped")
    assert not order.stalled
    clock.advance(10)
    result = order.retry_stalled()
    assert result and "waits for the state awaiting_shipment" in result.warnings[0]
    assert ids(app.instances().stalled()) == ["1"]
    app.drain()
    assert statuses(order)[1] == ("shipped", "stalled")
    assert send(app, 2, "placed").retry_stalled().reason == "It has no stalled event."


def test_cancel_undoes_in_order_and_warns_of_an_uncommitted_step(app, world):
    world.down.add("pack")
    order = send(app, 1, "placed", "paid", "packed")
    result = order.cancel(reason="fraud")
    assert result.effect == "It runs release, then refund, and ends as cancelled."
    assert "packed was tried and never committed" in result.warnings[0]
    assert "already queued" in order.compensate().reason
    app.drain()
    order = order.refresh()
    assert (order.state, order.reason, order.finished) == ("cancelled", "fraud", True)
    assert world.called("1") == ["charge", "reserve", "release", "refund"]
    assert order.resume().reason == order.cancel().reason == "It has finished as cancelled."
    assert ids(app.instances().where("is:unacknowledged")) == ["1"]
    assert order.ack() and not order.ack()
    assert not app.instances().where("is:unacknowledged")


def test_an_id_that_no_worker_has_seen_can_be_found_and_cancelled(app, world):
    app.publish("placed", {"id": 1})
    order = app.instances("Order").find_by_correlation(1)
    assert (order.state, statuses(order)) == (None, [("placed", "pending")])
    assert not order.resume()
    assert order.cancel()
    app.drain()
    assert (order.refresh().state, world.calls) == ("cancelled", [])


def test_skip_records_a_compensation_as_done_by_hand(app, world):
    order = send(app, 1, "placed", "paid")
    world.down.add("release")
    order.compensate()
    app.drain()
    assert "rolling back" in order.cancel().reason
    for unexplained in (order.skip, app.operator.preview("skip", [order]).run):
        with pytest.raises(InputError, match="needs a reason"):
            unexplained()
    assert "done by hand" in order.skip("released in the warehouse").effect
    app.drain()
    assert (order.refresh().state, world.called("1")[2:]) == ("compensated", ["refund"])


def test_skip_of_one_of_two_stalled_events_needs_the_row(app, clock):
    order = send(app, 1, "placed", "packed", "shipped")
    assert "Name the row" in order.skip().reason
    assert not order.history()[0].skip()
    assert order.history()[2].skip()
    assert send(app, 1, "paid").state == "awaiting_shipment"


def test_skipping_a_failed_step_lets_the_held_timer_fire(app, world, clock):
    world.down.add("reserve")
    order = send(app, 1, "placed", "paid")
    clock.advance(2000)
    assert "timeout fires next" in order.skip().warnings[-1]
    app.drain()
    assert order.refresh().reason == "timeout"


@pytest.mark.parametrize(
    ("answer", "events", "state", "calls"),
    [
        ("happened", {"Sent": {"ref": "p"}}, "sent", ["mail"]),
        ("not_happened", {}, "compensated", []),
        ("run_again", {}, "sent", ["send", "mail"]),
    ],
)
def test_each_answer_to_a_doubt(app, world, answer, events, state, calls):
    world.down.add("send")
    app.publish("Requested", {"ref": "p"})
    app.drain()
    world.down.clear()
    payout = app.instances("Payout").find_by_correlation("p")
    assert payout.in_doubt
    assert all("in doubt" in refused.reason for refused in (payout.resume(), payout.skip(), payout.cancel()))
    with pytest.raises(InputError, match="Did you mean 'Sent'"):
        payout.resolve("happened", {"Send": {}})
    assert payout.resolve(answer, events)
    app.drain()
    assert (payout.refresh().state, world.called("p")) == (state, calls)


@pytest.mark.parametrize(("trouble", "status"), [("down", "failed"), ("refusing", "refused")])
def test_replay_runs_a_reaction_again(app, operator, world, trouble, status):
    getattr(world, trouble).add("mail")
    app.publish("Requested", {"ref": "p"})
    app.drain()
    (reaction,) = operator.rows().where(f"is:reaction status:{status}")
    getattr(world, trouble).clear()
    assert reaction.replay() and not reaction.replay()
    app.drain()
    assert operator.row(reaction.id).delivered and world.called("p") == ["send", "mail"]


def test_replay_routes_an_unrouted_event_once(make_app, world):
    old = make_app()
    old.publish("placed", {"id": 1})
    (row,) = old.operator.rows().where("reason:unrouted")
    assert "Still nothing" in row.replay().reason
    new = make_app(order_saga(world))
    assert new.operator.row(row.id).replay().effect == "placed goes to Order."
    assert "already" in new.operator.row(row.id).replay().reason
    new.drain()
    assert world.called("1") == ["charge"]


def test_pause_holds_steps_and_accepts_events(app, operator):
    assert operator.pause("Order") and "already" in operator.pause("Order").reason
    assert send(app, 1, "placed").state is None
    assert operator.unpause("Order") and not operator.unpause("Order")
    assert send(app, 1).state == "awaiting_payment"


def test_a_dry_run_changes_nothing(app):
    order = send(app, 1, "placed")
    before = order.history()
    result = order.act(Action("cancel"), dry_run=True)
    assert result and result.operation_id is None
    assert order.history() == before


def test_running_a_doubt_again_says_that_a_queued_cancel_goes_first(app, operator, world):
    def cancel_and_raise(*_):
        operator.find("p").cancel()
        raise ConnectionError

    world.call = cancel_and_raise
    app.publish("Requested", {"ref": "p"})
    app.drain()
    result = operator.find("p").resolve("run_again")
    assert "Bank::Wire.Send does not run again" in result.effect
    app.drain()
    assert (operator.find("p").state, operator.wait(result).outcome) == ("cancelled", "overtaken")
