import itertools
import random
import signal
from collections import Counter

import pytest
from sqlalchemy import insert

from sagaops import App, check
from sagaops.demo import banking
from sagaops.demo.banking import services, tables
from tests.demo import bank as programs
from tests.engine import processes
from tests.support import wait_until


@pytest.fixture
def bank(database_url):
    opened = programs.Bank(database_url)
    yield opened
    opened.close()


def commands_of(instance):
    return [(row.name.partition("::")[2], row.status) for row in instance.history() if "::" in row.name]


def test_it_has_no_check_errors():
    assert [finding for finding in check(banking.app, allow={}) if finding.is_error] == []


@pytest.mark.parametrize(
    ("limit", "delivered", "reason"),
    [(3, 3, "the limit of 3 attempts is reached"), (None, 5, "reaction depth 5 reached")],
)
def test_a_failed_payment_is_retried_up_to_its_limit_or_the_depth(bank, limit, delivered, reason):
    bank.open("1-a", 10)
    bank.add(tables.scheduled_payments, id="P", source="1-a", target="1-b", amount=50, max_attempts=limit)
    reactions = bank.app.dispatch("Payment.Collect", {"payment": "P"}).reactions
    assert [(each.delivered, each.reason) for each in reactions] == [(True, None)] * delivered + [(False, reason)]
    assert reactions[-1].status == "refused"
    assert bank.read(tables.scheduled_payments.c.id, tables.scheduled_payments.c.attempts) == {"P": delivered}


def test_a_covered_payment_is_made_with_no_retry(bank):
    bank.open("1-a", 60)
    bank.open("1-b")
    bank.add(tables.scheduled_payments, id="P", source="1-a", target="1-b", amount=50)
    assert bank.app.dispatch("Payment.Collect", {"payment": "P"}).reactions == []
    assert bank.balances() == {"1-a": 10, "1-b": 50}


def test_a_suspension_freezes_each_open_account_in_order(bank):
    bank.add(tables.customers, id="C-1")
    for number, values in {"1-b": {}, "1-a": {}, "1-c": {"status": "closed"}, "1-d": {"customer": "C-2"}}.items():
        bank.open(number, **values)
    reactions = bank.app.dispatch("Customer.Suspend", {"customer": "C-1"}).reactions
    freezes = [(each.for_row, each.delivered) for each in reactions if each.policy == "FreezeOnSuspension"]
    assert freezes == [({"number": "1-a"}, True), ({"number": "1-b"}, True)]
    assert bank.statuses() == {"1-a": "frozen", "1-b": "frozen", "1-c": "closed", "1-d": "open"}


def reviewed(bank):
    return list(bank.read(tables.reviews.c.id, tables.reviews.c.account).values())


def test_a_freeze_opens_a_review_in_the_compliance_domain(bank):
    bank.open("1-a")
    (reaction,) = bank.app.dispatch("Account.Freeze", {"number": "1-a"}).reactions
    assert (reaction.domain, reaction.delivered, reviewed(bank)) == ("Compliance", True, ["1-a"])


def test_without_that_domain_the_review_is_refused_and_can_be_replayed(bank, make_app):
    bank.open("1-a")
    (reaction,) = make_app(domains=[banking.banking]).dispatch("Account.Freeze", {"number": "1-a"}).reactions
    assert (reaction.status, reaction.reason) == ("refused", "the domain Compliance is not loaded")
    assert (bank.statuses(), reviewed(bank)) == ({"1-a": "frozen"}, [])
    assert bank.app.operator.row(reaction.id).replay()
    bank.app.drain()
    assert (bank.app.operator.row(reaction.id).delivered, reviewed(bank)) == (True, ["1-a"])


def test_a_transfer_is_settled(bank):
    bank.open("1-a", 1000)
    bank.open("1-b")
    settlement = bank.transfer("1-a", "1-b", 200)
    steps = ["Account.Debit", "Transfer.Mark", "Account.Credit", "Transfer.Mark", "Transfer.Settle"]
    assert commands_of(settlement) == [(step, "processed") for step in steps]
    assert (bank.balances(), bank.transfers(), settlement.finished) == (
        {"1-a": 800, "1-b": 200},
        {"T": "settled"},
        True,
    )


def unwinding_after(credit):
    done = [("Account.Debit", "processed"), ("Transfer.Mark", "processed"), ("Account.Credit", credit)]
    return [*done, ("Account.Refund", "processed"), ("Transfer.Mark", "processed")]


def test_a_transfer_to_a_frozen_account_is_undone_once_and_marked_reversed(bank):
    bank.open("1-a", 1000)
    bank.open("1-b", status="frozen")
    settlement = bank.transfer("1-a", "1-b", 200)
    assert commands_of(settlement) == unwinding_after("refused")
    assert (bank.balances(), bank.transfers()) == ({"1-a": 1000, "1-b": 0}, {"T": "reversed"})
    assert (settlement.state, settlement.reason) == ("reversed", "account 1-b is frozen")


