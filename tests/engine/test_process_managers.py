"""Legs: when they fire, what they are given and how an instance ends."""

import pytest

from sagaops import Dispatch, Leg, MissingCorrelationError, MissingEventIdError, Ref
from tests.engine.shop import domain_of, fate, ledger


@pytest.fixture
def bank(script):
    return domain_of(script, {"Debit": ["Debited"], "Credit": ["Credited"], "Close": ["Closed"], "Log": []})


def leg(event, source, target, *commands, **options):
    """Its commands get no arguments, so their events carry no id."""
    return Leg(event, source=source, target=target, dispatch=[Dispatch(name, {}) for name in commands], **options)


def test_its_own_commands_events_find_the_instance_without_an_id(manage, bank, script):
    flow = manage(
        bank,
        leg("Opened", "new", "new", "Debit"),
        leg("Debited", "new", "debited", "Credit"),
        leg("Credited", "debited", "credited", "Close"),
    )
    flow.publish("Opened", id="b")
    flow.send("Opened")
    assert sorted(script.calls) == sorted(["Debit", "Credit", "Close"] * 2)
    assert [(flow.state(id), flow.find(id).finished) for id in "ab"] == [("credited", True)] * 2


def test_a_legs_commands_run_in_order_before_any_other_event_even_the_end(manage, bank, script):
    flow = manage(bank, leg("Opened", "new", "open", "Debit", "Close", "Log"), leg("Debited", "open", "on", "Credit"))
    flow.send("Opened")
    assert (script.calls, flow.find().finished) == (["Debit", "Close", "Log", "Credit"], True)


def test_a_start_with_no_leg_opens_the_instance_in_the_first_source(manage, bank):
    flow = manage(bank, leg("Cleared", "screening", "cleared"), leg("Declined", "screening", "declined"))
    flow.send("Opened")
    assert flow.state() == "screening"
    flow.send("Declined", "Cleared")
    assert (flow.state(), flow.find().finished, flow.fate("Cleared")) == ("declined", False, "late")


def test_early_events_wait_for_their_state(manage, bank):
    flow = manage(bank, leg("One", "a", "b"), leg("Two", "b", "c"), leg("Closed", "c", "d", "Log"))
    flow.send("Closed", "Two")
    flow.send("Opened")
    flow.wait(10)
    assert (flow.state(), flow.fate("Two"), flow.fate("Closed")) == ("a", "stalled", "stalled")
    flow.send("One")
    assert (flow.state(), flow.find().finished, flow.fate("Bank::Log")) == ("d", True, "processed")


def test_any_of_several_end_events_finishes_the_instance(manage, bank):
    flow = manage(bank, leg("One", "a", "b"), ends_on=["Closed", "Dropped"])
    for end in ("Closed", "Dropped"):
        flow.send("Opened", end, "One", id=end)
        assert (flow.find(end).finished, flow.state(end), flow.fate("One", end)) == (True, "a", "late")


def test_an_event_takes_the_leg_of_the_state_that_it_finds(manage, bank):
    flow = manage(bank, leg("One", "a", "b"), leg("Stop", "a", "stopped_early"), leg("Stop", "b", "stopped_late"))
    flow.send("Opened", "Stop")
    flow.send("Opened", "One", "Stop", id="b")
    assert (flow.state(), flow.state("b")) == ("stopped_early", "stopped_late")


def test_each_leg_of_an_event_can_be_woken_by_a_command_of_its_own_and_fires_once(manage, bank, script):
    flow = manage(
        bank,
        leg("Opened", "new", "amount", "Debit"),
        leg("Debited", "amount", "fee", "Debit"),
        leg("Debited", "fee", "fee", "Debit", "Log"),
    )
    flow.send("Opened")
    assert script.calls == ["Debit", "Debit", "Debit", "Log"]
    assert [fate(row) for row in flow.rows("Debited")] == ["processed", "processed", "ignored"]


def test_a_ref_is_looked_up_in_the_event_and_then_in_the_opening_payload(manage, bank, script):
    seen = []
    script.on("Log", lambda _, arguments: seen.append(arguments))
    commands = [Dispatch("Log", {"amount": Ref("amount"), "to": Ref("payee.name")}), Dispatch("Log")]
    flow = manage(bank, Leg("Changed", source="a", target="b", dispatch=commands))
    flow.send("Opened", amount=1, payee={"name": "n"})
    flow.send("Changed", amount=2)
    assert seen == [{"amount": 2, "to": "n"}, {"id": "a", "amount": 2}]


