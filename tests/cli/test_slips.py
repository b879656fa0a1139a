"""A slip on the command line is refused, and never widens an action."""

import pytest

from tests.cli.driving import Terminal, drain, ids, sagaops, send, shown


def test_an_empty_variable_never_widens_an_action(ledger):
    send(["a", "b"], "placed")
    for line, said in {
        "cancel --saga OrderSaga --yes": "--all",
        "cancel --saga OrderSaga --active --yes": "--all",
        "cancel --active --yes": "--all",
        "cancel --where 'saga:OrderSaga ' --yes": "--all",
        "cancel --rows 'saga:OrderSaga ' --yes": "--all",
        "cancel a --all --yes": "not both",
        "cancel --yes": "Say which",
        "cancel --where --yes -y": "--where has no value",
        "cancel a --reason --dry-run --yes": "--reason has no value",
        "cancel a --reason --limit=1 --yes": "--reason has no value",
        "--profile --read-only cancel a --yes": "--profile has no value",
    }.items():
        assert said in sagaops(line, code=2).err
    for empty in ("''", "--where ''", "--where ' '", "--where id:", "--where id:\"''\"", "--where \"''\""):
        assert sagaops(f"cancel {empty} --saga OrderSaga --yes", code=None).code in (1, 2, 3), empty
    for option in ("--rows", "--saga", "--state", "--failure", "--row", "--limit"):
        assert sagaops(f"cancel {option} '' --all --yes", code=None).code in (1, 2, 3), option
    sagaops("cancel - --saga OrderSaga --yes")
    assert sagaops("events --where kind:request --count").out == "0\n"
    assert sagaops("cancel --saga OrderSaga --all --yes --reason=--dry-run --json").json["queued"] == 2


@pytest.mark.parametrize(
    "line",
    [
        "list --saga OrderSaga --saga ReturnSaga",
        "cancel --rows name:a --rows=name:b",
        "publish placed --data {} --data '{\"id\": 1}'",
        "graph -o a.dot --output b.dot",
        "check --live --no-live",
        "--db a.db --db b.db migrate",
        "--db a.db migrate --db b.db",
    ],
)
def test_an_option_with_one_value_is_refused_a_second(shared_ledger, line):
    err = sagaops(line, code=2).err
    assert "twice" in err or "not both" in err


def test_every_failure_group_that_is_given_counts_and_a_second_run_finds_nothing_to_do(ledger):
    send("a", "placed", down="charge")
    send("b", "placed", parts=0)
    both = " ".join(f"--failure {group['id']}" for group in sagaops("failures --json").json)
    assert ids(f"list {both}") == ids(f"events {both}") == ids("events --id a --id b") == ["a", "b"]
    sagaops(f"resume {both} --failure 0badf00d --yes", code=3)
    assert sagaops(f"resume {both} --yes --json").json["queued"] == 2
    assert "nothing to resume" in sagaops(f"resume {both} --yes").err


@pytest.mark.parametrize("command", ["list", "events"])
def test_a_mistyped_failure_group_does_not_read_as_one_with_nothing_left(ledger, command):
    send("a", "placed", down="charge")
    (group,) = sagaops("failures --json").json
    assert "No row is failing in a group '0badf00d'" in sagaops(f"{command} --failure 0badf00d", code=3).err
    sagaops("resume a")
    drain()
    assert sagaops(command, "--count", "--failure", group["id"]).out == "0\n"


def test_skip_needs_consent_and_for_a_compensation_a_reason(ledger):
    send("a", "placed", "paid", down="reserve")
    assert "--yes" in sagaops("skip a", code=2).err
    sagaops("cancel a --yes")
    drain(down="refund")
    for line in ("skip a --yes", "skip a --yes --reason ' '", "skip --suspended --yes"):
        assert "--reason" in sagaops(line, code=2).err
    assert shown("a")["suspended"]
    sagaops("skip a --yes --reason 'refunded at the bank'")
    drain()
    assert shown("a")["state"] == "cancelled"


def test_on_a_terminal_a_rollback_of_a_set_takes_its_count_and_not_a_y(ledger):
    send(["a", "b", "c"], "placed")
    with Terminal("cancel --all") as hasty, Terminal("cancel --all") as deliberate:
        for terminal, answer, code in ((hasty, "y\n", 4), (deliberate, "3\n", 0)):
            terminal.wait_for("To go ahead, type 3:")
            terminal.type(answer)
            assert terminal.finish() == code
    drain()
    assert ids("list --state cancelled") == ["a", "b", "c"]


def test_only_a_list_of_stalled_instances_says_that_events_wait_for_a_worker(ledger):
    sagaops("""publish paid --data '{"id": 1}'""")
    filters = ("is:Stalled", "is:suspended,stalled", "-is:stalled", "error:'is:stalled'")
    warned = ["wait for a worker" in sagaops("list", f"--where={each}").err for each in filters]
    assert warned == [True, True, False, False]
