"""An event reaches every consumer that the ledger knows, whatever code published it."""

import pytest
from sqlalchemy import event as hooks

from sagaops import ANY, FAIL, Dispatch, Leg, MissingCorrelationError, Saga, during, start_with
from tests.effort import record_statements
from tests.engine.shop import domain_of, fate, ledger, listener
from tests.support import running, wait_until

HOUR = 3600
RULES = pytest.mark.parametrize("rule", ["id", lambda payload, event: payload["id"]], ids=["path", "function"])


def escrow(rule="id", released_in="holding", hears=()):
    """opened, then released within 100 seconds, then closed. Its context lists the events that ran."""

    def step(decorator):
        return decorator(lambda self, payload: self.context.setdefault("ran", []).append(payload.get("n")))

    members = {
        "correlate_by": rule,
        "finish_with": "done",
        "open": step(start_with("opened")),
        "fund": step(during("holding", on="funded", timeout=100, on_timeout=FAIL)),
        "close": step(during("closing", on="closed")),
        "release": step(during(released_in, on="released")),
        **{f"hear_{event}": step(during(ANY, on=event)) for event in hears},
    }
    return type("Escrow", (Saga,), members)


@pytest.fixture
def stranger(make_app, clock):
    """An app with no sagas, which has published before any consumer was stored."""
    app = make_app(clock=clock)
    assert app.publish("hello", {}) == []
    return app


@RULES
def test_an_old_step_reaches_a_saga_that_was_deployed_after_its_worker_started(shop, drive, script, rule):
    script.on("charge", lambda saga: saga.publish("funded", {"id": saga.correlation_id}))
    with running(shop.app.worker()):
        shop.publish("placed", id="before")
        wait_until(lambda: shop.state("before"))
        escrows = drive(escrow(rule))
        escrows.send("opened")
        shop.publish("placed")
        wait_until(shop.state)
    escrows.wait(1000)
    assert escrows.state() == "closing"
    assert escrows.row("funded").cause_id == shop.row("placed").id


def test_two_apps_hear_each_others_events(make_app):
    first, second = [], []
    apps = make_app(listener("told", first, "First")), make_app(listener("told", second, "Second"))
    for number, app in enumerate(apps):
        assert sorted(each.saga for each in app.publish("told", {"id": number})) == ["First", "Second"]
    for app in apps:
        app.drain()
    assert sorted(each["id"] for each in first) == sorted(each["id"] for each in second) == [0, 1]


@RULES
@pytest.mark.parametrize("delay, state", [(99, "closing"), (101, "compensated")])
def test_an_event_from_an_app_with_no_code_keeps_its_time(stranger, drive, clock, rule, delay, state):
    escrows = drive(escrow(rule))
    escrows.send("opened")
    clock.advance(delay)
    (receipt,) = stranger.publish("funded", {"id": "a"})
    assert (receipt.saga, receipt.correlation_id, receipt.outcome) == ("Escrow", "a" * (rule == "id"), "accepted")
    assert [each.correlation_id for each in escrows.instances] == ["a"]
    recorded_at = clock()
    escrows.wait(1000)
    assert (escrows.state(), escrows.row("funded").recorded_at.timestamp()) == (state, recorded_at)


def test_events_without_an_id_keep_their_order_and_are_told_from_redeliveries(stranger, drive):
    escrows = drive(escrow(lambda payload, event: payload["id"], hears=("one", "two", "three")))
    stranger.publish_many([("opened", {"id": id}, "same") for id in range(450)])
    stranger.publish("one", {"id": 449, "n": 1})
    escrows.publish("two", id=449, n=2)
    stranger.publish_many([("three", {"id": 449, "n": n}) for n in (3, 3, 4)])
    escrows.app.drain()
    assert (escrows.instances.in_state("holding").count(), escrows.find(449).context) == (450, {"ran": [None, 1, 2, 3]})
    assert [fate(row) for row in escrows.rows("three", 449)] == ["processed", "conflict"]


def test_an_event_without_an_id_holds_the_timers_of_code_that_cannot_read_it(stranger, drive, clock):
    def rule(payload, event):
        return payload["id"]

    old, new = drive(escrow(rule)), drive(escrow(rule, hears=["noted"]))
    old.send("opened")
    stranger.publish("noted", {"id": "a", "n": 1})
    old.wait(1000)
    assert old.state() == "holding"
    new.app.drain()
    assert (new.state(), new.fate("noted")) == ("compensated", "processed")


@RULES
def test_what_another_apps_saga_cannot_take_is_its_own_trouble(shop, drive, rule):
    fussy = drive(listener("placed", [], "Fussy", "customer" if rule == "id" else lambda payload, event: 1 / 0))
    assert shop.send("placed") == ["accepted", "accepted"]
    fussy.app.drain()
    (stuck,) = fussy.instances.suspended()
    assert (shop.state(), stuck.error.partition(":")[0]) == ("awaiting_payment", "MissingCorrelationError")


def test_an_event_that_no_consumer_can_take_is_refused(stranger, drive):
    drive(escrow())
    with pytest.raises(MissingCorrelationError, match="Escrow finds no id in 'opened'"):
        stranger.publish_many([("opened", {"id": 1}), ("opened", {})])
    assert [row.name for row in ledger(stranger)] == ["hello"]


