import subprocess
import sys

import msgspec
import pytest
from sqlalchemy import delete

from sagaops import (
    AmbiguousError,
    Dispatch,
    Domain,
    Leg,
    NotFoundError,
    Operator,
    RetryPolicy,
    Saga,
    SchemaError,
    compensation,
    during,
    start_with,
)
from sagaops_engine.operating.status.health import Thresholds
from sagaops_engine.store.schema import definitions
from tests.operating.shop import ids, order_saga, send
from tests.support import running, wait_until


@pytest.fixture
def incident(app, world, clock):
    """Three orders are down with the gateway and one with a bug. Others wait, stall, finish and are cancelled."""
    world.down |= {("reserve", key) for key in "abc"} | {"send"}
    for key in "abc":
        send(app, key, "placed", "paid")
        clock.advance(60)
    send(app, "bug", "placed", "paid", parts=0)
    send(app, "waits", "placed", "shipped")
    send(app, "orphan", "paid")
    send(app, "done", "placed", "paid", "packed", "shipped")
    send(app, "gone", "placed").cancel()
    send(app, "gone", "paid")
    app.publish_many([("Requested", {"ref": "p"}), ("nonsense", {})])
    app.drain()
    clock.advance(10)


def test_the_overview_counts_every_kind_of_trouble(operator, incident):
    overview = operator.overview()
    order, payout = overview.sagas
    assert {state: n for state, n in order.states.items() if n} == {
        "awaiting_payment": 5,
        "completed": 1,
        "cancelled": 1,
    }
    assert (order.total, order.active, order.unstarted, order.suspended, order.stalled) == (8, 6, 1, 4, 2)
    assert (payout.in_doubt, overview.attention, overview.unrouted.value) == (1, {"late": 1}, 1)
    assert (overview.lag, overview.blocked, overview.live_workers) == (None, [], 0)
    assert [(p.kind, p.saga) for p in operator.health()] == [
        ("suspended", "Order"),
        ("suspended", "Payout"),
        ("in_doubt", "Payout"),
    ]
    assert operator.health(Thresholds(suspended=5, in_doubt=None)) == []
    counts = operator.graph_counts("Order")
    assert (counts.suspended, counts.stalled) == ({"awaiting_payment": 4}, {"awaiting_payment": 1, None: 1})
    assert counts.moves[None, "awaiting_payment", "placed"] == 7
    assert operator.series(5, "Order").failures == [0, 1, 1, 1, 1]
    assert msgspec.json.encode([overview, operator.failures(), *operator.rows(), *operator.instances()])


def test_lag_needs_a_worker_and_leaves_out_a_paused_saga(app, operator, clock):
    app.publish("placed", {"id": 1})
    clock.advance(90)
    assert operator.overview().lag == 90
    assert [problem.kind for problem in operator.health()] == ["unattended"]
    assert [problem.kind for problem in operator.health(Thresholds(unattended=None))] == ["lag"]
    operator.pause("Order")
    assert operator.health() == [] and operator.overview().sagas[0].due.value == 1
    operator.unpause("Order")
    with running(app.worker()):
        wait_until(lambda: operator.overview().live_workers and not operator.health())
        assert operator.obstacle("Order") is None


def test_failures_are_grouped_by_cause_and_not_by_message(operator, incident):
    gateway, *others = operator.failures()
    assert (gateway.saga, gateway.name, gateway.error_type, gateway.count) == ("Order", "paid", "ConnectionError", 3)
    assert (gateway.last_seen - gateway.first_seen).total_seconds() == 120
    assert "reserve is down for c" in gateway.traceback
    assert {(each.error_type, each.in_doubt) for each in others} == {("ZeroDivisionError", 0), ("ConnectionError", 1)}
    assert [row.correlation_id for row in operator.rows().having("failure", gateway.id)] == ["c", "b", "a"]
    assert operator.failure(gateway.id) == gateway and len(operator.failures("Payout")) == 1
    with pytest.raises(NotFoundError):
        operator.failure("00000000")


def test_the_timeline_tells_a_rollback_that_stuck_halfway(app, world, clock):
    order = send(app, 1, "placed", "paid", "packed")
    world.down.add("release")
    clock.advance(5)
    order.cancel("fraud")
    app.drain()
    assert [(s.name, s.status) for s in order.rollback().steps] == [
        ("unpack", "done"),
        ("release", "failed"),
        ("refund", "owed"),
    ]
    world.down.clear()
    clock.advance(5)
    order.resume(reason="mended")
    app.drain()
    told = [(each.kind, each.name, each.cause) for each in order.timeline()]
    assert told[6:] == [
        ("operator", "cancel", None),
        ("request", "cancel", None),
        ("transition", "cancel", "cancel"),
        ("compensation", "unpack", "cancel"),
        ("attempt", "release", "release"),
        ("operator", "resume", None),
        ("compensation", "release", "cancel"),
        ("compensation", "refund", "cancel"),
        ("transition", "refund", "refund"),
    ]
    assert order.path()[-2:] == [
        ("awaiting_shipment", "compensating", "cancel"),
        ("compensating", "cancelled", "refund"),
    ]


