"""Ledgers that 0.1.0 wrote, and a 0.1.0 process that is still running when its ledger is upgraded."""

import json

import pytest

from sagaops import SchemaError
from tests.upgrades.application import Shop


def report_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def finished_by_0001(run_0001, tmp_path_factory):
    url = str(tmp_path_factory.mktemp("reference") / "ledger.db")
    report_of(run_0001(url, "prepare"))
    return report_of(run_0001(url, "finish"))


def test_instances_in_every_condition_finish_as_they_would_have_under_the_same_keys(
    run_0001, finished_by_0001, database_url
):
    before = report_of(run_0001(database_url, "prepare"))
    conditions = {"unstarted", "waiting", "running", "retrying", "suspended", "in_doubt", "finished"}
    assert {condition for condition, _, _ in before["instances"].values()} == conditions
    shop = Shop(database_url)
    with pytest.raises(SchemaError, match="sagaops migrate"):
        shop.publish("early", "placed")
    shop.app.migrate()
    assert shop.report() == before | {"calls": []}
    with shop.app.database.engine.connect() as connection:
        stored = connection.exec_driver_sql("SELECT state, active_at FROM sagaops_instances ORDER BY id").all()
        indexed = connection.exec_driver_sql(
            "SELECT indexed_state, indexed_active_at FROM sagaops_instances ORDER BY id"
        )
        assert indexed.all() == [(state or "", active_at) for state, active_at in stored]
    shop.finish()
    after = shop.report()
    assert after == finished_by_0001
    assert {condition for condition, _, _ in after["instances"].values()} == {"finished"}
    tried_twice = [call[:2] for call in after["calls"] if call in before["calls"]]
    assert len(tried_twice) == 5, tried_twice
    shop.app.close()


def test_a_process_of_0001_stops_at_its_next_statement_and_its_step_runs_again(run_0001, database_url):
    old = run_0001(database_url, "outlive")
    assert old.stdout.readline() == "ready\n"
    shop = Shop(database_url)
    assert shop.app.migrate()
    before = shop.report()["instances"]
    output, _ = old.communicate("\n")
    stopped = [line.split()[0] for line in output.splitlines() if line.endswith(" stopped")]
    assert stopped == ["commit", "claim", "publish", "dispatch", "cancel"], output
    assert shop.report()["instances"] == before
    shop.now += 600
    shop.app.sweep()
    shop.app.drain()
    assert ([call[:2] for call in shop.calls], shop.app.operator.find("running").state) == (
        [["charge", "running"]],
        "paying",
    )
    shop.app.close()
