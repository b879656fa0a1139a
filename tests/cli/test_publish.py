import json
import os
import signal
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaops import App, LedgerUnavailableError
from sagaops.cli.act import event_files
from sagaops.cli.inputs import parse_json
from sagaops.cli.output.records import to_json
from tests.cli.driving import drain, lines_of, sagaops, shown

CLEAN = '{"event": "placed", "payload": {"id": "é 1"}}\n{"event": "paid", "payload": {"id": "é 1"}, "event_id": 7}\n'


def orders(count):
    return lines_of(*(("placed", {"id": number}) for number in range(count)))


def test_one_event_is_accepted_then_a_duplicate_then_a_conflict(each_ledger):
    def publish(total):
        return sagaops("publish placed --json --reason 'by hand' --data", json.dumps({"id": 7, "total": total}))

    first = publish(1)
    assert first.json == [{"saga": "OrderSaga", "correlation_id": "7", "outcome": "accepted", "event": "placed"}]
    assert "Queued" in first.err
    assert "No worker is running" in first.err
    assert [publish(total).json[0]["outcome"] for total in (1, 2)] == ["duplicate", "conflict"]
    assert sagaops("audit --json").json[0]["reason"] == "by hand"


def test_an_event_for_nobody_is_kept_and_the_nearest_name_offered(ledger):
    assert "Did you mean 'placed'?" in sagaops("publish plaecd --data {}").err
    assert sagaops("events --reason unrouted --count").out == "1\n"


@pytest.mark.parametrize(
    "text",
    [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), "\n" + CLEAN.replace("\n", "\n \n"), CLEAN.rstrip()],
    ids=["clean", "byte-order mark", "CRLF", "blank lines", "no final newline"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(ledger, text):
    Path("mes événements.jsonl").write_bytes(text.encode())
    assert sagaops("publish --json --file 'mes événements.jsonl'").json["accepted"] == 2
    assert sagaops("publish --json --file -", stdin=text).json["duplicate"] == 2
    drain()
    assert shown("é 1")["state"] == "awaiting_packing"


BAD_LINES = {
    "not JSON": b'{"event": "placed", "payload": {"id": 1}',
    "not a JSON object": b"[1]",
    "no 'payload'": b'{"event": "placed"}',
    "Did you mean 'event_id'?": b'{"event": "placed", "payload": {"id": 1}, "eventId": 1}',
    "finds no id": b'{"event": "placed", "payload": {}}',
    "NaN": b'{"event": "placed", "payload": {"id": 1, "x": NaN}}',
    "stored as inf": b'{"event": "placed", "payload": {"id": 1, "x": 1e999}}',
    "stored as 0.1": b'{"event": "placed", "payload": {"id": 1, "x": 0.1000000000000000000001}}',
    "'id' twice": b'{"event": "placed", "payload": {"id": 1, "id": 2}}',
    "payload.x holds NUL": b'{"event": "placed", "payload": {"id": 1, "x": "\\u0000"}}',
    "not UTF-8": b'{"event": "placed", "payload": {"id": "\xe9"}}',
    "100 levels": b"[" * 100_000,
    "4,200 digits": b'{"event": "placed", "payload": {"id": 1, "x": ' + b"9" * 5000 + b"}}",
    "255 characters": b'{"event": "placed", "payload": {"id": "' + b"x" * 256 + b'"}}',
}


@pytest.mark.parametrize("said", BAD_LINES)
def test_a_bad_line_is_reported_by_number_and_nothing_is_stored(shared_ledger, monkeypatch, said):
    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 1)
    err = sagaops("publish --file -", stdin=CLEAN.encode() + b"\n" + BAD_LINES[said] + b"\n", code=1).err
    assert err.startswith("Error: Line 4")
    assert said in err
    assert "Nothing was stored" in err


def test_checking_a_longer_file_takes_no_more_memory(shared_ledger, monkeypatch):
    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 100)

    def peak(count):
        Path("events.jsonl").write_text(lines_of(*[("placed", {"id": 1, "text": "x" * 2000})] * count))
        tracemalloc.start()
        assert sagaops("publish --file events.jsonl --dry-run --json").json["events"] == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(3000) < 2 * peak(300)


@pytest.mark.parametrize("trouble", ["database", "Ctrl-C"])
def test_a_file_that_is_cut_short_says_what_was_stored_and_can_be_run_again(ledger, monkeypatch, trouble):
    real, calls = App.publish_many, []

    def publish_many(app, events):
        calls.append(events)
        if trouble == "database" and len(calls) == 3:
            raise LedgerUnavailableError("The database went away.")
        if trouble == "Ctrl-C" and len(calls) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return real(app, events)

    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 2)
    monkeypatch.setattr(App, "publish_many", publish_many)
    assert "Lines 1 to 4 are stored (4 events)" in sagaops("publish --file -", stdin=orders(7), code=5).err
    assert sagaops("events --count").out == "4\n"
    assert sagaops("audit --json").json[0]["target"] == "4 events from stdin"
    assert "3 accepted, 4 duplicate" in sagaops("publish --file -", stdin=orders(7)).out


def test_data_keeps_every_digit_and_can_come_from_a_file(ledger):
    Path("order.json").write_text('\ufeff{\r\n"id": 1, "big": 9223372036854775809, "price": 19.90\r\n}')
    sagaops("publish placed --data @order.json")
    assert '"big": 9223372036854775809, "price": 19.9' in sagaops("events --format jsonl").out
    assert "--data is not JSON" in sagaops("publish placed --data {id:1}", code=1).err


def test_wait_reports_what_came_of_the_event(ledger, live_worker):
    with live_worker():
        assert "Outcome: 1 processed." in sagaops("""publish placed --wait --data '{"id": 1}'""").err
        assert "1 failed" in sagaops("""publish placed --wait --data '{"id": 2, "parts": 0}'""", code=5).err
    assert "stays queued" in sagaops("""publish paid --wait --timeout 0.05 --data '{"id": 1}'""", code=5).err


documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(documents)
def test_what_the_command_line_prints_it_reads_back_exactly(document):
    assert repr(parse_json(to_json(document))) == repr(document)
