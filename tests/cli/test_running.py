import json
import re
import signal
import urllib.request
from functools import partial
from pathlib import Path

from tests.cli.driving import APP, Terminal, drain, ids, in_shell, lines_of, sagaops, send, shown
from tests.support import wait_until


def test_migrate_is_safe_to_repeat_and_needs_no_app(database_url):
    assert sagaops("migrate --json --db", database_url).json["changed"] is True
    assert sagaops("migrate --db", database_url).out.startswith("Already up to date")
    assert "no saga yet" in sagaops("status --db", database_url).out


def test_init_overwrites_nothing_without_force():
    Path("sagas.py").write_text("mine")
    sagaops("init", code=4)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("sagas.py", "mine")]
    sagaops("init --force")
    checked = sagaops("check --strict")
    assert "no findings" in checked.out and "It read no ledger" in checked.err


def test_a_worker_can_keep_to_one_saga_and_log_json(ledger, monkeypatch):
    sagaops("publish --file -", stdin=lines_of(("placed", {"id": "a"}), ("returned", {"id": "b"})))
    monkeypatch.setenv("DOWN", "charge")
    ran = sagaops("worker --drain --saga OrderSaga --no-maintenance --log-format json --log-level ERROR")
    (entry,) = map(json.loads, ran.err.splitlines())
    assert (entry["saga"], entry["correlation_id"], entry["event"]) == ("OrderSaga", "a", "placed")
    assert (shown("a")["suspended"], shown("b")["history"][0]["status"]) == (True, "pending")


def test_a_worker_logs_though_the_app_has_configured_logging():
    Path("configured.py").write_text(
        "import logging.config\nfrom sagaops import App\n"
        "logging.config.dictConfig({'version': 1})\napp = App('configured.db')"
    )
    with Terminal("worker --app configured:app") as worker:
        worker.wait_for("started")
        worker.process.send_signal(signal.SIGTERM)
        assert worker.finish() == 0


def test_a_worker_process_serves_metrics_and_stops_on_sigterm(ledger):
    with Terminal("worker --metrics-port 0") as worker:
        worker.wait_for("started")
        sagaops("""publish placed --wait --data '{"id": "a"}'""")
        port = re.search(r"port (\d+)", worker.text)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}") as page:
            assert b'saga="OrderSaga"' in page.read()
        assert "1 live" in sagaops("status").out
        worker.process.send_signal(signal.SIGTERM)
        assert worker.finish() == 0
    assert shown("a")["state"] == "awaiting_payment"


def test_prune_keeps_what_is_recent_and_sweep_finds_no_dead_worker(ledger):
    send("a", "returned", "received")
    assert sagaops("prune --json").json["pruned"] == 0
    assert sagaops("prune --older-than 0s --yes --json").json["pruned"] == 1
    assert ids("list") == []
    assert sagaops("sweep --json").json == {"dead_workers": 0}


def test_a_dry_run_of_prune_counts_what_prune_then_deletes(each_ledger):
    send(["a", "b", "late"], "placed")
    sagaops("cancel a b late --yes")
    drain()
    send("late", "paid")
    send("open", "placed")
    assert sagaops("prune --dry-run --json").json["pruned"] == 0
    assert "Would prune 2 instances" in sagaops("prune --older-than 0s --dry-run --read-only").out
    assert ids("list") == ["a", "b", "late", "open"]
    assert sagaops("prune --older-than 0s --yes --json").json["pruned"] == 2
    assert sagaops("prune --older-than 0s --dry-run --json").json["pruned"] == 0


def test_health_exits_6_past_a_threshold_and_metrics_count_the_same(ledger):
    assert sagaops("health --json").json == {"healthy": True, "problems": [], "tolerated": [], "services": []}
    send("a", "placed", down="charge")
    for command in sagaops("health", code=6).commands:
        sagaops(command)
    sagaops("health --max-suspended 1")
    assert re.search(r'suspended.*"OrderSaga".* 1\.0$|"OrderSaga".*suspended.* 1\.0$', sagaops("metrics").out, re.M)
    sagaops("resume a")
    wait_until(lambda: sagaops("health --max-unattended 0", code=None).code == 6)


def test_health_fails_while_the_database_is_out_of_reach(tmp_path):
    (problem,) = sagaops("health --json --db", f"postgresql:///shop?host={tmp_path}", code=6).json["problems"]
    assert problem["kind"] == "unreachable"


def test_check_exits_6_for_what_a_deploy_would_strand_unless_it_is_allowed(ledger):
    send("a", "placed")
    line = "check --app tests.cli.shop:returns_only"
    (finding,) = sagaops(f"{line} --json", code=6).json
    assert (finding["severity"], finding["count"]) == ("error", 1)
    sagaops(f"{line} --no-live")
    Path("sagaops.toml").write_text(f'[allow]\n"{finding["key"]}" = "They are moving to another service."')
    sagaops(line)


def test_graph_draws_counts_a_path_and_the_whole_system(ledger):
    send(["a", "b"], "placed")
    assert "MailOnSent" in sagaops("graph").out
    assert sagaops("--format dot graph OrderSaga").out.startswith("digraph")
    assert re.search(r"awaiting_payment\W+2", sagaops("graph OrderSaga --counts --format text").out)
    sagaops("graph --instance a --output path.dot")
    assert "OrderSaga a" in Path("path.dot").read_text()
    sagaops("graph OrderSaga --json", code=2)


def test_a_printed_command_reaches_the_database_that_was_given(ledger, monkeypatch):
    send("a", "placed", down="charge")
    monkeypatch.delenv("SAGAOPS_DB")
    monkeypatch.delenv("SAGAOPS_APP")
    sagaops(sagaops("why a --db", ledger).commands[0])
    assert ids(f"list --suspended --db {ledger}") == []


def test_the_demo_leaves_a_folder_where_the_first_commands_work(monkeypatch):
    from sagaops import demo

    monkeypatch.setattr(demo, "build", partial(demo.build, orders=100))
    assert "sagaops list --suspended" in sagaops("demo").out
    assert "ORDER-42" in ids("list --suspended")
    sagaops("resume ORDER-42")
    sagaops("worker --drain")
    assert "ORDER-42" not in ids("list --suspended")


def test_the_console_opens_on_a_terminal_and_quits(ledger):
    with Terminal("tui") as terminal:
        terminal.wait_for("OrderSaga")
        terminal.type("q")
        assert terminal.finish() == 0


def test_a_worker_that_makes_its_ledger_does_not_log_the_migration_library():
    ran = in_shell(f"sagaops worker --drain --app {APP} --db new.db")
    assert ran.code == 0 and "INFO" in ran.err and "alembic" not in ran.err
