import subprocess
import sys
from pathlib import Path

import pytest

from sagaops.cli.application import COMMANDS
from tests.cli.driving import APP, in_shell, sagaops, send

LOOK = ["status", "list", "show a", "why a", "events", "failures", "graph", "audit", "health", "metrics", "tui"]
WRITE = [
    *(f"{name} a --yes" for name in ("resume", "retry-stalled", "compensate", "cancel", "skip", "ack")),
    *("replay 1", "resolve a --run-again", "pause OrderSaga", "unpause OrderSaga", "sweep", "prune"),
    """publish placed --data '{"id": 1}'""",
    """dispatch Mail.Send --data '{"ref": "a"}'""",
]


def is_short(ran):
    return ran.out == "" and 1 <= ran.err.count("\n") <= 2 and "Traceback" not in ran.err and "bug" not in ran.err


def test_no_command_that_looks_or_acts_creates_a_database(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGAOPS_APP", APP)
    for line in (*LOOK, *WRITE, "check"):
        ran = sagaops(f"--db typo.db {line}", code=1)
        assert is_short(ran), line
        assert "typo.db" in ran.err
    assert list(tmp_path.iterdir()) == []


def test_read_only_refuses_every_write_and_allows_a_dry_run(ledger):
    send("a", "placed", down="charge")
    before = sagaops("events --json").out, sagaops("audit --json").out
    for line in (*WRITE, "worker --drain", "migrate", "init", "demo"):
        assert "--read-only" in sagaops(f"--read-only {line}", code=4).err
    sagaops("--read-only resume a --dry-run")
    assert (sagaops("events --json").out, sagaops("audit --json").out) == before


def test_looking_works_under_a_role_that_can_only_read(postgres_url, monkeypatch):
    import psycopg
    from sqlalchemy import make_url

    monkeypatch.setenv("SAGAOPS_DB", postgres_url)
    monkeypatch.setenv("SAGAOPS_APP", APP)
    sagaops("migrate")
    send("a", "placed", down="charge")
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE ROLE cli_reader LOGIN PASSWORD 'x' IN ROLE pg_read_all_data")
    reader = make_url(postgres_url).set(username="cli_reader", password="x").render_as_string(False)
    for line in (*LOOK[:-1], "graph OrderSaga --counts", "cancel a --dry-run"):
        sagaops(line, "--db", reader, code=6 if line == "health" else 0)
    (suggested, *_) = sagaops("why a --db", f"{reader}?password=x").commands
    assert suggested.startswith(f"sagaops --db {reader.replace(':x@', '@')} resume a")
    assert "permission denied" in sagaops("resume a --db", reader, code=1).err


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("lst", 2, "Did you mean 'list'?"),
        ("list --suspnded", 2, "--suspended"),
        ("list --format jsn", 2, "Did you mean 'json'?"),
        ("list --json --format csv", 2, "disagree"),
        ("list --where ''", 2, "empty"),
        ("list --where stat:paid", 2, "Did you mean 'state'?"),
        ("list --limit 0", 2, "--limit"),
        ("list --db ''", 2, "--db is empty"),
        ("list --saga OrdreSaga", 3, "Did you mean 'OrderSaga'?"),
        ("list --saga ''", 3, "no saga"),
        ("list --state awaiting_paymnt", 3, "Did you mean 'awaiting_payment'?"),
        ("show nobody", 3, "nobody"),
        ("events --since soon", 2, "--since"),
        ("events --status faild", 2, "Did you mean 'failed'?"),
        ("events --row 99999999999999999999", 3, "no row"),
        ("graph Nothing", 3, "no saga"),
        ("graph OrderSaga --output chain.pdf", 2, "suffix .pdf"),
        ("prune --older-than 30", 2, "as in 30d"),
        ("prune --older-than 1.5", 2, "as in 1.5d"),
        ("publish placed --data ''", 1, "--data is empty"),
        ("list --ids --json", 2, "plain lines"),
        ("events --row 1 --status failed", 2, "no filter"),
        ("audit 1 --id a", 2, "not both"),
        ("pause OrderSaga --saga ReturnSaga", 2, "one saga"),
        ("worker --concurrency 99999999999999999999", 2, "--concurrency"),
        ("failures 0badf00d", 3, "0badf00d"),
        ("audit 99", 3, "99"),
        ("resume", 2, "Say which"),
        ("resume a --suspended", 2, "one way"),
        ("resume --suspended --rate nan", 2, "--rate"),
        ("resume --suspended --payload {}", 2, "one id"),
        ("resolve a", 2, "one answer"),
        ("publish", 2, "--file"),
        ("publish --file missing.jsonl", 1, "missing.jsonl"),
        ("worker --saga Nothing", 3, "no saga"),
        ("tui", 2, "needs a terminal"),
        ("worker --app absent:app", 1, "no module 'absent'"),
        ("worker --app tests.cli.shop", 1, "module:attribute"),
        ("worker --app shop/sagas.py", 1, "shop.sagas:app"),
        ("worker --app tests.cli.shop:ap", 1, "tests.cli.shop:app"),
        ("list --db mysql://localhost/x", 1, "postgresql://"),
    ],
)
def test_bad_input_gets_a_line_or_two_and_its_exit_code(shared_ledger, line, code, said):
    ran = sagaops(line, code=code)
    assert said in ran.err
    assert is_short(ran)


