import json
import os
import signal
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from sagaops import App, LedgerUnavailableError
from sagaops.cli.act import event_files, json_values
from sagaops.cli.inputs import parse_json
from sagaops.cli.output.records import to_json
from tests.cli.driving import drain, lines_of, sagaops, shown

CLEAN = '{"event": "placed", "payload": {"id": "é 1"}}\n{"event": "paid", "payload": {"id": "é 1"}, "event_id": 7}\n'
ARRAY = f"[{', '.join(CLEAN.splitlines())}]"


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
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.rstrip(),
        ARRAY,
        json.dumps(json.loads(ARRAY), indent=2),
        CLEAN.replace(", ", ",\n"),
    ],
    ids=["clean", "byte-order mark", "CRLF", "blank lines", "no final newline", "array", "indented array", "indented"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(ledger, monkeypatch, text):
    monkeypatch.setattr(json_values, "_BLOCK", 3)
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


@pytest.mark.parametrize("is_array", [False, True])
def test_checking_a_longer_file_takes_no_more_memory(shared_ledger, monkeypatch, is_array):
    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 100)

    def peak(count):
        text = lines_of(*[("placed", {"id": 1, "text": "x" * 2000})] * count)
        Path("events.jsonl").write_text(f"[{','.join(text.splitlines())}]" if is_array else text)
        tracemalloc.start()
        assert sagaops("publish --file events.jsonl --dry-run --json").json["events"] == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(3000) < 2 * peak(300)


@pytest.mark.parametrize("trouble", ["database", "Ctrl-C"])
def test_a_file_that_is_cut_short_says_what_was_stored_and_gives_a_command_for_the_rest(ledger, monkeypatch, trouble):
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
    Path("sent.jsonl").write_text(lines_of(*(("Sent", {"ref": str(number)}) for number in range(7))))
    ran = sagaops("publish --file sent.jsonl", code=5)
    assert "The first 4 of 7 events are stored" in ran.err
    assert sagaops("audit --json").json[0]["target"] == "4 events from sent.jsonl"
    sagaops(ran.commands[0])
    assert [row["payload"]["ref"] for row in sagaops("events --saga MailOnSent --json").json] == list("6543210")


@pytest.mark.parametrize("format", ["jsonl", "json"])
def test_an_export_publishes_each_of_its_events_once_and_in_their_order(ledger, monkeypatch, format):
    def events(*options):
        rows = sagaops("events --json --where kind:event,command", *options).json
        return [(row["saga"], row["name"], row["payload"], row["event_id"]) for row in rows]

    monkeypatch.setattr(event_files, "CHUNK_EVENTS", 2)
    sent = [("Sent", {"ref": "p"})] * 2  # Each goes to a process manager and to a policy.
    sagaops("publish --file -", stdin=CLEAN + lines_of(*sent, ("placed", {"id": "é 1", "n": 2}), ("unheard", {})))
    published = events()
    sagaops("cancel 'é 1' --yes")
    export = sagaops("events --format", format).out
    sagaops("migrate --db copy.db")
    assert sagaops("publish --db copy.db --json --file -", stdin=export).json["events"] == 6
    assert events("--db", "copy.db") == published


@pytest.mark.parametrize(
    ("text", "said"),
    [(ARRAY[:-1], "never closed"), (ARRAY.replace("}, {", "} {"), "a comma"), (ARRAY.replace("_id", "Id"), "item 2")],
)
def test_a_broken_array_stores_nothing(shared_ledger, text, said):
    assert said in sagaops("publish --file -", stdin=text, code=1).err


def test_wait_succeeds_only_if_the_event_has_had_its_effect(ledger, live_worker):
    def publish(name, code, **payload):
        return sagaops(f"publish {name} --wait --data", json.dumps(payload), code=code).err

    with live_worker():
        for _ in range(2):
            publish("placed", 0, id=1)
            assert "waits for its start" in publish("paid", 5, id="never started")
        publish("placed", 5, id=1, total=2)
        publish("unheard", 5)
        sagaops("cancel 1 --yes --wait")
        assert "set aside" in publish("paid", 5, id=1)
        sagaops("publish --file - --wait", stdin=lines_of(("placed", {"id": 1, "total": 3})), code=5)


def test_a_conflict_shows_what_differs_and_keeps_secrets(ledger):
    first = {"id": 1, "lines": [{"price": 5}] * 300, "gift": 1, "password": "hunter2"}
    second = first | {"lines": [*first["lines"][1:], {"price": 6}], "gift": True, "note": None, "password": "hunter3"}
    sagaops("publish --file -", stdin=lines_of(("placed", first), ("placed", second)))
    conflict, counts = (row["id"] for row in sagaops("events --json").json)
    out = sagaops("events --row", conflict).out
    assert [line.strip() for line in out.partition(f"from #{counts}, which counts\n")[2].splitlines()] == [
        "payload.lines[299].price: 5 → 6",
        "payload.gift: 1 → true",
        "payload.note: (absent) → null",
        "A masked value differs. --reveal shows it.",
    ]
    assert sagaops("events --json --row", conflict).json["conflict"]["differences"][0]["conflicting"] == "6"