@RULES
def test_policies_and_process_managers_of_another_app_hear_commands(make_app, script, rule):
    bank = make_app(domains=[domain_of(script, {"Account.Freeze": ["Frozen"]})])
    audit = domain_of(script, {"Review": [], "Log": []}, name="Audit")
    audit.policy("OnFrozen", on="Account.Frozen", trigger="Review")
    leg = Leg("Frozen", source="new", target="open", dispatch=[Dispatch("Log")])
    audit.process_manager("Case", correlate_by=rule, starts_on="Frozen", ends_on="Closed", legs=[leg])
    auditor = make_app(domains=[audit])
    bank.dispatch("Account.Freeze", {"id": 1})
    auditor.drain()
    assert sorted(script.calls) == ["Account.Freeze", "Log", "Review"]


def test_a_transaction_of_the_caller_is_routed_by_the_ledger_too(stranger, drive, engine):
    escrows = drive(escrow())
    with engine.begin() as connection:
        stranger.publish("opened", {"id": "a"}, connection=connection)
    escrows.app.drain()
    assert escrows.state() == "holding"


def test_the_usual_publish_is_one_statement(stranger, drive, monkeypatch):
    drive(escrow())
    stranger.publish("opened", {"id": 1})
    statements = record_statements(monkeypatch, stranger.database)
    hooks.listen(stranger.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    stranger.publish("opened", {"id": 2}, event_id="e")
    assert [sql.split()[0] for sql in statements] == ["INSERT"]


class TestAStepRunsInOneMoreState:
    @pytest.mark.parametrize("before, events", [("holding", ["funded"]), ("closing", [])], ids=["late", "early"])
    def test_old_code_leaves_its_event_to_the_new(self, drive, before, events):
        old, new = drive(escrow(released_in=[before])), drive(escrow(released_in=["holding", "closing"]))
        old.send("opened", *events)
        old.send("released")
        assert (old.fate("released"), "a step for released" in old.row("released").passed_because) == ("pending", True)
        new.app.drain()
        assert new.fate("released") == "processed"

    def test_an_event_that_was_parked_before_the_deploy_runs(self, drive):
        drive(escrow(released_in=["closing"])).send("opened", "released")
        new = drive(escrow(released_in=["holding", "closing"]))
        new.app.drain()
        assert new.fate("released") == "processed"

    def test_old_code_decides_again_an_hour_after_the_deploy_was_taken_back(self, drive):
        old = drive(escrow(released_in=["holding"]))
        old.send("opened", "funded")
        drive(escrow(released_in=["holding", "closing"]))
        old.send("released")
        old.wait(HOUR - 1)
        assert old.fate("released") == "pending"
        old.wait(1)
        assert old.fate("released") == "late"


@RULES
def test_an_event_that_a_deploy_drops_stops_being_routed_and_strands_nothing(stranger, drive, rule):
    drive(escrow(rule, hears=["noted"])).send("opened")
    new = drive(escrow(rule))
    assert len(stranger.publish("noted", {"id": "a"})) == 1
    new.send("funded")
    (noted,) = new.app.operator.rows().having("name", "noted")
    assert (new.state(), noted.attention) == ("closing", "late")
    assert stranger.publish("noted", {"id": "a"}) == []


def test_an_older_version_is_routed_for_as_long_as_a_worker_runs_it(stranger, drive):
    old, new = drive(escrow(hears=["noted"])), drive(escrow())
    with running(old.app.worker()):
        old.publish("opened")
        wait_until(old.state)
        new.app.drain()
        stranger.publish("noted", {"id": "a"})
        wait_until(lambda: old.fate("noted") == "processed")


def test_a_retired_consumer_collects_no_more_events_until_it_comes_back(stranger, drive):
    escrows = drive(escrow())
    stranger.publish("opened", {"id": "a"})
    with running(escrows.app.worker()):
        wait_until(escrows.state)
        assert "worker" in stranger.operator.retire("Escrow").reason
    stranger.publish("opened", {"id": "b"})
    assert stranger.operator.retire("Escrow", dry_run=True)
    assert escrows.fate("opened", "b") == "pending"
    result = stranger.operator.retire("Escrow", "replaced")
    assert ("1 event" in result.effect, "1 unfinished" in result.warnings[0]) == (True, True)
    assert (escrows.fate("opened", "b"), stranger.publish("opened", {"id": "c"})) == ("retired", [])
    assert [(each.action, each.reason) for each in stranger.operator.audit().items] == [("retire", "replaced")]
    escrows.app.drain()
    assert len(stranger.publish("opened", {"id": "c"})) == 1


def test_a_stranger_is_not_refused_by_a_rule_that_a_deploy_has_changed(stranger, drive):
    drive(escrow("id")).send("opened")
    stranger.publish("opened", {"id": "b"})
    escrows = drive(escrow("reference"))
    escrows.app.drain()
    (receipt,) = stranger.publish("opened", {"reference": "c"})
    assert (receipt.correlation_id, receipt.outcome) == ("c", "accepted")