def test_with_nothing_named_it_says_how_to_start():
    assert "sagaops init" in sagaops("list", code=2).err
    assert "--app" in sagaops("worker --db x.db", code=2).err


def test_a_file_that_is_no_ledger_is_an_error():
    Path("notes.txt").write_text("These are notes, and not a database. " * 9)
    Path("empty.db").touch()
    assert is_short(sagaops("list --db notes.txt", code=1))
    assert "sagaops migrate" in sagaops("list --db empty.db", code=1).err


def test_only_the_users_own_code_shows_a_traceback_and_that_without_a_password():
    Path("broken.py").write_text("connect('postgresql://shop:hunter2@localhost/shop')")
    err = sagaops("worker --app broken:app", code=1).err
    assert 'broken.py", line 1' in err
    assert "NameError" in err
    assert "hunter2" not in err
    assert "importlib" not in err
    assert "sagaops/cli" not in err


def test_every_help_has_examples_and_the_manual_names_every_option():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / page).read_text() for page in ("cli.md", "monitoring.md", "diagrams.md"))
    overview = sagaops("--help").out
    for name in COMMANDS:
        ran = sagaops(f"{name} --help")
        assert any(command.startswith(f"sagaops {name}") for command in ran.commands), name
        assert f"\n  {name} " in overview
        options = [line.split()[0].rstrip(",") for line in ran.out.splitlines() if line.startswith("  --")]
        assert [option for option in options if option not in manual] == []


def test_help_loads_neither_sqlalchemy_nor_textual():
    script = (
        "import sys; from sagaops.cli import main; main(['--help']); main(['resume', '--help']);"
        "assert not {'sqlalchemy', 'textual'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_shell_completes_commands_and_saga_names(ledger, monkeypatch):
    monkeypatch.delenv("SAGAOPS_DB")
    monkeypatch.delenv("SAGAOPS_APP")

    def complete(words):
        variables = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
        ran = in_shell("sagaops", _SAGAOPS_COMPLETE="complete_bash", **variables)
        assert ran.err == ""
        return ran.out.split()

    assert complete("sagaops res") == ["resume", "resolve", "restart"]
    assert complete(f"sagaops --db {ledger} list --saga Or") == ["OrderSaga"]
    assert complete("sagaops graph --db typo.db Or") == []


def test_a_service_may_start_it_with_its_streams_closed(shared_ledger):
    assert in_shell("sagaops health <&- >&- 2>&-").code == 0
