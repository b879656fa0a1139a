import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import redis
from celery import Celery, signals
from sqlalchemy import create_engine

from sagaops import App, ConfigurationError, Service
from sagaops.integrations.celery import install
from tests.engine.test_service_limits import caller
from tests.integrations import celery_fleet
from tests.postgres import free_port
from tests.support import require, wait_until

QUEUES = "sagaops,sagaops-maintenance"
QUIET = ("--without-mingle", "--without-gossip", "--without-heartbeat")


@pytest.fixture
def broker(start):
    require(shutil.which("redis-server"), "Redis (redis-server)")
    port = free_port()
    start("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")

    def answers():
        with suppress(redis.ConnectionError):
            return client.ping()

    with redis.Redis("127.0.0.1", port, retry=None) as client:
        client.url = f"redis://127.0.0.1:{port}"
        wait_until(answers)
        yield client


@pytest.fixture
def fleet(database_url, broker):
    app, celery = celery_fleet.make(database_url, broker.url, poll=0.5)
    app.migrate()
    yield app, celery
    celery.close()
    app.close()


@pytest.fixture
def start_celery(start, database_url, broker):
    environment = {"FLEET_DATABASE": database_url, "FLEET_BROKER": broker.url, "PYTHONPATH": str(Path(__file__).parent)}
    return lambda *words: start(
        sys.executable, "-m", "celery", "-A", "celery_fleet:celery", *words, environment=environment
    )


def parcels(ids):
    return [(event, {"id": id}) for id in ids for event in ("received", "sent")]


def test_celery_workers_run_sagas_through_lost_and_doubled_messages_and_a_kill(fleet, broker, start_celery, tmp_path):
    app, celery = fleet
    worker = start_celery("worker", "--concurrency=2", "--queues", QUEUES, "--loglevel=info", *QUIET)

    def wait_for(count):
        wait_until(lambda: app.instances().in_state("delivered").count() == count, 60)

    # Without beat: a publish's hint starts the work, and a task's own hint brings the retry.
    app.publish_many(parcels(["flaky"]))
    wait_for(1)
    app.publish("sent", {"id": "waiting"})
    wait_until(lambda: app.operator.find("waiting").deadline)
    wait_until(lambda: app.operator.overview().live_workers)
    wait_until(lambda: not broker.llen("sagaops") and not broker.hlen("unacked"))

    start_celery("beat")
    for batch in range(10):
        app.publish_many(parcels(range(20 * batch, 20 * batch + 20)))
        for _ in range(3):
            celery.send_task("sagaops.work", queue="sagaops")
        broker.flushall()
    App(app.database.address.url, app.sagas).publish_many(parcels(["unhinted"]))
    wait_for(202)
    tries = Counter((tmp_path / "ran").read_text().splitlines())
    assert ({line for line, count in tries.items() if count > 1}, len(tries)) == ({"flaky sent"}, 405)

    app.publish_many(parcels(["fatal"]))
    wait_for(203)
    assert [each.error_type for each in app.operator.find("fatal").history()[1].tries] == ["WorkerLostError"]
    wait_until(lambda: "sagaops.sweep" in worker.log.read_text())
    worker.terminate()
    assert worker.wait(30) == 0
    assert app.operator.overview().workers == []


@pytest.mark.parametrize(
    ("pool", "database_url"), [("threads", "sqlite"), ("solo", "postgres")], indirect=["database_url"]
)
def test_other_pools_take_hints_from_a_wrong_clock_and_commit_at_shutdown(fleet, start_celery, tmp_path, pool):
    app, celery = fleet
    celery.now = lambda: datetime.now(UTC) - timedelta(minutes=10)
    worker = start_celery("worker", "--pool", pool, "--concurrency=4", "--queues", QUEUES, *QUIET)
    app.publish_many(parcels(["flaky", *range(20)]))
    wait_until(lambda: app.instances().in_state("delivered").count() == 21)
    app.publish("sent", {"id": "slow"})
    wait_until(lambda: "slow sent" in (tmp_path / "ran").read_text())
    worker.terminate()
    wait_until(lambda: "Warm shutdown" in worker.log.read_text())
    (tmp_path / "may end").touch()
    assert worker.wait(30) == 0
    assert (app.operator.find("slow").state, app.operator.overview().workers) == ("under_way", [])


