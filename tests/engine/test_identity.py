"""An event is told from its redelivery, across deploys and after a pruning."""

import pytest

from sagaops import ANY, Saga, during, start_with
from tests.engine.shop import domain_of, fate, ledger


@pytest.fixture
def release(drive):
    """Makes a release of a loan, whose context adds up what was paid."""

    def make(repeats):
        class Loan(Saga):
            correlate_by, finish_with = "id", "repaid"

            @start_with("granted")
            def grant(self, payload):
                self.context["paid"] = 0

            @during(ANY, on="paid", repeats=repeats)
            def pay(self, payload):
                self.context["paid"] += payload["amount"]

            @during("open", on="closed")
            def close(self, payload): ...

        return drive(Loan)

    return make


def pay(driver, *event_ids, amount=100):
    return [driver.send("paid", event_id=event_id, amount=amount)[0] for event_id in event_ids]


@pytest.mark.parametrize("repeated_before", [False, True])
def test_a_redelivery_is_credited_once_when_its_step_begins_or_ceases_to_repeat(release, repeated_before):
    old = release(repeated_before)
    old.send("granted")
    pay(old, "first")
    new = release(not repeated_before)
    new.app.drain()
    assert (pay(new, "first"), pay(new, "first", amount=5)) == (["duplicate"], ["conflict"])
    assert new.find().context == {"paid": 100}


def test_a_publisher_with_old_code_can_send_a_second_payment_once_the_step_repeats(release):
    old, new = release(False), release(True)
    old.publish("granted")
    assert [old.publish("paid", event_id=each, amount=1)[0] for each in "aba"] == ["accepted", "accepted", "duplicate"]
    new.app.drain()
    assert new.find().context == {"paid": 2}


@pytest.mark.parametrize("order", [("first", "second"), ("second", "first")])
def test_a_payment_that_had_no_event_id_is_not_credited_again_under_one(release, order):
    old = release(False)
    old.send("granted")
    pay(old, None)
    new = release(True)
    assert pay(new, *order, *order) == ["conflict", "accepted", "duplicate", "duplicate"]
    assert new.find().context == {"paid": 200}


def test_a_payment_that_had_an_event_id_is_not_credited_again_without_one(release):
    old = release(True)
    old.send("granted")
    pay(old, "first")
    new = release(False)
    assert (pay(new, None), new.find().context) == (["conflict"], {"paid": 100})


def test_a_second_payment_with_an_equal_payload_is_a_conflict_that_is_kept_once(release):
    loans = release(False)
    loans.send("granted")
    assert pay(loans, "first", "second", "second", "first", None) == [
        *("accepted", "conflict", "conflict", "duplicate", "duplicate")
    ]
    assert [(fate(row), row.event_id) for row in loans.rows("paid")] == [("processed", "first"), ("conflict", "second")]


def test_a_pruned_instance_still_tells_its_events_from_others(release):
    loans = release(True)
    loans.send("granted", event_id="g", amount=1)
    pay(loans, "first")
    loans.send("closed")
    assert loans.app.prune(older_than=0) == 1
    assert loans.send("granted", event_id="g", amount=1) == ["duplicate"]
    pay(loans, "first")
    assert not loans.app.operator.rows().where("is:unacknowledged")
    assert loans.send("granted", event_id="g", amount=2) + loans.send("granted", event_id="h", amount=1) == [
        *("conflict", "conflict")
    ]
    pay(loans, "second")
    loans.send("closed", by="somebody else")
    assert [row.attention for row in ledger(loans.app) if row.attention] == ["conflict", "conflict", "late", "late"]


def test_a_policy_knows_an_event_id_after_a_pruning_and_keeps_nothing_else(make_app, script):
    bank = domain_of(script, {"Credit": []})
    bank.policy("OnPaid", on="Paid", trigger="Credit")
    app = make_app(domains=[bank])
    app.publish_many([("Paid", {"amount": 1}, "first"), ("Paid", {"amount": 1})])
    app.drain()
    assert (app.prune(older_than=0), ledger(app)) == (2, [])
    receipts = app.publish_many([("Paid", {"amount": amount}, "first") for amount in (1, 2)])
    app.drain()
    assert ([each.outcome for each in receipts], script.calls) == (["duplicate", "conflict"], ["Credit"] * 2)