def test_reactions_the_outbox_and_the_tree_of_causes(app, operator, world):
    world.down.add("mail")
    app.publish("Requested", {"ref": "p"})
    app.drain()
    assert [row.name for row in operator.rows().where("is:reaction")] == ["Bank::Mail.Send", "Bank::Wire.Send"]
    (mail,) = operator.rows().where("is:outbox")
    tree = operator.causes(mail.id)
    assert sorted((depth, row.name) for depth, row in tree.walk()) == [
        (0, "Requested"),
        (1, "Bank::Wire.Send"),
        (2, "Bank::Mail.Send"),
        (2, "Sent"),
    ]
    assert not tree.truncated and operator.instances().count() == 1
    assert operator.find("p").path()[:2] == [(None, "new", "Requested"), ("new", "sending", "Requested")]


def test_a_failed_dispatch_is_among_the_failed_rows(app, operator, world):
    world.down.add("mail")
    with pytest.raises(ConnectionError):
        app.dispatch("Bank::Mail.Send", {"ref": "m"})
    assert [row.name for row in operator.rows().where("status:failed")] == ["Bank::Mail.Send"]


def test_an_id_is_found_across_sagas_or_its_absence_is_explained(app, operator, clock):
    send(app, "x", "placed")
    send(app, "Old-1", "placed", "paid", "packed", "shipped")
    app.publish("Requested", {"ref": "x"})
    with pytest.raises(AmbiguousError) as raised:
        operator.find("x")
    assert raised.value.sagas == ["Order", "Payout"] and operator.find("x", "Order").state
    with pytest.raises(NotFoundError, match="Did you mean Order 'Old-1'"):
        operator.find(" oLD-1")
    clock.advance(100 * 86400)
    app.prune()
    with pytest.raises(NotFoundError, match="has been pruned"):
        operator.find("Old-1")
    assert not operator.rows().where("id:Old") and not operator.instances().finished()
    found = operator.find_many(["x", "Old-1", 7])
    assert (found.targets, found.unknown, found.ambiguous) == ([], ["Old-1", "7"], {"x": ["Order", "Payout"]})


def slimmer_order(renames):
    class Order(Saga):
        correlate_by = "id"
        finish_with = "completed"
        renamed = renames

        @start_with("placed")
        def charge(self, payload): ...

        @during("unpaid", on="paid")
        def reserve(self, payload): ...

        @during("awaiting_shipment", on="shipped")
        def notify(self, payload): ...

    return Order


def test_instances_that_a_deploy_strands_are_listed_with_the_cause(make_app, world):
    old = make_app(order_saga(world))
    send(old, "renamed", "placed")
    send(old, "lost", "placed", "paid")
    send(old, "done", "placed", "paid", "packed", "shipped")
    new = make_app(slimmer_order({"awaiting_payment": "unpaid"}))
    stranded = {each.correlation_id: (each.state, each.stranded) for each in new.instances().stranded()}
    assert stranded == {
        "renamed": ("unpaid", "the compensation refund"),
        "lost": ("awaiting_packing", "the state awaiting_packing"),
    }
    assert new.instances().in_state("unpaid").count() == new.instances().in_state("awaiting_packing").count() == 1
    lost = send(new, "lost", "shipped")
    overview = new.operator.overview()
    assert (overview.stranded, overview.sagas[0].states["unpaid"]) == (2, 1)
    assert "lacks the state awaiting_packing" in overview.blocked[0].because
    assert "It is stranded" in str(lost.why())


def test_a_renamed_state_is_found_under_either_name(make_app, world):
    send(make_app(order_saga(world)), "before", "placed")
    new = make_app(slimmer_order({"awaiting_payment": "unpaid"}))
    send(new, "after", "placed")
    for name in ("awaiting_payment", "unpaid"):
        assert sorted(ids(new.instances().in_state(name))) == ["after", "before"]
        assert not new.instances().where(f"-state:{name}")
    send(new, "before", "paid")
    assert ids(new.instances().in_state("awaiting_payment")) == ["after"]


def test_an_operator_never_creates_a_database(tmp_path):
    with pytest.raises(SchemaError, match="no database"):
        Operator(tmp_path / "typo.db").pause("Order")
    assert not list(tmp_path.iterdir())


