"""What a process manager does about a refusal, a defect, a doubt and an operator's rollback."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sagaops import REFUSED, Dispatch, Leg, Ref, Refused
from tests.engine.shop import domain_of, fate
from tests.support import running, wait_until

COMMANDS = {"Debit": ["Debited"], "Credit": [], "Close": ["Closed"], "Refund": ["Debited"], "Reverse": [], "Log": []}


def debit(amount):
    return Dispatch("Debit", {}, undo=Dispatch("Refund", {"amount": amount}))


PAYING = Leg(
    "Opened",
    source="new",
    target="paying",
    dispatch=[debit(1), debit(2), Dispatch("Credit", undo=Dispatch("Log")), Dispatch("Close")],
)
REVERSING = Leg(REFUSED, source="paying", target="reversed", dispatch=[Dispatch("Reverse", {"why": Ref("reason")})])
UNWOUND = ["Debit", "Debit", "Credit", "Refund", "Refund", "Reverse"]


@pytest.fixture
def bank(script):
    return domain_of(script, COMMANDS)


def test_a_refusal_undoes_each_completed_command_newest_first_and_takes_the_refused_leg(manage, bank, script):
    seen = []
    for name in ("Refund", "Reverse"):
        script.on(name, lambda _, arguments: seen.append(arguments))
    script.refuses("Credit", "frozen")
    flow = manage(bank, PAYING, REVERSING)
    flow.send("Opened")
    assert (script.calls, seen) == (UNWOUND, [{"amount": 2}, {"amount": 1}, {"why": "frozen"}])
    assert (flow.state(), flow.find().finished, flow.suspended()) == ("reversed", False, [])
    assert (flow.fate("Bank::Credit"), flow.fate("Bank::Close")) == ("refused", "skipped")


def test_a_local_defect_unwinds_after_four_tries_and_is_marked_as_a_defect(manage, bank, script):
    script.breaks("Credit", KeyError("bug"))
    flow = manage(bank, PAYING, REVERSING)
    flow.send("Opened")
    row = flow.row("Bank::Credit")
    assert (row.status, row.attention, len(row.tries)) == ("failed", "defect", 4)
    assert (flow.state(), flow.suspended(), script.calls.count("Refund")) == ("reversed", [], 2)
    assert flow.row("REFUSED").payload == {"reason": row.reason, "command": "Bank::Credit", "defect": True}


def test_an_idempotent_defect_suspends_and_undoes_nothing(manage, script):
    script.breaks("Credit")
    flow = manage(domain_of(script, COMMANDS, effect="idempotent"), PAYING, REVERSING)
    flow.send("Opened")
    flow.wait(10)
    flow.wait(20)
    assert (flow.state(), flow.suspended(), script.calls) == ("paying", ["a"], ["Debit"] * 2 + ["Credit"] * 3)


def test_commands_of_earlier_legs_are_undone_and_an_undos_event_is_ignored(manage, bank, script):
    script.refuses("Credit")
    flow = manage(
        bank,
        Leg("Opened", source="new", target="new", dispatch=[debit(1)]),
        Leg("Debited", source="new", target="paying", dispatch=[Dispatch("Credit")]),
        REVERSING,
    )
    flow.send("Opened")
    assert script.calls == ["Debit", "Credit", "Refund", "Reverse"]
    assert [fate(row) for row in flow.rows("Debited")] == ["processed", "ignored"]


def test_the_events_of_undone_commands_fire_nothing(manage, bank, script):
    script.refuses("Credit")
    commands = [debit(1), Dispatch("Close", undo=Dispatch("Log")), Dispatch("Credit")]
    flow = manage(
        bank,
        Leg("Opened", source="new", target="paying", dispatch=commands),
        REVERSING,
        Leg("Retried", source="reversed", target="retrying", dispatch=[Dispatch("Debit")]),
        Leg("Debited", source="retrying", target="paid", dispatch=[Dispatch("Close")]),
    )
    flow.send("Opened")
    flow.send("Opened", id="b")
    assert [fate(row) for row in flow.rows("Debited") + flow.rows("Closed")] == ["ignored"] * 3
    assert not flow.find().finished
    flow.send("Retried")
    flow.send("Closed", id="b")
    assert [(flow.state(id), flow.find(id).finished) for id in "ab"] == [("paid", True), ("reversed", True)]


def test_an_outside_event_is_no_duplicate_of_a_commands_event_that_is_then_ignored(manage, script):
    outcomes = []

    def refuse_after_an_outside_event(*_):
        with ThreadPoolExecutor(1) as outside:
            outcomes.extend(outside.submit(flow.publish, "Closed").result())
        raise Refused

    script.on("Credit", refuse_after_an_outside_event)
    paying = Leg("Opened", source="new", target="paying", dispatch=[Dispatch("Close"), Dispatch("Credit")])
    flow = manage(domain_of(script, COMMANDS, effect="idempotent"), paying, REVERSING)
    flow.send("Opened")
    assert (outcomes, flow.state(), flow.find().finished) == (["accepted"], "reversed", True)


def test_an_event_that_can_run_after_the_refused_leg_outlasts_the_unwinding(manage, bank, script):
    flow = manage(
        bank,
        Leg("Submitted", source="draft", target="paying", dispatch=[debit(1), Dispatch("Credit")], repeats=True),
        Leg(REFUSED, source="paying", target="draft", repeats=True),
    )
    script.refuses("Credit")
    script.breaks("Refund")
    flow.publish("Opened")
    flow.app.publish_many(("Submitted", {"id": "a"}, event_id) for event_id in (1, 2))
    flow.app.drain()
    flow.send("Submitted", event_id=3)
    del script.actions["Refund"]
    flow.find().resume()
    flow.app.drain()
    assert [fate(row) for row in flow.rows("Submitted")] == ["processed"] * 3
    assert (flow.state(), [fate(row) for row in flow.rows("Bank::Refund")]) == ("draft", ["processed"] * 3)


def test_an_event_that_cannot_run_after_the_refused_leg_is_late(manage, bank, script):
    script.refuses("Credit")
    script.breaks("Refund")
    flow = manage(bank, PAYING, REVERSING, Leg("Confirmed", source="paying", target="paid"))
    flow.send("Opened", "Confirmed")
    assert (flow.state(), flow.fate("Confirmed")) == ("compensating", "late")


def test_the_depth_limit_unwinds_at_once_and_spares_undos_and_the_refused_leg(manage, bank, script):
    again = Leg("Debited", source="paying", target="paying", dispatch=[debit(1)], repeats=True)
    flow = manage(bank, Leg("Opened", source="new", target="paying", dispatch=[debit(1)]), again, REVERSING)
    flow.send("Opened")
    assert (script.calls, flow.state()) == (["Debit"] * 5 + ["Refund"] * 5 + ["Reverse"], "reversed")
    assert flow.rows("Bank::Debit")[-1].reason == "reaction depth 5 reached"


def test_with_no_refused_leg_and_nothing_done_the_instance_ends_compensated(manage, bank, script):
    script.refuses("Debit", "insufficient funds")
    flow = manage(bank, PAYING)
    flow.send("Opened")
    assert (flow.state(), flow.find().reason, flow.find().finished) == ("compensated", "insufficient funds", True)


def test_with_no_refused_leg_and_something_done_the_operator_decides(manage, bank, script):
    script.refuses("Credit", "frozen")
    flow = manage(bank, PAYING)
    for id in "ab":
        flow.send("Opened", id=id)
    assert (flow.suspended(), flow.fate("Bank::Credit"), "Refund" in script.calls) == (["a", "b"], "failed", False)
    assert "Refused: frozen" in flow.row("Bank::Credit").error
    script.mend()
    assert flow.find("a").resume()
    assert flow.find("b").compensate()
    flow.app.drain()
    assert (flow.find("a").finished, flow.state("a"), flow.state("b")) == (True, "paying", "compensated")
    assert script.calls.count("Refund") == 2


@pytest.mark.parametrize("name", ["Refund", "Reverse"])
def test_an_undo_or_refused_leg_that_is_refused_or_fails_suspends(manage, bank, script, name):
    flow = manage(bank, PAYING, REVERSING)
    script.refuses("Credit")
    for id, spoil in {"a": script.refuses, "b": script.breaks}.items():
        spoil(name)
        flow.send("Opened", id=id)
    assert flow.suspended() == ["a", "b"]
    assert not flow.find().cancel()
    script.mend()
    assert flow.find("a").resume()
    assert flow.find("b").skip("by hand")
    flow.app.drain()
    assert (flow.state("a"), flow.state("b"), flow.suspended()) == ("reversed", "reversed", [])
    assert [fate(flow.rows(f"Bank::{name}", id)[0]) for id in "ab"] == ["processed", "skipped"]


def test_cancel_undoes_the_commands_and_takes_no_refused_leg(manage, bank, script):
    flow = manage(bank, PAYING, REVERSING, ends_on="Settled")
    flow.send("Opened")
    flow.find().cancel()
    flow.app.drain()
    assert (flow.state(), script.calls[4:]) == ("cancelled", ["Log", "Refund", "Refund"])


def test_a_cancel_that_a_refusal_overtakes_is_left_for_the_operator_to_see(manage, script):
    flow = manage(domain_of(script, COMMANDS, effect="idempotent"), PAYING, REVERSING)
    script.refuses("Credit")
    gate = script.hold("Credit", then=script.actions["Credit"])
    flow.publish("Opened")
    with running(flow.app.worker()):
        gate.wait_for_arrival()
        assert flow.find().cancel()
        gate.open()
        wait_until(lambda: flow.state() == "reversed")
    assert (script.calls, flow.row("cancel").attention) == (UNWOUND, "late")


@pytest.fixture
def doubtful(manage, script):
    """Credit is in doubt, after two debits."""
    script.breaks("Credit")
    flow = manage(domain_of(script, COMMANDS, effect="once"), PAYING, REVERSING)
    flow.send("Opened")
    script.mend()
    return flow


def test_a_command_that_did_not_happen_is_a_refusal(doubtful, script):
    assert doubtful.find().resolve("not_happened")
    doubtful.app.drain()
    assert (script.calls, doubtful.state()) == (UNWOUND, "reversed")


def test_a_doubt_is_answered_before_a_rollback_and_what_happened_is_undone(doubtful, script):
    assert "in doubt" in doubtful.find().cancel().reason
    assert doubtful.find().resolve("happened")
    assert doubtful.find().cancel()
    doubtful.app.drain()
    assert (script.calls[3:], doubtful.state()) == (["Log", "Refund", "Refund"], "cancelled")


def test_a_cancel_waits_for_a_doubt_that_arose_after_it(manage, script):
    flow = manage(domain_of(script, COMMANDS, effect="once"), PAYING, REVERSING)
    gate = script.hold("Credit", then=lambda *_: 1 / 0)
    flow.publish("Opened")
    with running(flow.app.worker()):
        gate.wait_for_arrival()
        assert flow.find().cancel()
        gate.open()
    flow.app.drain()
    assert (flow.fate("Bank::Credit"), flow.fate("cancel")) == ("in_doubt", "pending")
    assert flow.find().resolve("happened")
    flow.app.drain()
    assert (script.calls[3:], flow.state()) == (["Log", "Refund", "Refund"], "cancelled")
