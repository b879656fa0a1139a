import csv
import io
import json
import signal
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import pytest

from sagaops import App
from sagaops.presenting.times import brief
from tests.cli.driving import Terminal, drain, ids, in_shell, sagaops, send, shown
from tests.orders import order_saga

ODD = ["[/b]", "[bold", "\x1b[31mred", "two\nlines", "\u202egnp.exe", "=SUM(A1)", "-5", " padded ", "注文-1", "it's"]


def test_the_formats_agree_and_json_has_the_promised_fields(each_ledger):
    send(["a", "b"], "placed")
    send("a", "paid", down="reserve")
    listed = sagaops("list --json").json
    assert [json.loads(line) for line in sagaops("list --format jsonl").out.splitlines()] == listed
    table = list(csv.DictReader(io.StringIO(sagaops("--format csv list").out)))
    assert [(row["correlation_id"], row["suspended"]) for row in table] == [("b", "false"), ("a", "true")]
    promised = {"saga": "OrderSaga", "correlation_id": "a", "state": "awaiting_payment", "suspended": True}
    assert (promised | {"stalled": False}).items() <= listed[1].items()
    assert datetime.fromisoformat(listed[0]["created_at"]).utcoffset() is not None
    failed = next(row for row in shown("a")["history"] if row["name"] == "paid")
    assert (failed["status"], failed["payload"]) == ("failed", {"id": "a"})
    assert "reserve is down" in failed["error"]


def test_a_contexts_decimals_and_times_are_shown_as_text_or_masked(ledger):
    typed = {"price": Decimal("9.90"), "due": datetime(2030, 1, 2), "pin": Decimal(1234)}
    with closing(App(ledger, [order_saga(lambda name, saga, payload: saga.context.update(typed))])) as app:
        app.publish("placed", {"id": "a"})
        app.drain()
    context = sagaops("show a --saga Order --json").json["context"]
    assert context == {"price": "9.90", "due": "2030-01-02T00:00:00", "pin": "***masked***"}
    for format in ("table", "csv"):
        assert '"9.90"' in sagaops(f"show a --saga Order --format {format}").out


def test_an_empty_result_is_valid_in_every_format(shared_ledger):
    assert sagaops("list --suspended --json").json == []
    assert sagaops("list --format jsonl").out == ""
    assert sagaops("list --format csv").out.startswith("saga,correlation_id,state,")
    assert sagaops("list --count").out == "0\n"
    ran = sagaops("list --suspended")
    assert (ran.out, ran.err) == ("", "No instance matches is:suspended\n")


def test_stored_text_stays_text(ledger):
    send(ODD, "placed", down="charge", note="\x1b]0;title\x07")
    assert ids("list") == sorted(ODD)
    group = sagaops("failures --json").json[0]["id"]
    lines = ["list", "list --format csv", "events", "events --json", "failures", f"failures {group}", "audit"]
    outputs = [sagaops(line) for line in (*lines, "cancel --all --dry-run")]
    outputs += [sagaops(f"{name} --", key) for key in ODD[:5] for name in ("show --payloads", "why")]
    for ran in outputs:
        assert (ran.out + ran.err).replace("\n", "").isprintable()
    cells = {row["correlation_id"] for row in csv.DictReader(io.StringIO(outputs[1].out))}
    assert {"'=SUM(A1)", "'-5", "two\\nlines"} <= cells
    with Terminal("list") as terminal:
        terminal.finish()
        assert all(text in terminal.text for text in ("[/b]", "[bold", "\\x1b[31mred", '" padded "'))


def test_the_command_that_why_prints_works_in_a_shell_for_an_odd_id(ledger):
    odd = ["two\nli'nes\u202e", "-5 $HOME"]
    send(odd, "placed", down="charge")
    commands = [next(c for c in sagaops("why --", key).commands if " resume " in c) for key in odd]
    assert in_shell(" && ".join(commands)).code == 0
    assert ids("list --suspended") == []


def test_a_terminal_gets_fifty_rows_that_fit_and_a_pipe_gets_all_uncut(ledger):
    long_id = "x" * 255
    send([long_id], "placed")
    send([f"order-{number}" for number in range(300)], "placed", down="charge")
    piped = sagaops("list").out.splitlines()
    assert len(piped) == 302
    assert piped[-1].startswith(long_id + " ")
    assert len(sagaops("list --limit 3 --json").json) == 3
    with Terminal("list", columns=60) as coloured, Terminal("list --limit 70", NO_COLOR="1") as plain:
        assert coloured.finish() == plain.finish() == 0
        assert coloured.text.count("order-") == 50
        assert "Showing 50 of 301" in coloured.text
        assert max(map(len, coloured.text.splitlines())) <= 60
        assert plain.text.count("\norder-") == 70
        assert b"\x1b[" in coloured.raw
        assert b"\x1b" not in plain.raw
    ran = in_shell("sagaops events --format jsonl | head -1")
    assert (ran.code, ran.err, ran.out.count("\n")) == (0, "", 1)


def test_follow_streams_new_rows_until_ctrl_c(each_ledger):
    send("earlier", "placed")
    with Terminal("events --follow --name placed") as terminal:
        terminal.wait_for("earlier")
        send("later", "placed", "paid")
        terminal.wait_for("later")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
        assert " paid " not in terminal.text


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.4, "0s"), (60, "1m"), (192, "3m12s"), (850, "14m"), (7500, "2h5m"), (40 * 86400, "40d")]
)
def test_durations_are_brief(seconds, words):
    assert brief(seconds) == words


def test_a_list_of_the_stalled_says_if_events_wait_for_a_worker(ledger):
    sagaops("""publish placed --data '{"id": "a"}'""")
    assert sagaops("list --count").out == "1\n"
    listed = sagaops("list --stalled --count")
    assert listed.out == "0\n" and "events wait for a worker" in listed.err
    assert "placed" in sagaops(listed.commands[0]).out
    assert sagaops("list --stalled --count --saga ReturnSaga").err == ""
    drain()
    assert sagaops("list --stalled --count").err == ""


def test_failures_fit_80_columns(ledger):
    send("an-order-with-quite-a-long-id", "placed", down="charge")
    with Terminal("failures") as terminal:
        assert terminal.finish() == 0
        assert "ConnectionError" in terminal.text and max(map(len, terminal.text.splitlines())) <= 80


def test_an_empty_list_of_the_suspended_says_if_a_reaction_is_stuck(ledger):
    send("a", "Sent", ref="a", down="mail")
    listed = sagaops("list --suspended")
    assert listed.out == ""
    assert "MailOnSent" in sagaops(listed.commands[0]).out
