"""What the commands print about runs, aliases, children and schedules."""

import csv
from contextlib import closing

import pytest

from sagaops import App
from tests.cli.driving import sagaops
from tests.operating.workflows import workflows
from tests.support import running


@pytest.fixture
def send(sqlite_url, monkeypatch):
    monkeypatch.setenv("SAGAOPS_DB", sqlite_url)
    app = App(sqlite_url, workflows({"reserve y"}))

    def send(event, id, event_id=1, **payload):
        app.publish(event, {"id": id, **payload}, event_id=event_id)
        app.drain()

    yield send
    app.close()


def test_show_marks_each_run_and_shortens_a_long_timeline_only_for_people(send):
    send("joined", "a")
    send("quit", "a")
    send("joined", "a", 2, turns=110)
    short, whole = sagaops("show a").out, sagaops("show a --all").out
    assert ("without 16 older rows" in short, short.count("ran as scheduled")) == (True, 99)
    assert (whole.count("ran as scheduled"), whole.count("── run"), "Scheduled  renewal at" in whole) == (111, 2, True)
    assert len(sagaops("show a --json").json["history"]) == 116


def test_an_alias_names_an_instance_for_looking_and_not_for_acting(send):
    send("checked_out", "a")
    shown = sagaops("show pi_a").out
    assert (shown.startswith("Checkout a"), "intent pi_a" in shown, "cs_a" in shown) == (True, True, False)
    assert "is an alias of Checkout 'a'" in sagaops("cancel pi_a --yes", code=None).err
    assert sagaops("list --active --ids").out == "a\n"


def test_an_event_that_waits_for_its_alias_is_counted_without_alarm_and_can_be_skipped(send):
    send("charged", "", data={"id": "pi_a"})
    status = sagaops("status").out
    assert ("1 event waiting for an alias" in status, "Nothing needs attention" in status) == (True, True)
    (row,) = sagaops("events --where is:unclaimed --json").json
    assert row["alias"] == {"name": "intent", "value": "pi_a"}
    assert f"row {row['id']}" in sagaops("skip --rows is:unclaimed --dry-run").out
    sagaops("skip --yes --row", row["id"])
    assert sagaops("status --json").json["unclaimed"] == 0


def test_waiting_for_an_event_whose_alias_nobody_holds_says_so(send, sqlite_url):
    send("charged", "", data={"id": "pi_other"})
    with closing(App(sqlite_url, workflows(set()))) as app, running(app.worker()):
        for outcome in ("accepted", "duplicate"):
            ran = sagaops("publish charged --wait --data", '{"data": {"id": "pi_a"}}', code=5)
            assert outcome in ran.out and "An event waits for its start, state or alias" in ran.err


def test_the_commands_that_why_suggests_lead_through_a_family(send):
    send("filled", "a", lines=["picked", "y"])
    assert "Waits for  Line 'y', which is suspended" in sagaops("show a").out
    to_child, to_list = [each for each in sagaops("why a").commands if " why " in each or " list " in each]
    assert "sagaops why a --saga Basket" in sagaops(to_child).commands
    children = csv.DictReader(sagaops(f"{to_list} --format csv").out.splitlines())
    assert sorted((each["correlation_id"], each["parent_id"]) for each in children) == [("picked", "a"), ("y", "a")]
