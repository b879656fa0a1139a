"""What a claim takes first, and how little it reads of what it cannot take."""

from collections import Counter

import pytest

from sagaops_engine.runtime.executor import JobExecutor
from sagaops_engine.runtime.inline import InlineRunner
from sagaops_engine.runtime.loop.crowds import park_crowds
from sagaops_engine.runtime.loop.pacing import WorkerPacing
from sagaops_engine.runtime.session import WorkerSession
from tests.effort import Meter
from tests.engine.shop import listener

CROWD, SLACK = 1500, 100


def new_session(app):
    return WorkerSession(app.database, app.catalog, app.settings)


def publish(app, event, ids):
    app.publish_many((event, {"id": each}) for each in ids)


def names(claim):
    return Counter(job.row.name for job in claim.jobs)


def test_a_cancel_and_a_started_instances_next_step_go_before_a_backlog_of_starts(shop):
    shop.send("placed", id="paying")
    shop.send("placed", id="unwanted")
    publish(shop.app, "placed", range(100))
    session = new_session(shop.app)
    session.claim(8)
    shop.publish("paid", id="paying")
    shop.find("unwanted").cancel()
    taken = [job.row.correlation_id for job in session.claim(8).jobs]
    assert (sorted(taken[:2]), taken[2:]) == (["paying", "unwanted"], [str(each) for each in range(8, 14)])


def test_starts_get_a_turn_in_four_beside_a_backlog_of_next_steps(shop):
    publish(shop.app, "placed", range(60))
    shop.app.drain()
    publish(shop.app, "paid", range(60))
    publish(shop.app, "placed", range(100, 160))
    session = new_session(shop.app)
    session.claim(4)
    assert sum((names(session.claim(4)) for _ in range(12)), Counter()) == {"paid": 36, "placed": 12}


def test_sagas_with_backlogs_take_turns(make_shop):
    app = make_shop(listener("told", [])).app
    publish(app, "placed", range(30))
    publish(app, "told", range(30))
    session = new_session(app)
    assert sum((names(session.claim(4)) for _ in range(5)), Counter()) == {"placed": 10, "told": 10}


@pytest.mark.parametrize("reason", ["paused", "passed over", "leased"])
def test_a_claim_does_not_read_the_rows_that_it_cannot_take(make_app, reason):
    app = make_app(listener("told", []), listener("other", [], "Other"))
    session, meter = new_session(app), Meter(app.database)
    if reason == "paused":
        app.operator.pause("Other")
        publish(app, "other", range(CROWD))
    elif reason == "passed over":
        publish(make_app(listener("newer", [])), "newer", range(CROWD))
        while session.claim(CROWD).found_any:
            pass
    else:
        publish(app, "told", ["busy"])
        running = session.claim(1).jobs
        with app.database.write() as connection:
            _copy_the_only_row(connection)
        park_crowds(session, running)
    other = new_session(app)

    def claim_one(id):
        publish(app, "told", [id])
        return meter.effort_of(lambda: (other.seconds_until_due(), claimed.extend(other.claim(9).jobs)))

    claimed = []
    claim_one("first")  # PostgreSQL reads the index entries of rows that have just changed once more.
    assert claim_one("second") < 3 * SLACK
    assert [job.row.correlation_id for job in claimed] == ["first", "second"]
    if reason == "leased":
        InlineRunner(JobExecutor(session)).run_all(running)
        assert app.operator.rows().having("status", "discarded").count() == CROWD


def _copy_the_only_row(connection):
    same = "recorded_at, due_at, attempts, depth, saga, correlation_id, kind, name, status, payload"
    connection.exec_driver_sql(
        f"INSERT INTO sagaops_ledger (key, {same}) WITH RECURSIVE numbers AS "
        f"(SELECT 1 AS n UNION ALL SELECT n + 1 FROM numbers WHERE n < {CROWD}) "
        f"SELECT key || n, {same} FROM numbers CROSS JOIN sagaops_ledger"
    )


@pytest.mark.parametrize(
    ("has_won", "rivals", "claims_at_once"), [(True, 31, True), (False, 0, True), (False, 31, False)]
)
def test_a_worker_that_lost_the_last_event_to_a_rival_only_looks_a_moment_later(has_won, rivals, claims_at_once):
    pacing = WorkerPacing(8)
    pacing.looked(None, now=100)
    pacing.competed(has_won, rivals)
    assert pacing.woken(100, is_likely=True) == claims_at_once
    assert (100 < pacing.next_look < 100.04) != claims_at_once