@pytest.mark.long
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_child_with_too_many_hung_steps_is_replaced(fleet, start_celery):
    app, _ = fleet
    worker = start_celery("worker", "--concurrency=1", "--queues", QUEUES, *QUIET)
    start_celery("beat")
    app.publish_many(("hang", {"id": id}) for id in range(30))
    wait_until(lambda: app.instances().in_state("done").count() == 30, 60)
    assert "abandoned steps are still running" in worker.log.read_text()
    assert len({each.context["process"] for each in app.instances()}) == 2


def test_a_hint_waits_for_the_callers_commit_and_many_publishes_share_one(fleet, broker, database_url):
    app, engine = fleet[0], create_engine(database_url)
    with engine.connect() as connection:
        for id in range(50):
            app.publish("sent", {"id": id}, connection=connection)
        assert broker.llen("sagaops") == 0
        connection.commit()
    engine.dispose()
    assert wait_until(lambda: broker.llen("sagaops")) == 1


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_publish_succeeds_while_the_broker_is_down(fleet, broker, caplog):
    fleet[1].conf.broker_transport_options = {"max_retries": 0}
    broker.shutdown(nosave=True)
    assert fleet[0].publish("sent", {"id": 1})[0].outcome == "accepted"
    wait_until(lambda: "did not take a hint" in caplog.text)


def test_a_task_takes_work_that_waits_only_for_a_service(sqlite_url, clock):
    app = App(sqlite_url, [caller(Service("stripe", per_second=0.1))], clock=clock)
    celery = Celery(broker="memory://", set_as_current=False)
    app.publish_many([("Caller", {"id": id}) for id in "ab"])
    app.drain()
    assert app.operator.find("b").state == "calling"
    install(celery, app)
    clock.advance(10)
    celery.tasks["sagaops.work"].apply().get()
    signals.worker_shutdown.send(None)
    assert app.operator.find("b").state == "done"


def test_maintenance_has_its_own_queue_and_beat_entries(sqlite_url, clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app, celery = App(sqlite_url, [celery_fleet.Parcel], clock=clock), Celery(broker="memory://", set_as_current=False)
    install(celery, app)
    entries = {name: (each["schedule"], each["options"]["queue"]) for name, each in celery.conf.beat_schedule.items()}
    assert entries == {
        "sagaops.work": (5, "sagaops"),
        "sagaops.sweep": (30, "sagaops-maintenance"),
        "sagaops.prune": (600, "sagaops-maintenance"),
    }
    app.publish_many(parcels([1]))
    app.drain()
    clock.advance(91 * 86400)
    assert celery.tasks["sagaops.prune"].apply().get() == 1


def test_the_application_may_configure_celery_and_add_periodic_tasks_after_install(sqlite_url):
    celery = Celery(broker="memory://", set_as_current=False)
    install(celery, App(sqlite_url))
    for name in ("on_after_configure", "on_after_finalize"):

        def add(sender, name=name, **_):
            sender.add_periodic_task(60, sender.signature("report"), name=name)

        getattr(celery, name).connect(add, weak=False)
    celery.finalize()
    assert {"on_after_configure", "on_after_finalize", "sagaops.work"} <= set(celery.conf.beat_schedule)


def test_a_schedule_that_is_set_after_install_keeps_the_sagas_entries(sqlite_url):
    celery = Celery(broker="memory://", set_as_current=False)
    assert celery.conf.timezone is None
    install(celery, App(sqlite_url))
    celery.conf.beat_schedule = {"mine": {"task": "report", "schedule": 60}}
    celery.finalize()
    assert set(celery.conf.beat_schedule) == {"mine", "sagaops.work", "sagaops.sweep", "sagaops.prune"}


@pytest.mark.parametrize("options", [{"poll": 0}, {"poll": "5"}, {"concurrency": 0}, {"queue": "taken"}])
def test_bad_options_are_refused_at_once(sqlite_url, options):
    celery = Celery(broker="memory://", set_as_current=False)
    install(celery, App(sqlite_url), queue="taken")
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        install(celery, App(sqlite_url), **options)


def test_a_missing_extra_names_its_install_command():
    program = "import sys; sys.modules['celery'] = None; import sagaops.integrations.celery"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert errors.endswith("pip install '.[celery]'\n")
