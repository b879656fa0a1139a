"""`report`, times as ages and timestamps, rollbacks in `status`, and sorted lists."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli import shop
from tests.cli.driving import drain, sagaops, send


def stamp(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def test_report_tells_what_failed_recovered_was_done_and_was_slow(each_ledger, monkeypatch):
    send(["A", "B"], "placed", "paid", down="reserve")
    monkeypatch.setattr(shop, "call", lambda name, _: time.sleep(0.02 * (name == "reserve")))
    sagaops("resume A B --yes --reason mended")
    drain()
    sagaops("cancel A --yes")
    drain()
    report = sagaops("report --json --since", stamp(minutes=-5)).json
    assert [(each["status"], each["attempts"], each["recovered"]) for each in report["failures"]] == [
        ("recovered", 2, 2)
    ]
    assert [(each["reason"], each["count"]) for each in report["rollbacks"]] == [("cancel by an operator", 1)]
    assert [each["action"] for each in report["operations"]] == ["cancel", "resume", "publish"]
    reserve = next(each for each in report["steps"] if each["step"] == "reserve")
    assert reserve["attempts"] == 4 and reserve["p95"] >= 0.018
    shown = sagaops("report --since 1h").out
    assert all(words in shown for words in ("1 rolled back, 2 failed attempts", "ConnectionError", "mended", "P95"))
    assert sagaops("report --since 3h --until 2h").out.count("None.") == 4
    assert "1  " in sagaops("status").out.partition("Rolled back in the last hour")[2]
    assert "rolled back" in sagaops("list").out and "finished" not in sagaops("list").out


@pytest.mark.parametrize("command", ["events", "audit"])
def test_times_are_ages_or_timestamps(ledger, command):
    send("A", "placed")
    sagaops("cancel A --yes")
    earlier, later = stamp(hours=-1), stamp(hours=1)
    spans = {"--since 1h": True, "--until 1h": False, f"--since {later}": False, f"--until {earlier}": False}
    for span, has_rows in (spans | {f"--since {earlier} --until {later}": True, "--since 2001-01-01": True}).items():
        assert bool(sagaops(f"{command} --json {span}").json) == has_rows, span


@pytest.mark.parametrize("command", ["report", "events", "audit"])
@pytest.mark.parametrize("given", ["yesterday", "2026-13-01", ""])
def test_a_time_that_is_neither_is_refused(shared_ledger, command, given):
    assert "an age such as 2h, or a timestamp" in " ".join(sagaops(f"{command} --since", given, code=2).err.split())


def test_list_sorts_by_deadline_and_by_idleness(each_ledger):
    send("A", "placed")
    send("B", "placed")
    send("C", "placed")
    send("A", "paid")
    listed = {order: sagaops(f"list --ids --sort {order}").out.split() for order in ("newest", "deadline", "idle")}
    assert listed == {"newest": ["C", "B", "A"], "deadline": ["B", "C", "A"], "idle": ["B", "C", "A"]}
    assert "DEADLINE" in sagaops("list --sort deadline").out
    assert "deadline" in sagaops("list --sort size", code=2).err


def test_one_call_of_a_step_is_called_an_attempt_everywhere(ledger):
    send("A1", "placed", down="charge")
    for line in ("why A1", "report", "events --row 1", "health --help"):
        said = sagaops(line).out
        assert "attempt" in said.lower() and not re.search(r"\b(try|tries)\b", said, re.IGNORECASE), said