def test_a_new_state_and_its_commands_commit_together_or_not_at_all(manage, bank, script):
    commands = [Dispatch("Debit", {}), Dispatch("Log", {"to": Ref("payee")})]
    flow = manage(bank, Leg("Changed", source="a", target="b", dispatch=commands))
    flow.send("Opened", "Changed")
    assert (flow.state(), flow.fate("Changed"), script.calls) == ("a", "failed", [])
    assert flow.find().resume(payload={"payee": "n"})
    flow.app.drain()
    assert (flow.state(), script.calls) == ("b", ["Debit", "Log"])


@pytest.mark.parametrize("rule", ["id", lambda payload, event: payload["id"]], ids=["path", "rule"])
def test_an_event_with_no_id_is_ignored_unless_it_is_the_start(manage, bank, rule):
    flow = manage(bank, leg("Debited", "a", "b"), correlate_by=rule)
    with pytest.raises(MissingCorrelationError, match="Flow"):
        flow.app.publish("Opened", {})
    assert flow.app.publish("Debited", {}) == []
    flow.app.dispatch("Debit")
    assert [fate(row) for row in ledger(flow.app) if row.name == "Debited"] == ["ignored"] * 2


def test_a_commands_event_for_no_instance_is_ignored_and_stands_in_no_later_ones_way(manage, bank):
    flow = manage(bank, leg("Opened", "new", "open", "Debit"), leg("Debited", "open", "debited"))
    flow.app.dispatch("Debit", {"id": "a"})
    assert ([fate(row) for row in ledger(flow.app)], flow.instances.count()) == (["processed", "ignored"], 0)
    flow.send("Opened")
    assert flow.state() == "debited"


def test_another_commands_event_starts_and_moves_an_instance(manage, bank):
    flow = manage(bank, leg("Debited", "new", "open", "Log"), leg("Credited", "open", "paid"), starts_on="Debited")
    (reaction,) = flow.app.dispatch("Debit", {"id": "a"}).reactions
    flow.app.dispatch("Credit", {"id": "a"})
    assert (reaction.policy, reaction.trigger, reaction.delivered, flow.state()) == ("Flow", "Log", True, "paid")


def test_a_long_process_is_not_stopped_by_the_depth_limit(manage, script):
    bank = domain_of(script, {f"Do{number}": [f"Did{number}"] for number in range(8)})
    legs = [leg(f"Did{number}", f"s{number}", f"s{number + 1}", f"Do{number + 1}") for number in range(7)]
    flow = manage(bank, leg("Opened", "new", "s0", "Do0"), *legs, ends_on="Did7", max_depth=1)
    flow.send("Opened")
    assert (flow.state(), flow.find().finished) == ("s7", True)


def test_a_leg_fires_once_unless_it_repeats(manage, bank, script):
    flow = manage(bank, leg("Once", "a", "a", "Log"), leg("Often", "a", "a", "Credit", repeats=True))
    flow.send("Opened")
    for event_id in (1, 2, 2):
        flow.send("Once", "Often", event_id=event_id)
    assert script.calls == ["Log", "Credit", "Credit"]
    with pytest.raises(MissingEventIdError):
        flow.publish("Often")


def test_events_on_a_cycle_wait_for_their_state_and_are_late_only_at_the_end(manage, bank):
    flow = manage(
        bank,
        leg("Submitted", "draft", "review", repeats=True),
        leg("Returned", "review", "draft", repeats=True),
        leg("Approved", "review", "approved"),
    )
    flow.send("Opened")
    for event_id, event in enumerate(["Submitted", "Submitted", "Submitted", "Returned", "Approved"]):
        flow.send(event, event_id=event_id)
    assert (flow.state(), [fate(row) for row in flow.rows("Submitted")]) == (
        "approved",
        ["processed", "processed", "pending"],
    )
    flow.send("Closed")
    assert fate(flow.rows("Submitted")[-1]) == "late"
