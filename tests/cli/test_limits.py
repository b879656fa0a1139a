"""Real processes, under a cap on memory, meet input that is far past each stated limit."""

import json
import re
from pathlib import Path

import pytest

from tests.cli import careless
from tests.cli.driving import Terminal, in_shell, lines_of, sagaops
from tests.support import wait_until

CAP = "ulimit -v 1000000"
"""In KiB of address space, of which each thread reserves up to 72 MiB."""

PAYLOADS = {
    "larger than 4 MiB": lambda: json.dumps({"id": 1, "text": "x" * 4 * 2**20}),
    "more than 100 levels": lambda: '{"id": 1, "list": ' + "[" * 10**6 + "]" * 10**6 + "}",
    "255 characters": lambda: json.dumps({"id": "x" * 2**20}),
}


@pytest.mark.parametrize("said", PAYLOADS)
def test_a_payload_past_a_limit_is_refused(shared_ledger, said):
    Path("payload.json").write_text(PAYLOADS[said]())
    ran = in_shell(f"{CAP}; sagaops publish placed --data @payload.json")
    assert (ran.code, said in ran.err) == (1, True), ran


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("publish --file -", "Line 1 is longer than 8 MiB"),
        ("publish placed --data -", "--data is longer than 8 MiB"),
        ("cancel - --yes", "over 255 characters"),
    ],
)
def test_a_line_without_end_is_refused(shared_ledger, line, said):
    ran = in_shell(f"""{CAP}; (printf '"'; yes) | tr -d '\\n' | sagaops {line}; exit ${{PIPESTATUS[2]}}""")
    assert (ran.code, said in ran.err) == (1, True), ran


def test_a_worker_fails_each_context_and_for_each_past_a_limit_and_goes_on(ledger, monkeypatch):
    monkeypatch.setenv("SAGAOPS_APP", careless.APP)
    jobs = [("opened", {"id": name}) for name in (*careless.CONTEXTS, "modest")]
    sagaops("publish --file -", stdin=lines_of(*jobs, *((name, {}) for name in careless.QUERIES)))
    assert in_shell(f"{CAP}; sagaops worker --drain --concurrency 1").code == 0
    rows = sagaops("events --json").json
    assert [row["correlation_id"] for row in rows if row["status"] != "failed"] == ["modest"]
    said = {row["correlation_id"] if row["saga"] == "Job" else row["name"]: row["error"] for row in rows}
    limits = dict.fromkeys(careless.CONTEXTS, "4 MiB") | dict.fromkeys(careless.QUERIES, "100,000 rows")
    limits |= {"deep": "100 levels", "wide rows": "256 MiB"}
    assert {name: said[name] for name, limit in limits.items() if limit not in said[name]} == {}


def test_with_no_room_for_the_checked_events_nothing_is_stored(shared_ledger):
    Path("events.jsonl").write_text(lines_of(*[("placed", {"id": 1, "text": "x" * 2**20})] * 2))
    ran = in_shell("ulimit -f 1024; sagaops publish --file events.jsonl")
    assert (ran.code, "Nothing was stored. Make room there" in ran.err) == (1, True), ran


def peak_while_publishing(count):
    """In KiB."""
    with Path("events.jsonl").open("w") as file:
        file.writelines(lines_of(("placed", {"id": f"{count}-{number}", "total": 40})) for number in range(count))
    with Terminal("publish --file events.jsonl") as terminal:
        status, peaks = Path(f"/proc/{terminal.process.pid}/status"), []

        def is_done():
            # Not the rusage, which starts from the size of the process that forked it.
            peaks.extend(re.findall(r"VmHWM:\s*(\d+)", status.read_text()))
            return "Published" in terminal.text or "Error" in terminal.text

        wait_until(is_done, 600)
        assert terminal.finish() == 0
        for words in ("Checking", "Storing", f" of {count:,} events", f"{count:,} accepted"):
            assert words in terminal.text
    return int(peaks[-1])


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_million_events_stream_in_flat_memory_behind_a_progress_bar(each_ledger):
    few, many = peak_while_publishing(100_000), peak_while_publishing(1_000_000)
    print(f"At most {few // 1024} MiB for 100,000 events, and {many // 1024} MiB for 1,000,000")
    assert many < 1.2 * few
    assert sagaops("events --count").out == "1100000\n"
