"""Saga steps with repeats=True."""

import pytest

from sagaops import FAIL, MissingEventIdError, Saga, compensation, during, start_with
from tests.engine.shop import fate


class Loan(Saga):
    correlate_by, finish_with = "id", "repaid"

    @start_with("lent")
    def lend(self, payload):
        self.context.update(owed=payload["amount"], paid=[], keys=[], refunds=0)
        for amount in payload.get("prepaid", []):
            self.publish("instalment", {"id": self.correlation_id, "amount": amount})

    @during("repaying", on="instalment", repeats=True, compensate="refund", timeout=100, on_timeout=FAIL)
    def repay(self, payload):
        self.context["paid"].append(payload["amount"])
        self.context["keys"].append(self.idempotency_key)
        if sum(self.context["paid"]) >= self.context["owed"]:
            self.transition_to("repaid")

    @compensation
    def refund(self):
        self.context["refunds"] += 1


@pytest.fixture
def loan(drive):
    return drive(Loan)


def test_a_repeating_step_stays_until_it_uses_a_verb(loan):
    loan.send("lent", amount=30)
    for event_id in (1, 2):
        loan.send("instalment", event_id=event_id, amount=10)
    assert loan.state() == "repaying"
    for event_id in (3, 4):
        loan.send("instalment", event_id=event_id, amount=10)
    assert (loan.state(), len(set(loan.find().context["keys"]))) == ("repaid", 3)
    assert [fate(row) for row in loan.rows("instalment")] == ["processed"] * 3 + ["late"]


def test_a_repeating_event_needs_an_event_id_which_tells_redeliveries_apart(loan):
    with pytest.raises(MissingEventIdError, match="'instalment' repeats in Loan"):
        loan.publish("instalment", amount=10)
    outcomes = [loan.publish("instalment", event_id=id, amount=n)[0] for id, n in [(0, 1), ("0", 1), (0, 2), (1, 1)]]
    assert outcomes == ["accepted", "duplicate", "conflict", "accepted"]


def test_an_event_id_does_not_make_another_step_repeat(loan):
    assert [loan.publish("lent", event_id=id, amount=1)[0] for id in "xy"] == ["accepted", "conflict"]


def test_a_step_supplies_an_event_id_for_each_event_that_it_publishes(loan):
    loan.send("lent", amount=100, prepaid=[5, 5, 7])
    assert loan.find().context["paid"] == [5, 5, 7]


def test_staying_does_not_move_the_deadline_and_the_runs_owe_one_compensation(loan):
    loan.send("lent", amount=100, prepaid=[5])
    loan.wait(99)
    loan.send("instalment", event_id=1, amount=10)
    loan.wait(2)
    assert (loan.state(), loan.find().context["refunds"]) == ("compensated", 1)


def test_many_early_instalments_run_in_the_order_recorded(loan):
    amounts = list(range(50, 0, -1))
    loan.app.publish_many(("instalment", {"id": "a", "amount": amount}, amount) for amount in amounts)
    loan.app.drain()
    loan.send("lent", amount=sum(amounts))
    assert (loan.state(), loan.find().context["paid"]) == ("repaid", amounts)
