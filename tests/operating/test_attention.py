"""What nobody must miss: depth refusals, rows left unacknowledged, backlogs, and deadlines that passed in a pause."""

from sagaops import Domain, Saga, Thresholds, during, start_with
from sagaops.integrations.prometheus import metrics_text
from sagaops_engine.operating.status import overview
from tests.operating.shop import send


def kinds(operator, *thresholds):
    return [problem.kind for problem in operator.health(*thresholds)]


def test_a_saga_that_the_depth_limit_stops_shows_in_status_health_and_why(make_app):
    class Order(Saga):
        correlate_by, finish_with = "id", "completed"

        @start_with("placed")
        def place(self, payload):
            self.publish("line_ready", {"id": self.correlation_id, "line": 1})

        @during("shipping", on="line_shipped", repeats=True)
        def ship_next(self, payload):
            if payload["line"] == 8:
                self.transition_to("completed")
            else:
                self.publish("line_ready", {**payload, "line": payload["line"] + 1})

    depot = Domain("Depot")

    @depot.command("Ship", emits=["line_shipped"], effect="local")
    def ship(command, **line):
        command.emit("line_shipped", line)

    depot.policy("ShipLine", on="line_ready", trigger="Ship")
    app = make_app(Order, domains=[depot])
    order = send(app, 1, "placed")
    assert (app.operator.overview().attention, kinds(app.operator)) == ({"depth": 1}, ["depth_refusals"])
    assert app.operator.rows().where("attention:depth").count() == 1
    explanation = order.why()
    assert "to ask for Depot::Ship" in str(explanation) and "max_depth" in str(explanation)
    assert explanation.steps[0]()
    app.drain()
    assert (order.refresh().state, kinds(app.operator)) == ("completed", [])


def test_a_row_that_nobody_acknowledges_fails_health_after_a_while(app, operator, clock):
    order = send(app, 1, "placed")
    clock.advance(1801)
    app.drain()
    send(app, 1, "paid")
    send(app, 1, "placed", altered=True)
    assert (operator.overview().attention, kinds(operator)) == ({"conflict": 1, "late": 1}, [])
    clock.advance(3600)
    (problem,) = operator.health()
    assert problem.message == "Order has 2 rows waiting for ack, the oldest for 1 h."
    assert kinds(operator, Thresholds(unacknowledged_age=None)) == []
    order.ack()
    assert kinds(operator) == []


def test_the_metrics_count_past_the_point_where_status_stops(app, operator, monkeypatch):
    monkeypatch.setattr(overview, "CAP", 10)
    app.publish_many((event, {"id": number}) for number in range(12) for event in ("placed", "unheard_of"))
    assert str(operator.overview().unrouted) == "10+"
    assert {'sagaops_due{saga="Order"} 12.0', "sagaops_unrouted 12.0"} <= set(metrics_text(operator).splitlines())


def test_unpause_counts_exactly_the_instances_that_then_time_out(app, operator, clock):
    for key in range(6):
        order = send(app, key, "placed")
    operator.pause("Order")
    assert operator.unpause("Order", dry_run=True).warnings == ()
    clock.advance(1801)
    app.publish("paid", {"id": 0})
    app.publish("shipped", {"id": 1})
    order.cancel()
    (warning,) = operator.unpause("Order").warnings
    assert warning == "Past the deadline in awaiting_payment, 4 instances will time out at once, and roll back."
    app.drain()
    assert app.instances().where("reason:timeout").count() == 4


def test_pruning_by_an_age_is_recorded_in_the_audit_trail(app, operator, clock):
    send(app, 1, "placed", "paid", "packed", "shipped")
    clock.advance(600)
    assert operator.is_below_retention(300) and not operator.is_below_retention(app.settings.retention)
    assert (app.prune(), operator.audit().items) == (0, [])
    assert app.prune(300, reason="disk full") == 1
    (entry,) = operator.audit().items
    assert (entry.action, entry.reason, entry.target) == (
        "prune",
        "disk full",
        "1 instance that finished more than 5 min ago",
    )
