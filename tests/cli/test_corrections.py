"""`publish`, `extend`, `edit`, `restart` and `withdraw`, each with only the database."""

from datetime import datetime, timedelta

import pytest

from sagaops import LedgerUnavailableError
from sagaops_engine.operating.actions import bulk
from tests.cli.driving import APP, drain, ids, lines_of, sagaops as with_app, send, shown


@pytest.fixture
def sagaops(each_ledger, monkeypatch):
    def without_app(*arguments, **options):
        monkeypatch.delenv("SAGAOPS_APP")
        try:
            return with_app(*arguments, **options)
        finally:
            monkeypatch.setenv("SAGAOPS_APP", APP)

    return without_app


def audit():
    return [(each["action"], each["target"], each["reason"]) for each in with_app("audit --json").json]


def deadline(key):
    return datetime.fromisoformat(shown(key)["deadline"])


def test_a_missing_event_is_published_by_the_command_that_why_prints(sagaops):
    send("A1", "placed")
    (command,) = (each for each in sagaops("why A1").commands if " publish " in each)
    assert "would go to OrderSaga" in sagaops(command, "--dry-run").out
    sagaops(command, "--reason", "the gateway confirms")
    assert "(as a duplicate)" in sagaops(command, "--dry-run").out
    assert "add 'id' to the payload" in sagaops("publish paid", code=1).err
    drain()
    assert shown("A1")["state"] == "awaiting_packing" and "ran publish on paid" in sagaops("show A1").out
    assert audit()[0] == ("publish", "paid to OrderSaga A1", "the gateway confirms")


def test_a_file_is_checked_against_the_stored_definitions(sagaops):
    good = ("placed", {"id": "A1"})
    assert "Line 2" in sagaops("publish --file -", stdin=lines_of(good, ("placed", {})), code=1).err
    assert ids("list") == []
    assert "1 accepted" in sagaops("publish --file -", stdin=lines_of(good)).out


@pytest.mark.parametrize(("extra", "option"), [("", "--payload "), (', "token": "s3cret-value"', "--payload-of ")])
def test_why_offers_the_real_event_in_place_of_one_that_failed(sagaops, extra, option):
    sagaops("""publish placed --data '{"id": "A1", "parts": 0}'""")
    drain()
    sagaops("publish placed --data", f'{{"id": "A1", "parts": 4{extra}}}')
    offer = next(each for each in sagaops("why A1").commands if " resume " in each)
    assert option in offer and "s3cret" not in offer
    sagaops(offer)
    drain()
    assert shown("A1")["context"]["share"] == 25


def test_deadlines_are_extended_one_by_one_or_by_a_filter(sagaops):
    send(["A1", "A2", "A3"], "placed")
    before = deadline("A1")
    assert "The new one is" in sagaops("extend A1 --by 2d --dry-run").out
    sagaops("extend A1 --by 2d --reason 'asked for time'")
    assert deadline("A1") == before + timedelta(days=2)
    sagaops("extend --where 'deadline:<6h' --until 2131-05-04T09:00+02:00", code=2)
    assert "2 done" in sagaops("extend --where 'deadline:<6h' --until 2131-05-04T09:00+02:00 --yes").out
    assert shown("A3")["deadline"].startswith("2131-05-04T07:00:00")
    assert audit()[1] == ("extend", "OrderSaga A1 (by 2d)", "asked for time")
    for wrong in ("", "--by 2", "--until soon", "--by 1d --until 2131-05-04"):
        sagaops(f"extend A1 {wrong}", code=2)
    before = deadline("A1")
    sagaops("pause OrderSaga")
    assert "shifts 3 deadlines" in sagaops("unpause OrderSaga --shift-deadlines").out
    assert deadline("A1") > before


def test_an_extension_that_was_cut_short_is_finished_by_the_same_command(sagaops, monkeypatch):
    keys, perform = ["A1", "A2", "A3"], bulk.perform
    send(keys, "placed")
    before = [deadline(key) for key in keys]

    def lose_the_database_after_one(session, operation, *others, **options):
        if operation.id:
            raise LedgerUnavailableError("The database has gone.")
        return perform(session, operation, *others, **options)

    command = "extend --state awaiting_payment --by 2d --yes"
    with monkeypatch.context() as patch:
        patch.setattr(bulk, "BATCH", 1)
        patch.setattr(bulk, "perform", lose_the_database_after_one)
        assert "same command within a day to finish the rest" in " ".join(sagaops(command, code=5).err.split())
    rerun = sagaops(command)
    assert "2 done" in rerun.out and "an unfinished run" in rerun.err
    assert [deadline(key) for key in keys] == [each + timedelta(days=2) for each in before]


def test_a_value_is_edited_after_its_difference_is_shown(sagaops):
    send(["A1", "A2"], "placed", address={"postcode": 1234}, coupon="X")
    edit = """edit A1 --set 'address.postcode="01234"' --unset coupon"""
    assert 'address.postcode: 1234 → "01234"' in sagaops(edit, "--dry-run").out
    sagaops(edit, code=2)
    assert "double quotes" in sagaops("edit A1 --set address.postcode=01234 --yes", code=1).err
    assert "mask" in sagaops("""edit A1 --set 'coupon="***masked***"' --yes""", code=1).err
    sagaops(edit, "--yes", "--reason", "a lost zero")
    assert shown("A1")["context"] == {"id": "A1", "address": {"postcode": "01234"}, "share": 100}
    assert audit()[0] == ("edit", "OrderSaga A1 (address.postcode and coupon)", "a lost zero")
    assert "2 done" in sagaops("edit --state awaiting_payment --set share=50 --yes").out


def test_rolled_back_orders_are_restarted_behind_a_canary(sagaops, live_worker):
    send(["A1", "A2", "A3"], "placed", "paid")
    sagaops("compensate --state awaiting_packing --yes")
    drain()
    restart = "restart --state compensated --replay paid --canary 1"
    assert "and then gets paid again" in sagaops(restart, "--dry-run").out
    sagaops(restart, code=2)
    with live_worker():
        assert "3 done" in sagaops(restart, "--yes", "--wait").out
    assert ids("list --state awaiting_packing") == ["A1", "A2", "A3"]
    assert audit()[0][:2] == ("restart", "state:compensated (replaying paid)")


def test_a_cancel_is_withdrawn_until_a_worker_has_begun_it(sagaops):
    send(["A1", "A2"], "placed")
    operation = sagaops("cancel A1 A2 --yes --json").json["operation_id"]
    assert f"2 of the 2 in operation {operation}" in sagaops(f"withdraw {operation} --dry-run").out
    sagaops(f"withdraw {operation}", code=2)
    sagaops(f"withdraw {operation} --yes --reason 'wrong ids'")
    late = sagaops("cancel A1 --yes --json").json["operation_id"]
    drain()
    assert "rolled back already" in sagaops(f"withdraw {late} --yes", code=4).err
    assert ids("list --active") == ["A2"] and "withdrawn" in sagaops(f"audit {operation}").out
    sagaops("withdraw 99 --yes", code=3)


def test_withdrawing_an_operation_that_queued_no_row_is_refused(sagaops):
    sagaops("pause OrderSaga")
    assert "Use unpause" in sagaops("withdraw", sagaops("audit --json").json[0]["id"], "--yes", code=4).err
