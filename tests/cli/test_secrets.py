import json
from pathlib import Path

import pytest

from sagaops.presenting.passwords import without_passwords
from tests.cli import careless
from tests.cli.driving import drain, lines_of, sagaops, send


def test_secrets_are_masked_in_every_format_and_cannot_be_written_back(ledger):
    send("a", "placed", card={"Card-Number": "41114111"}, apiKey="hunter2")
    send("a", "paid", down="reserve", token="hunter2")
    for line in ("show a --payloads", "events --row 1"):
        for format in ("table", "json", "jsonl", "csv"):
            out = sagaops(f"{line} --format {format}").out
            assert "masked" in out
            assert "hunter2" not in out
            assert "41114111" not in out
    assert "hunter2" in sagaops("show a --reveal").out
    masked = sagaops("events --status failed --json").json[0]["payload"]
    assert "--reveal" in sagaops("resume a --payload", json.dumps(masked), code=1).err


def test_an_export_that_holds_the_mask_cannot_be_published(ledger):
    send("a", "placed", card_number="41114111")
    exported = sagaops("events --row 1 --json").json["payload"] | {"id": "b"}
    assert "card_number holds the mask" in sagaops("publish placed --data", json.dumps(exported), code=1).err
    assert "card_number holds the mask" in sagaops("publish --file -", stdin=lines_of(("placed", exported)), code=1).err
    assert sagaops("list --count").out == "1\n"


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


def test_a_password_is_never_printed(tmp_path, monkeypatch):
    nowhere = f"postgresql://shop:hunter2@/shop?host={tmp_path}"
    monkeypatch.setenv("SAGAOPS_DEBUG", "1")
    lines = [f"list --db {nowhere}", f"health --db {nowhere}", nowhere, f"list {nowhere}", f"worker --app {nowhere}"]
    for line in (*lines, f"list --db {nowhere}&password=hunter2", "list --db 'dbname=shop password=hunter2'"):
        ran = sagaops(line, code=None)
        assert ran.code
        assert "hunter2" not in ran.out + ran.err, line


def test_secret_keys_add_to_the_usual_ones(ledger):
    Path("sagaops.toml").write_text('secret_keys = ["iban"]')
    send("a", "placed", IBAN="NL91", password="hunter2")
    context = sagaops("show a --json").json["context"]
    assert context["IBAN"] == context["password"] == "***masked***"


def test_they_count_for_the_copies_in_a_published_file(ledger):
    Path("sagaops.toml").write_text('secret_keys = ["iban"]')
    sagaops("publish --file -", stdin=lines_of(("unheard", {"iban": "NL91", "account": "NL91"})))
    assert "NL91" in sagaops("events --json --reveal").out and "NL91" not in sagaops("events --json").out


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_a_password_in_an_error_a_refusal_or_a_reason_is_masked_everywhere(ledger, monkeypatch, format):
    monkeypatch.setenv("SAGAOPS_APP", careless.APP)
    sagaops("publish --file -", stdin=lines_of(*(("opened", {"id": key}) for key in ("raises", "fails", "fine"))))
    drain()
    sagaops("cancel fine --yes --reason", careless.COMPLAINT)
    drain()
    lines = ["dispatch Refuse", """dispatch Emit --data '{"event": "Asked"}'""", "list", "events", "audit", "failures"]
    for line in (*lines, *(f"{name} {key}" for name in ("show", "why") for key in ("raises", "fails", "fine"))):
        ran = sagaops(f"{line} --format {format}", code=None)
        assert "shop:***@db" in ran.out + ran.err, line
        assert "hunter2" not in ran.out + ran.err, line


QUOTED = ("fromargs", "inurl1", "bearer1", "4111111111111111")
LEAKY = """
import logging
from sagaops import App, Domain, Refused, RetryPolicy

pay = Domain("Pay")

@pay.command("Charge", effect="idempotent", retry_policy=RetryPolicy(max_attempts=1))
def charge(command, iban: str, says: str, refuse: bool = False):
    logging.getLogger("http").warning("POST %s", says)
    raise (Refused if refuse else ConnectionError)(f"declined {iban} at {says}")

@pay.command("Ask", emits=["Asked"], effect="local")
def ask(command, **arguments):
    command.emit("Asked", arguments)

pay.policy("Charging", on="Asked", trigger="Charge")
app = App("own.db", domains=[pay])
"""


@pytest.fixture
def arguments():
    """For an application whose errors quote them."""
    Path("leaky.py").write_text(LEAKY)
    Path("sagaops.toml").write_text('app = "leaky:app"\nsecret_keys = ["iban"]')
    sagaops("migrate")
    return {"iban": QUOTED[0], "says": "/?api_key={} with Bearer {} and {}".format(*QUOTED[1:])}


def quoted_in(ran):
    return tuple(secret for secret in QUOTED if secret in ran.out + ran.err)


@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize(("option", "shown"), [("", ()), ("--reveal", QUOTED)])
def test_the_workers_log_and_all_that_follows_are_masked_unless_revealed(arguments, format, option, shown):
    sagaops("publish Asked --data", json.dumps(arguments))
    ran = sagaops(f"worker --drain --log-format {format} {option}")
    assert "POST" in ran.err and quoted_in(ran) == shown
    for line in ("failures --json", "events --format csv", "events --row 1", "events --format jsonl"):
        assert quoted_in(sagaops(f"{line} {option}", code=None)) == shown, line


@pytest.mark.parametrize(("option", "shown"), [("", ()), ("--reveal", QUOTED)])
def test_what_a_dispatched_command_says_is_masked_unless_revealed(arguments, option, shown):
    for command in ("Charge", "Ask"):
        for refuse in (False, True):
            ran = sagaops(
                f"dispatch {command} --json {option} --data", json.dumps(arguments | {"refuse": refuse}), code=None
            )
            assert "declined" in ran.out + ran.err and quoted_in(ran) == shown, (command, refuse)
