"""The overlays, on what the real engine wrote."""

from itertools import pairwise

import pytest

from sagaops import App
from sagaops.diagrams import counted_diagram, draw, instance_diagram, workflow_diagram
from sagaops_engine.operating.operator import Operator
from tests.diagrams.examples import OrderSaga, banking, chain_saga, live_counts, outline


@pytest.fixture
def operator(sqlite_url, clock):
    """It has the ledger and no code."""
    app = App(sqlite_url, [OrderSaga], [banking()], clock=clock)
    orders = ("trusted", "routed", "broken", "withdrawn", "slow", "cancelled")
    app.publish_many(("order_placed", {"id": name}) for name in orders)
    app.publish_many(("payment_settled", {"id": name, name: True}) for name in orders[:4])
    app.publish("screening_done", {"id": "routed", "next": "packing"})
    app.publish("order_withdrawn", {"id": "withdrawn"})
    app.publish("items_picked", {"id": "orphan"})
    for name, source, target in [("moved", "a", "b"), ("reversed", "a", "frozen"), ("refused", "frozen", "b")]:
        app.publish("TransferRequested", {"reference": name, "source": source, "target": target})
    app.drain()
    with Operator(sqlite_url, clock=clock) as operator:
        assert operator.instances("OrderSaga").find_by_correlation("cancelled").cancel()
        app.drain()
        clock.advance(1801)
        app.drain()
        yield operator
    app.close()


def marked(diagram):
    return {
        f"{diagram.nodes[edge.source].label} > {diagram.nodes[edge.target].label}: {edge.label} {edge.badge}"
        for edge in diagram.edges
        if edge.badge
    }


PATHS = {
    ("OrderSaga", "routed"): ["start", "awaiting_payment", "fraud_screening", "packing"],
    ("OrderSaga", "slow"): ["start", "awaiting_payment", "expired"],
    ("OrderSaga", "withdrawn"): ["start", "awaiting_payment", "fraud_screening", "compensating", "compensated"],
    ("OrderSaga", "cancelled"): ["start", "awaiting_payment", "compensating", "cancelled"],
    ("OrderSaga", "orphan"): ["start"],
    ("Settlement", "reversed"): ["start", "requested", "crediting", "reversed"],
    ("Settlement", "refused"): ["start", "requested", "compensating", "compensated"],
}


def test_each_path_is_one_unbroken_line_to_where_the_instance_is(operator):
    for (saga, name), states in PATHS.items():
        diagram = instance_diagram(operator, operator.instances(saga).find_by_correlation(name))
        assert {edge.partition(":")[0] for edge in marked(diagram)} == set(map(" > ".join, pairwise(states))), name
        assert {node.label for node in diagram.nodes.values() if node.on_path} == set(states)
        assert [node.label for node in diagram.nodes.values() if node.is_current] == states[-1:]
    broken = instance_diagram(operator, operator.instances("OrderSaga").find_by_correlation("broken"))
    assert "┃ awaiting_payment  ┃ ◀ here  ✗ suspended\n" in draw(broken).plain


def test_counts_lie_on_the_states_and_on_the_edges_really_taken(operator):
    orders = counted_diagram(operator, "OrderSaga")
    assert marked(orders) == {
        "start > awaiting_payment: order_placed ×6",
        "awaiting_payment > picking: payment_settled ×1",
        "awaiting_payment > fraud_screening: payment_settled ×2",
        "awaiting_payment > expired: after 30 min ×1",
        "awaiting_payment > compensating: cancel ×1",
        "fraud_screening > packing: screening_done ×1",
        "any state > compensating: order_withdrawn ×1",
        "compensating > compensated: undo, newest first ×1",
        "compensating > cancelled: after a cancel ×1",
    }
    assert "│ awaiting_payment  │ 1  ✗ 1 suspended\n" in draw(orders).plain
    assert "│ start             │ 1  ! 1 stalled\n" in draw(orders).plain
    assert marked(counted_diagram(operator, "Settlement")) == {
        "start > requested: TransferRequested ×3",
        "requested > compensating: first command refused ×1",
        "requested > crediting: AccountDebited ×2",
        "crediting > settling: AccountCredited ×1",
        "crediting > reversed: REFUSED ×1",
        "compensating > compensated: undo, newest first ×1",
    }
    assert "OrderSaga  saga  7  ✗ 1 suspended  ! 1 stalled\n" in draw(counted_diagram(operator)).plain


def test_a_renamed_state_keeps_its_numbers_and_a_lost_one_is_shown():
    class Renamed(chain_saga(["new"])):
        renamed = {"old": "new"}

    moves = {(None, "old", "begun"): 5, (None, "new", "begun"): 1, ("old", "new", "renamed"): 2, ("done", None, ""): 9}
    diagram = workflow_diagram(outline(Renamed), live_counts({"old": 3, "new": 3, "lost": 2, "empty": 0}, moves=moves))
    assert marked(diagram) == {"start > new: begun ×6"}
    assert [(node.key, node.count, node.note) for node in diagram.nodes.values() if node.count is not None] == [
        ("new", 6, ""),
        ("lost", 2, "not declared"),
    ]