def test_a_bug_in_the_credit_is_tried_four_times_and_unwinds_as_a_defect(bank):
    bank.open("1-a", 1000)
    bank.open("770412")
    settlement = bank.transfer("1-a", "770412", 200)
    (credit,) = (row for row in settlement.history() if row.name.endswith("Credit"))
    assert commands_of(settlement) == unwinding_after("failed")
    assert ([each.error_type for each in credit.tries], credit.attention) == (["ValueError"] * 4, "defect")
    assert (bank.balances(), bank.transfers()) == ({"1-a": 1000, "770412": 0}, {"T": "reversed"})


def test_with_too_little_money_nothing_moves_and_nothing_is_stuck(bank):
    bank.open("1-a", 100)
    bank.open("1-b")
    settlement = bank.transfer("1-a", "1-b", 200)
    assert (bank.balances(), bank.transfers()) == ({"1-a": 100, "1-b": 0}, {"T": "rejected"})
    assert (settlement.reason, settlement.suspended) == ("insufficient funds", False)
    assert {row.status for row in settlement.history()} == {"processed", "refused"}


def test_a_cleared_application_opens_an_account_and_a_declined_one_stays_open(bank):
    for case, verdict in {"a": "ApplicationCleared", "b": "ApplicationDeclined"}.items():
        bank.app.publish("ApplicationReceived", {"case": case, "customer": f"C-{case}", "number": f"1-{case}"})
        bank.app.publish(verdict, {"case": case})
    bank.app.drain()
    cleared, declined = map(bank.app.instances("Onboarding").find_by_correlation, "ab")
    assert (bank.balances(), cleared.finished) == ({"1-a": 0}, True)
    assert cleared.history()[-1].payload == {"number": "1-a", "customer": "C-a"}
    assert (declined.state, declined.finished, commands_of(declined)) == ("declined", False, [])


@pytest.mark.parametrize(
    ("answer", "status", "cards"),
    [("happened", "processed", []), ("not_happened", "refused", []), ("run_again", "processed", ["1-a"])],
)
def test_a_kill_inside_a_once_command_leaves_a_doubt_to_answer(bank, database_url, monkeypatch, answer, status, cards):
    monkeypatch.setattr(services.printer, "order", (ordered := []).append)
    assert processes.run(programs.die_in_the_printer, database_url) == -signal.SIGKILL
    wait_until(bank.app.sweep)
    bank.app.drain()
    (doubt,) = bank.app.operator.rows().where("status:in_doubt")
    assert (doubt.name, ordered) == ("Banking::Card.Order", [])
    assert doubt.resolve(answer)
    bank.app.drain()
    assert (bank.app.operator.row(doubt.id).status, ordered) == (status, cards)


def request_transfers(bank, count, accounts):
    """Each is steered to the command that its reference names. They are left for workers to run."""
    chance, faults = random.Random(5), itertools.cycle(itertools.product(programs.POINTS, programs.FAULTS))
    transfers = []
    for number, (point, fault) in zip(range(count), faults, strict=False):
        source, target = chance.sample(accounts, 2)
        target = "1-frozen" if point in ("Refund", "reversed") else target
        amount = 10**9 if point == "rejected" else chance.randint(1, 100)
        transfers.append(
            {"reference": f"{number} {point} {fault}", "source": source, "target": target, "amount": amount}
        )
    with bank.engine.begin() as connection:
        connection.execute(insert(tables.transfers), transfers)
        bank.app.publish_many([("TransferRequested", each) for each in transfers], connection=connection)
    return transfers


def money_under_way(settlement):
    signs = {"Debit": 1, "Credit": -1, "Refund": -1}
    done = (name.partition(".")[2] for name, status in commands_of(settlement) if status == "processed")
    return settlement.context["amount"] * sum(signs.get(name, 0) for name in done)


@pytest.mark.parametrize("count", [24, pytest.param(1000, marks=[pytest.mark.long, pytest.mark.timeout(1200)])])
def test_no_refusal_defect_or_kill_loses_money(bank, database_url, tmp_path, count):
    expected = Counter({f"1-{number}": 100_000 for number in range(10)})
    for number, balance in expected.items():
        bank.open(number, balance)
    bank.open("1-frozen", status="frozen")
    transfers = request_transfers(bank, count, list(expected))
    (met := tmp_path / "met").mkdir()

    kills = programs.drain_through_kills(database_url, met, workers=2)
    listed = {each.correlation_id: each for each in bank.app.instances("Settlement").suspended()}
    endings = {"settled", "reversed", "rejected"}
    assert {reference for reference, status in bank.transfers().items() if status not in endings} == listed.keys()
    assert sum(bank.balances().values()) + sum(map(money_under_way, listed.values())) == expected.total()
    assert kills == sum("kill" in file.name for file in met.iterdir())
    assert {file.name.split(" ", 1)[1] for file in met.iterdir()} == {
        t["reference"].split(" ", 1)[1] for t in transfers
    }

    assert all(each.resume() for each in listed.values())
    App(database_url, domains=banking.app.domains).drain()
    statuses = bank.transfers()
    for each in transfers:
        moved = each["amount"] * (statuses[each["reference"]] == "settled")
        expected.update({each["source"]: -moved, each["target"]: moved})
    assert (set(statuses.values()), bank.balances()) == (endings, dict(expected))
