"""Workers that are killed or told to stop, as real processes."""

import os
import signal

import pytest
from sqlalchemy import text

from tests.engine import processes
from tests.engine.shop import Driver, ledger
from tests.support import wait_until

KILLED = -signal.SIGKILL


@pytest.fixture
def stage(tmp_path):
    return processes.Stage(tmp_path)


@pytest.fixture
def app(make_app, stage, engine):
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE letters (id TEXT)"))
    return make_app(processes.job_saga(stage), domains=[processes.post_domain(stage)], lease=processes.LEASE)


@pytest.fixture
def jobs(app):
    return Driver(app, "Job")


@pytest.fixture
def letters(app):
    return Driver(app, "Letter")


@pytest.fixture
def crash_in(database_url, stage):
    def crash(name, program=processes.drain, *arguments):
        stage.cue(f"die in {name}")
        assert processes.run(program, database_url, stage, *arguments) == KILLED
        stage.clear(f"die in {name}")

    return crash


def test_a_dead_workers_step_runs_again_with_the_same_key(jobs, stage, crash_in):
    jobs.publish("opened", "advanced")
    crash_in("second")
    wait_until(jobs.app.sweep)
    jobs.app.drain()
    first_key, second_key = stage.keys("second")
    assert (jobs.state(), first_key, len(stage.keys("first-a"))) == ("advancing", second_key, 1)
    assert [attempt.error_type for attempt in jobs.row("advanced").tries] == ["WorkerLostError"]


def test_a_rollback_goes_on_from_where_the_crash_left_it(jobs, stage, crash_in):
    jobs.publish("opened", "advanced", "dropped")
    crash_in("undo_first")
    jobs.app.drain()
    assert (jobs.state(), len(stage.keys("undo_second")), len(stage.keys("undo_first"))) == ("compensated", 1, 2)


def test_cancel_marks_the_step_that_a_dead_worker_may_have_run(jobs, stage, crash_in):
    jobs.publish("opened", "advanced")
    crash_in("second")
    jobs.find().cancel()
    jobs.app.drain()
    assert (jobs.state(), jobs.row("advanced").attention, stage.keys("undo_second")) == ("cancelled", "uncommitted", [])


def test_a_step_that_kills_its_worker_fails_and_its_neighbours_finish(jobs, stage, database_url):
    stage.cue("die in first-poison")
    jobs.app.publish_many(("opened", {"id": id}) for id in (1, 2, "poison", 3, 4))
    deaths = 0
    while processes.run(processes.drain, database_url, stage) == KILLED:
        deaths += 1
        assert deaths <= 5
    assert (jobs.suspended(), jobs.instances.in_state("open").count()) == (["poison"], 4)
    assert "WorkerLostError" in jobs.row("opened", "poison").error


def test_a_local_command_takes_effect_once_through_a_crash(letters, stage, crash_in, engine):
    letters.publish("Requested")
    crash_in("Write")
    letters.app.drain()
    with engine.connect() as connection:
        assert connection.execute(text("SELECT id FROM letters")).all() == [("a",)]
    assert (len(stage.keys("Write")), letters.fate("Written")) == (2, "processed")


def test_a_worker_finishes_a_crashed_dispatch_and_doubts_no_command_that_was_only_claimed(app, stage, crash_in):
    crash_in("Stamp", processes.dispatch, "Frank")
    app.drain()
    first_key, second_key = stage.keys("Stamp")
    assert (first_key, len(stage.keys("Send"))) == (second_key, 1)
    assert [row.status for row in ledger(app) if row.kind == "command"] == ["processed"] * 3


def test_a_once_command_is_in_doubt_after_a_crash_and_workers_warn_of_it(letters, stage, crash_in, caplog):
    letters.publish("Written")
    crash_in("Send")
    letters.app.drain()
    caplog.clear()
    letters.app.drain()
    assert (letters.fate("Post::Send"), letters.suspended(), len(stage.keys("Send"))) == ("in_doubt", ["a"], 1)
    assert "in doubt" in caplog.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_lets_the_running_step_commit(jobs, stage, database_url, number):
    stage.cue("wait in first-a")
    jobs.publish("opened")
    with processes.started(processes.work, database_url, stage) as worker:
        wait_until(lambda: stage.keys("first-a"))
        os.kill(worker.pid, number)
        worker.join(0.1)
        assert worker.is_alive()
        stage.clear("wait in first-a")
        assert processes.exit_code(worker) == 0
    assert jobs.state() == "open"


def test_a_second_signal_leaves_at_once(jobs, stage, database_url):
    def is_ended_by_a_signal():
        os.kill(worker.pid, signal.SIGTERM)
        worker.join(0.05)
        return not worker.is_alive()

    stage.cue("wait in first-a")
    jobs.publish("opened")
    with processes.started(processes.work, database_url, stage) as worker:
        wait_until(lambda: stage.keys("first-a"))
        wait_until(is_ended_by_a_signal)
        assert worker.exitcode == 128 + signal.SIGTERM
    assert jobs.state() is None
