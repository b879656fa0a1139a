import gc
import re
import signal

import pytest

from sagaops.cli.session import Session, Shared
from sagaops_engine.operating import CommandLine
from tests.cli import careless
from tests.cli.driving import Terminal, drain, ids, sagaops, send, shown
from tests.support import wait_until


def orders(count, prefix="o"):
    return [f"{prefix}{number:02}" for number in range(count)]


def test_resuming_one_just_acts_and_says_that_the_work_is_only_queued(each_ledger):
    send("a", "placed", down="charge")
    ran = sagaops("resume a --reason 'gateway is back'")
    assert ran.out.startswith("Queued")
    assert "No worker is running" in ran.err
    drain()
    assert shown("a")["state"] == "awaiting_payment"
    (entry,) = sagaops("audit --id a --json").json
    assert (entry["action"], entry["reason"]) == ("resume", "gateway is back")
    assert sagaops("resume a", code=4).err.startswith("Refused")


def test_wait_gives_the_real_outcome(ledger, live_worker):
    send("good", "placed", down="charge")
    send("bad", "placed", parts=0)
    with live_worker():
        assert sagaops("resume good --wait").out.startswith("Done")
        assert "ZeroDivisionError" in sagaops("resume bad --wait", code=5).out
        sagaops("""resume bad --wait --payload '{"id": "bad", "parts": 2}'""")
    assert shown("bad")["history"][0]["original_payload"] == {"id": "bad", "parts": 0}
    sagaops("cancel good --yes --wait --timeout 0.1", code=5)


def test_a_rollback_or_a_set_needs_consent_and_a_dry_run_changes_nothing(ledger):
    send("a", "placed", "paid")
    send("b", "placed", down="charge")
    before = sagaops("events --json").out
    for line in ("cancel a", "compensate a", "resume --suspended", "resume a b"):
        assert "--yes" in sagaops(line, code=2).err
    assert "release, then refund" in sagaops("cancel a --dry-run").out
    assert sagaops("resume --suspended --dry-run --json").json["total"] == 1
    assert sagaops("events --json").out == before
    sagaops("cancel a --yes --reason fraud")
    drain()
    assert (shown("a")["state"], shown("a")["context"]["undone"]) == ("cancelled", ["release", "refund"])


def test_on_a_terminal_only_the_previewed_instances_are_touched_and_enter_means_no(ledger):
    send(orders(10), "placed", down="charge")
    with Terminal("resume --suspended") as declined, Terminal("resume --suspended") as agreed:
        for terminal in (declined, agreed):
            terminal.wait_for("Resume 10 instances? [y/N]")
        send(orders(5, "late"), "placed", down="charge")
        declined.type("\n")
        assert declined.finish() == 4
        assert len(ids("list --suspended")) == 15
        agreed.type("y\n")
        assert agreed.finish() == 0
    assert ids("list --suspended") == orders(5, "late")


def test_an_unknown_or_ambiguous_id_stops_the_whole_command(ledger):
    send(["a", "b"], "placed", down="charge")
    send("b", "returned")
    err = sagaops("resume a b --yes", code=3).err
    assert "OrderSaga" in err
    assert "ReturnSaga" in err
    assert "'a'" in sagaops("resume A", code=3).err
    sagaops("resume a nobody --yes", code=3)
    assert ids("list --suspended") == ["a", "b"]
    sagaops("resume b --saga OrderSaga")


def test_exit_codes_for_empty_refused_and_partial_selections(ledger):
    assert "nothing to resume" in sagaops("resume --suspended").err
    sagaops("resume -", stdin="")
    sagaops("resume --failure 0badf00d", code=3)
    send(["fine", "also"], "placed")
    sagaops("resume fine also --yes", code=4)
    send(["stuck", "held"], "placed", down="charge")
    assert sagaops("resume fine stuck --yes --json", code=5).json["queued"] == 1
    assert sagaops("resume --saga OrderSaga --all --yes --json").json["total"] >= 1
    assert ids("list --suspended") == []


def test_ids_come_from_stdin_and_limit_caps_the_set(ledger):
    send(orders(6), "placed", down="charge")
    sagaops("resume --suspended --limit 2 --yes")
    listed = sagaops("list --suspended --ids").out
    assert listed.split() == ["o05", "o04", "o03", "o02"]
    sagaops("resume - --yes", stdin="\ufeff" + listed.replace("\n", "\r\n\r\n"))
    assert ids("list --suspended") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_run_is_recorded_and_the_same_command_finishes_it(ledger, number):
    send(orders(60), "placed", down="charge")
    with Terminal("resume --suspended --rate 2 --yes") as terminal:
        terminal.wait_for(" queued")
        terminal.process.send_signal(number)
        assert terminal.finish() == 5
        assert "same command" in " ".join(terminal.text.split())
    left = len(ids("list --suspended"))
    assert 0 < left < 60
    assert sagaops("audit --json").json[0]["taken"] == 60 - left
    assert sagaops("resume --suspended --yes --json").json["queued"] == left


