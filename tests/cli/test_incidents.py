"""The runbook's incidents, as an operator who has a database URL and no code works through them."""

import time

import pytest

from tests.cli.driving import drain, sagaops, send


@pytest.fixture
def operate(each_ledger, monkeypatch):
    def run(line, code=0):
        with monkeypatch.context() as patch:
            patch.delenv("SAGAOPS_APP")
            return sagaops(line, code=code)

    return run


@pytest.mark.parametrize(
    ("orders", "buggy"), [(120, 8), pytest.param(40_000, 50, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_many_sagas_are_suspended_by_an_outage_and_a_few_by_a_bug(operate, live_worker, orders, buggy):
    send([f"order-{number}" for number in range(orders - buggy)], "placed", down="charge")
    send([f"odd-{number}" for number in range(buggy)], "placed", parts=0)

    assert f"{orders:,} suspended" in operate("status").out
    operate("health", code=6)
    outage, bug = operate("failures --json").json
    assert (outage["error_type"], outage["count"]) == ("ConnectionError", orders - buggy)
    assert (bug["error_type"], bug["count"]) == ("ZeroDivisionError", buggy)
    assert "charge is down" in operate(f"failures {outage['id']}").out

    with live_worker():
        halted = operate(f"resume --failure {bug['id']} --canary 3 --yes --json", code=5).json
        assert (halted["failed"], halted["remaining"]) == (3, buggy - 3)
        tried = operate(f"resume --failure {outage['id']} --canary 5 --limit 20 --wait --yes --json").json
        assert tried["done"] == 20

    started = time.monotonic()
    rest = operate(f"resume --failure {outage['id']} --reason 'gateway is back' --yes --json").json
    print(f"Queued {rest['queued']:,} in {time.monotonic() - started:.1f} s")
    drain()

    assert operate("list --suspended --count").out == f"{buggy}\n"
    assert operate("list --state awaiting_payment --count").out == f"{orders - buggy}\n"
    outcomes = operate(f"audit {rest['operation_id']} --json").json
    assert [each["outcome"] for each in outcomes] == ["done"] * (orders - buggy - 20)


def test_a_webhook_never_came(operate):
    send("order-1", "placed", "packed", "shipped")
    send("order-2", "placed")

    assert operate("list --stalled --ids").out == "order-1\n"
    why = operate("why order-1")
    assert "paid" in why.out
    assert "awaiting_packing" in operate("events --status stalled").out
    (publish,) = [command for command in why.commands if " publish paid" in command]
    sagaops(publish)
    drain()
    assert operate("show order-1 --json").json["state"] == "completed"

    operate("compensate --where 'state:awaiting_payment idle:>0s' --reason 'never paid' --yes")
    drain()
    assert operate("show order-2 --json").json["context"]["undone"] == ["refund"]


def test_a_rollback_is_stuck_halfway(operate):
    send(["order-1", "order-2"], "placed", "paid", "packed")
    operate("cancel order-1 order-2 --yes")
    drain(down="release")

    assert operate("list --where 'is:rolling_back is:suspended' --count").out == "2\n"
    progress = operate("show order-1").out.partition("\nRollback\n")[2].splitlines()[:3]
    assert [line.split()[1:] for line in progress] == [["unpack", "done"], ["release", "failed"], ["refund", "owed"]]
    operate("cancel order-1 --yes", code=4)

    operate(next(command for command in operate("why order-1").commands if " resume " in command))
    operate(next(command for command in operate("why order-2").commands if " skip " in command) + " --yes")
    drain()
    first, second = (operate(f"show order-{number} --json").json for number in (1, 2))
    assert (first["state"], first["context"]["undone"]) == ("cancelled", ["unpack", "release", "refund"])
    assert (second["state"], second["context"]["undone"]) == ("cancelled", ["unpack", "refund"])
