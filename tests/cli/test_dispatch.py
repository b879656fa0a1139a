from sagaops import App, LedgerUnavailableError
from tests.cli import careless
from tests.cli.driving import drain, in_shell, sagaops


def test_dispatch_prints_its_cascade_and_tells_a_refusal_from_a_defect(ledger, monkeypatch):
    def dispatch(ref, *words, code=0):
        return sagaops("dispatch Bank::Wire.Send --data", f'{{"ref": "{ref}"}}', *words, code=code)

    dispatch("a", "--dry-run")
    assert sagaops("events --count").out == "0\n"
    assert "├ Bank::Mail.Send  processed  MailOnSent" in dispatch("a").out
    assert dispatch("closed", "--json", code=4).json["reason"] == "the account is closed"
    monkeypatch.setenv("DOWN", "mail")
    (reaction,) = dispatch("b", "--json", code=5).json["reactions"]
    assert (reaction["policy"], reaction["delivered"], reaction["status"]) == ("MailOnSent", False, "failed")
    assert "Traceback" in sagaops("""dispatch Mail.Send --data '{"ref": "c"}'""", code=1).err
    sagaops("replay", reaction["id"])
    drain()
    assert [row["status"] for row in sagaops("events --reactions --json").json] == ["processed", "processed"]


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


def test_ctrl_c_says_whether_the_command_is_in_doubt_or_had_committed(ledger):
    during_it = in_shell(f"sagaops dispatch Interrupt --app {careless.APP}")
    assert (during_it.code, "in doubt as row 1. Do not dispatch it again" in during_it.err) == (1, True), during_it
    after_it = in_shell(f"""sagaops dispatch Emit --app {careless.APP} --data '{{"event": "Hurried"}}'""")
    assert (after_it.code, "Desk::Emit had committed" in after_it.err) == (5, True), after_it
    assert "Desk::Interrupt" in sagaops(after_it.commands[0]).out


def test_the_engines_warning_that_a_command_may_yet_run_is_shown(shared_ledger, monkeypatch):
    def dispatch(*_, **__):
        error = LedgerUnavailableError("The database went away.")
        error.add_note("It may yet run.")
        raise error

    monkeypatch.setattr(App, "dispatch", dispatch)
    assert "It may yet run." in sagaops("""dispatch Mail.Send --data '{"ref": "a"}'""", code=1).err