def test_importing_the_operator_loads_no_heavy_part():
    heavy = "('sagaops_engine.runtime', 'pydantic', 'alembic', 'sqlalchemy.orm')"
    script = f"import sys, sagaops_engine.operating.operator; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_a_start_that_was_skipped_and_pruned_leaves_no_instance_to_find(app, operator, world, clock):
    world.down.add("charge")
    assert send(app, 1, "placed").skip()
    assert "never started" in operator.find(1).why().headline
    clock.advance(100 * 86400)
    app.prune()
    assert (app.instances().find_by_correlation(1), operator.find_many([1]).unknown) == (None, ["1"])


def test_a_failed_rows_arrival_does_not_carry_its_failure(app, world):
    world.down.add("charge")
    assert [(each.kind, each.status) for each in send(app, 1, "placed").timeline()] == [
        ("event", None),
        ("attempt", "failed"),
    ]


def test_due_rows_show_though_their_saga_has_no_stored_definition(app, database_url, clock):
    app.publish("placed", {"id": 1})
    with app.database.write() as connection:
        connection.execute(delete(definitions))
    clock.advance(30)
    with Operator(database_url, clock=clock) as operator:
        assert [(each.name, each.kind, each.due.value) for each in operator.overview().sagas] == [
            ("Order", "undefined", 1)
        ]
        assert [(problem.kind, problem.saga) for problem in operator.health()] == [("unattended", "Order")]


def test_a_groups_times_are_those_of_its_tries_whatever_their_messages_hold(make_app, world, clock):
    app = make_app(order_saga(world, RetryPolicy(base=10, cap=10)), clock=clock)
    world.down.add("charge")
    began = send(app, '{"at":1,', "placed").created_at
    clock.advance(60)
    app.drain()
    (group,) = app.operator.failures()
    assert (group.first_seen, (group.last_seen - began).total_seconds()) == (began, 60)
    assert (group.retrying, group.failed, group.in_doubt) == (1, 0, 0) and '{"at":1,' in group.message


def test_what_is_prunable_goes_by_the_stored_retention(make_app, world, clock, database_url):
    app = make_app(order_saga(world), clock=clock, retention=3600)
    send(app, 1, "placed", "paid", "packed", "shipped")
    with Operator(database_url, clock=clock) as operator:
        assert (operator.prunable(), operator.prunable(0)) == (0, 1)
        clock.advance(3601)
        assert (operator.prunable(), operator.prunable(7200), app.operator.prunable(retention=7200)) == (1, 0, 0)
        assert app.prune() == 1


def test_a_defect_that_was_unwound_is_not_counted_as_failed(make_app, clock):
    domain = Domain("Bank")

    @domain.command("Post", effect="local")
    def post(command):
        raise KeyError("amount")

    legs = [Leg("Asked", source="new", target="posting", dispatch=[Dispatch("Post", {})])]
    domain.process_manager("Transfer", correlate_by="id", starts_on="Asked", ends_on="Done", legs=legs)
    app = make_app(domains=[domain], clock=clock)
    app.publish("Asked", {"id": "unwound"})
    for _ in range(4):
        clock.advance(60)
        app.drain()
    (group,) = app.operator.failures()
    assert (group.count, group.failed, group.retrying, group.unwound) == (1, 0, 0, 1)
    assert ids(app.instances().having("failure", group.id).page().items) == ["unwound"]
    assert app.operator.find("unwound").ack() and app.operator.failures() == []


@pytest.mark.parametrize(("end", "renames"), [("awaiting_packing", {}), ("done", {"awaiting_packing": "done"})])
def test_an_instance_that_waits_in_what_has_become_an_end_state_is_stranded(make_app, world, end, renames):
    class Order(Saga):
        correlate_by = "id"
        finish_with = end
        renamed = renames

        @start_with("placed", compensate="refund")
        def charge(self, payload): ...

        @during("awaiting_payment", on="paid", compensate="release")
        def reserve(self, payload): ...

        @compensation
        def refund(self): ...

        @compensation
        def release(self): ...

        @compensation
        def unpack(self): ...

    send(make_app(order_saga(world)), "left", "placed", "paid")
    new = make_app(Order)
    send(new, "done", "placed", "paid")
    (left,) = new.instances().stranded()
    assert (left.correlation_id, left.stranded) == ("left", f"a way out of {end}, which is now an end state")
    (status,) = new.operator.overview().sagas
    assert (status.active, status.stranded, ids(new.instances().active())) == (1, 1, ["left"])
    assert left.cancel()
    new.drain()
    assert new.operator.overview().sagas[0].active == new.operator.overview().stranded == 0


def test_process_managers_are_active_until_they_finish_in_whatever_state(app, operator, clock):
    app.publish_many([("Requested", {"ref": ref}) for ref in "pqr"])
    app.drain()
    app.publish("Confirmed", {"ref": "p"})
    app.drain()
    for total in (3, 2):
        payout = operator.overview().sagas[1]
        assert (payout.total, payout.active, ids(app.instances().active())) == (total, 2, ["q", "r"])
        clock.advance(100 * 86400)
        app.prune()