def test_a_dropped_connection_leaves_a_recorded_part(ledger, monkeypatch):
    from sagaops import LedgerUnavailableError
    from sagaops_engine.store.database import Database

    send(orders(30), "placed", down="charge")
    real, writes = Database.write, []

    def write(database, **options):
        writes.append(options)
        if len(writes) > 1:
            raise LedgerUnavailableError("The database went away.")
        return real(database, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", write)
        ran = sagaops("resume --suspended --rate 20 --yes --json", code=5)
    assert "same command" in ran.err
    assert len(ids("list --suspended")) == 30 - ran.json["queued"] < 30


def test_pause_holds_work_and_status_and_why_say_so(ledger, live_worker):
    sagaops("pause OrderSaga --dry-run")
    sagaops("pause OrderSaga --wait")
    sagaops("pause OrderSaga", code=4)
    send("a", "placed")
    assert "OrderSaga is paused" in sagaops("status").out
    (unpause,) = [command for command in sagaops("why a").commands if "unpause" in command]
    with live_worker():
        sagaops(unpause, "--wait")
        assert shown("a")["state"] == "awaiting_payment"


def test_a_stalled_event_is_retried_or_skipped_and_a_late_one_acknowledged(ledger):
    send("a", "placed", "shipped")
    assert "cannot help" in sagaops("retry-stalled a").err
    drain()
    assert "shipped is set aside" in sagaops("skip a --yes").err
    assert ids("list --stalled") == []
    sagaops("cancel a --yes")
    send("a", "paid")
    assert "1 late event" in sagaops("status").out
    sagaops("ack --rows attention:late --yes")
    assert "Nothing needs attention" in sagaops("status").out


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        ("""--happened --emit 'Sent={"ref": "p"}'""", "sending"),
        ("--not-happened", "compensated"),
        ("--run-again", "sending"),
    ],
)
def test_each_answer_to_a_doubt_ends_it(ledger, answer, state):
    send("p", "Requested", ref="p", down="send")
    assert [row["status"] for row in sagaops("events --outbox --json").json] == ["in_doubt"]
    sagaops(f"resolve p {answer}")
    drain()
    assert (shown("p")["state"], shown("p")["finished"]) == (state, True)


def test_an_unrouted_event_is_replayed_to_the_code_that_now_handles_it(sqlite_url, monkeypatch):
    monkeypatch.setenv("SAGAOPS_DB", sqlite_url)
    sagaops("migrate --app tests.cli.shop:orders_only")
    sagaops("""publish returned --app tests.cli.shop:orders_only --data '{"id": "r"}'""")
    (row,) = sagaops("events --reason unrouted --json").json
    monkeypatch.setenv("SAGAOPS_APP", "tests.cli.shop:app")
    sagaops("migrate")
    sagaops("replay", row["id"])
    drain()
    assert shown("r")["state"] == "awaiting_parcel"


def test_the_command_that_status_prints_works_for_an_odd_name(ledger):
    sagaops("migrate --app", careless.APP)
    sagaops("pause", "Don't; refuse")
    (command,) = re.findall("sagaops unpause .*", sagaops("status").out)
    assert sagaops(command).out.startswith("Unpaused Don't; refuse")


def test_each_command_of_a_suggested_line_is_led_to_the_same_ledger():
    line = CommandLine((("cancel", "a && sagaops 'b"), ("cancel", "c")))
    led = Session(Shared(profile="live")).next_command(line)
    assert led == "sagaops --profile live cancel 'a && sagaops '\"'\"'b' && sagaops --profile live cancel c"


def test_an_action_leaves_the_garbage_collector_as_it_was(ledger):
    send("a", "placed", down="charge")
    before = gc.get_threshold()
    sagaops("resume a")
    assert gc.get_threshold() == before


def test_a_group_of_unwound_defects_is_offered_ack_and_not_resume(ledger, monkeypatch):
    monkeypatch.setenv("SAGAOPS_APP", careless.APP)
    send("a", "Sent")
    (group,) = wait_until(lambda: drain() or [each for each in sagaops("failures --json").json if each["unwound"]])
    ran = sagaops("failures", group["id"])
    assert "1 unwound" in ran.out
    _, ack = ran.commands
    sagaops(ack, "--yes")
    assert sagaops("failures --json").json == []
