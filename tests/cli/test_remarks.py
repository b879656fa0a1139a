"""What a command says beside its result, and what it keeps to itself."""

import gc

import pytest

from sagaops.presenting.passwords import without_passwords
from tests.cli.driving import APP, Terminal, drain, in_shell, sagaops, send


def test_a_dispatch_that_ends_in_doubt_says_so_and_how_to_answer(each_ledger, monkeypatch):
    monkeypatch.setenv("DOWN", "send")
    line = """dispatch Bank::Wire.Send --data '{"ref": "r"}' --json"""
    first, second = sagaops(line, code=1), sagaops(f"{line} --idempotency-key k", code=1)
    again = sagaops(f"{line} --idempotency-key k", code=1)
    assert first.json["in_doubt"] and first.json["id"] != second.json["id"] == again.json["id"]
    assert "send is down for r" in first.err and f"in doubt as row {first.json['id']}. Do not dispatch" in first.err
    assert len(first.commands) == 3
    sagaops(f"{first.commands[1]} --yes")
    drain()
    assert [row["id"] for row in sagaops("events --status in_doubt --json").json] == [second.json["id"]]


def test_a_list_of_the_stalled_says_if_events_wait_for_a_worker(ledger):
    sagaops("""publish placed --data '{"id": "a"}'""")
    assert sagaops("list --count").out == "1\n"
    listed = sagaops("list --stalled --count")
    assert listed.out == "0\n" and "events wait for a worker" in listed.err
    assert "placed" in sagaops(listed.commands[0]).out
    assert sagaops("list --stalled --count --saga ReturnSaga").err == ""
    drain()
    assert sagaops("list --stalled --count").err == ""


def test_a_worker_that_makes_its_ledger_does_not_log_the_migration_library():
    ran = in_shell(f"sagaops worker --drain --app {APP} --db new.db")
    assert ran.code == 0 and "INFO" in ran.err and "alembic" not in ran.err


def test_a_password_in_a_payloads_url_is_shown_only_with_reveal(ledger):
    send("a", "placed", dsn="postgresql://u:hunter2@h/db", headers=[["Authorization", "Bearer hunter2"]])
    for line in ("events --json", "events --format csv", "show a --payloads"):
        assert "hunter2" not in sagaops(line).out and "hunter2" in sagaops(f"{line} --reveal").out


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("def wire(amount, password=None): raise Down", None),
        ("connect(user, password=settings.password, port=5)", None),
        ("""connect(password="hunter2", port=5)""", "connect(password=***, port=5)"),
        ("""connect(password=b'hunter2')""", "connect(password=***)"),
        ("""connect("host=h password=hunter2")""", """connect("host=h password=***")"""),
        ("""connect("password='hunter2' host=h")""", """connect("password=*** host=h")"""),
        ("connect()  # password=hunter2", "connect()  # password=***"),
    ],
)
def test_a_tracebacks_source_loses_its_passwords_and_keeps_its_code(source, shown):
    traceback = 'Traceback:\n  File "bank.py", line 3, in wire\n    {}\nDown: user=u, password={}\n'
    assert without_passwords(traceback.format(source, "hunter2")) == traceback.format(shown or source, "***")


def test_failures_fit_80_columns(ledger):
    send("an-order-with-quite-a-long-id", "placed", down="charge")
    with Terminal("failures") as terminal:
        assert terminal.finish() == 0
        assert "ConnectionError" in terminal.text and max(map(len, terminal.text.splitlines())) <= 80


def test_an_action_leaves_the_garbage_collector_as_it_was(ledger):
    send("a", "placed", down="charge")
    before = gc.get_threshold()
    sagaops("resume a")
    assert gc.get_threshold() == before