def test_a_conflict_of_equal_payloads_shows_the_two_event_ids(each_ledger):
    for event_id in ("pay-1", "pay-2"):
        sagaops("""publish paid --data '{"id": 1}' --event-id""", event_id)
    (row,) = sagaops("events --reason conflict --json").json
    assert sagaops("events --row", row["id"]).out.endswith('which counts\n  event_id: "pay-1" → "pay-2"\n')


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


def test_waiting_for_a_file_again_still_waits_for_its_events(ledger, live_worker):
    command, lines = "publish --file - --wait", lines_of(("placed", {"id": 1}))
    for _ in range(2):
        sagaops(f"{command} --timeout 0.05", stdin=lines, code=5)
    with live_worker():
        sagaops(command, stdin=lines)
        assert shown("1")["state"] is not None


def test_waiting_for_a_file_judges_both_its_duplicates_and_its_new_events(ledger, live_worker):
    def publish(*payloads, code):
        sagaops("publish --file - --wait", stdin=lines_of(*(("placed", each) for each in payloads)), code=code)

    sound, failing = {"id": 1}, {"id": 2, "parts": 0}
    with live_worker():
        publish(sound, code=0)
        publish(sound, failing, code=5)
        publish(failing, {"id": 3}, code=5)
        publish(sound, {"id": 4}, code=0)


def test_events_that_were_skipped_are_not_reported_as_unrouted(ledger):
    lines = lines_of(("unheard", {}), ("placed", {"id": 1}), ("misspelt", {}))
    ran = sagaops("publish --file - --skip 1", stdin=lines)
    assert "1 accepted, 1 unrouted" in ran.out and "Nothing handles misspelt." in ran.err


def test_code_that_does_not_import_stops_publishing_only_if_it_was_asked_for(ledger, monkeypatch):
    Path("broken.py").write_text("import nothing_of_the_kind")
    monkeypatch.setenv("SAGAOPS_APP", "broken:app")
    command = """publish placed --data '{"id": 1}'"""
    sagaops(f"{command} --app broken:app", code=1)
    ran = sagaops(command)
    assert "accepted" in ran.out and "broken:app cannot be loaded" in ran.err


@pytest.mark.parametrize(
    ("event", "said"),
    [
        (("placed", {"id": 2, "parts": 0}), "raised an error"),
        (("paid", {"id": "never started"}), "waits for its start"),
    ],
)
def test_a_duplicate_in_a_file_is_judged_by_the_event_that_it_repeats(ledger, live_worker, event, said):
    def publish(*events, code):
        return sagaops("publish --file - --wait", stdin=lines_of(*events), code=code).err

    with live_worker():
        for _ in range(2):
            assert said in publish(("placed", {"id": 1}), event, code=5)
        publish(("placed", {"id": 1}), code=0)


def test_a_duplicate_that_a_new_event_of_the_file_lets_run_has_had_its_effect(ledger, live_worker):
    early = ("paid", {"id": 1})
    with live_worker():
        sagaops("publish --file - --wait", stdin=lines_of(early), code=5)
        sagaops("publish --file - --wait", stdin=lines_of(early, ("placed", {"id": 1})))


def test_a_duplicate_in_a_file_is_judged_by_the_reaction_that_it_repeats(ledger, live_worker, monkeypatch):
    line = json.dumps({"event": "Sent", "payload": {"ref": "r"}, "event_id": "s1"})
    monkeypatch.setenv("DOWN", "mail")
    with live_worker():
        for _ in range(2):
            assert "raised an error" in sagaops("publish --file - --wait", stdin=line, code=5).err


def test_a_duplicate_of_a_late_event_has_had_no_effect_even_after_ack(ledger, live_worker):
    with live_worker():
        sagaops("publish placed --wait --data", '{"id": 1}')
        sagaops("cancel 1 --yes --wait")
        sagaops("publish paid --wait --data", '{"id": 1}', code=5)
        sagaops("ack 1 --yes")
        assert "was late" in sagaops("publish paid --wait --data", '{"id": 1}', code=5).err
        assert "was late" in sagaops("publish --file - --wait", stdin=lines_of(("paid", {"id": 1})), code=5).err


def test_the_reason_for_a_file_keeps_the_secrets_of_its_events(ledger):
    sagaops("publish --file - --reason 'with hunter22'", stdin=lines_of(("placed", {"id": 1, "token": "hunter22"})))
    assert sagaops("audit --json").json[0]["reason"] == "with ***masked***"
