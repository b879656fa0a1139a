"""Runs the Django project in `django_project/`. Django is set up once in a process, so each test starts its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from sagaops.integrations.django.orm_connections import KEPT_WHILE_IDLE
from tests.postgres import PostgresServer, find_programs
from tests.support import require, wait_until

PROJECT = Path(__file__).with_name("django_project")


def on_sqlite(file, **more):
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(file), **more}


def on_postgres(url, **more):
    url = make_url(url)
    address = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    return {"ENGINE": "django.db.backends.postgresql", **address, **more}


class Project:
    def __init__(self, folder, database, options=None):
        self.folder = folder
        databases = {"default": {"ATOMIC_REQUESTS": True, **database}, "other": on_sqlite(folder / "other.db")}
        self.environment = {
            "HOTEL_DATABASES": json.dumps(databases),
            "HOTEL_SAGAOPS": json.dumps(options or {}),
            "PYTHONPATH": str(PROJECT),
        }

    def attempt(self, *arguments):
        environment = os.environ | self.environment
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def run(self, *arguments):
        finished = self.attempt(*arguments)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr

    def manage(self, *arguments):
        return self.run(PROJECT / "manage.py", *arguments)

    def script(self, code):
        """Returns the command that runs this code in the project."""
        imports = "from django.db import transaction; from hotel import sagas; from hotel.models import *"
        imports += "; from sagaops.integrations.django import app\n"
        return PROJECT / "manage.py", "shell", "--no-imports", "--command", imports + textwrap.dedent(code)


@pytest.fixture(params=["sqlite in memory", "sqlite", "postgres"])
def project(request, tmp_path):
    """Its development database does not exist, so a test that reached for it would fail or leave a file."""
    if request.param == "postgres":
        return Project(tmp_path, on_postgres(request.getfixturevalue("postgres").url("hotel")))
    test_name = {} if "memory" in request.param else {"NAME": str(tmp_path / "test.db")}
    return Project(tmp_path, on_sqlite(tmp_path / "development.db", TEST=test_name))


def test_the_projects_cases_pass_under_pytest_django(project):
    output = project.run("-m", "pytest", "-q", "--tb=short", PROJECT)
    assert " passed" in output
    assert not list(project.folder.glob("*.db*"))


@pytest.mark.parametrize("options", [[], pytest.param(["--parallel", "2"], marks=pytest.mark.long)], ids=str)
def test_the_projects_tests_pass_under_djangos_runner(project, options):
    assert "Ran 4 tests" in project.manage("test", "hotel", "--noinput", *options)
    assert not list(project.folder.glob("*.db*"))


def test_migrate_is_all_the_set_up_and_suggested_commands_go_through_manage_py(tmp_path, monkeypatch):
    project = Project(tmp_path, on_sqlite(tmp_path / "hotel.db"), {"STALL_AFTER": 0})
    monkeypatch.setenv("SAGAOPS_DB", "another.db")
    assert "Migrated the sagaops ledger" in project.manage("migrate", "--run-syncdb")
    project.manage("sagaops", "publish", "paid", "--data", '{"booking": 7}')
    project.manage("sagaops", "worker", "--drain")
    status = project.manage("sagaops", "status", "--settings", "settings")
    assert f"python {PROJECT / 'manage.py'} sagaops --settings=settings " in status
    program = f"python {PROJECT / 'manage.py'} sagaops "
    for words in (["resume", "--row", "99"], ["status", "--nothing"], ["why", "--help"]):
        said = project.attempt(PROJECT / "manage.py", "sagaops", *words)
        assert (said.stdout + said.stderr).count("sagaops ") == (said.stdout + said.stderr).count(program) > 0
    moved = project.attempt(PROJECT / "manage.py", "sagaops", "worker", "--db", "another.db")
    assert (moved.returncode, "DATABASES['default']" in moved.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lease": 5}, "LEASE"),
        ({"LEASE": 0}, "In SAGAOPS: The setting lease must be more than zero"),
        ({"DATABASE": "sagas"}, "must be a key of DATABASES: default, other"),
        ({"AROUND_STEP": ["hotel.nothing"]}, "'hotel.nothing', which cannot be imported"),
    ],
)
def test_a_mistake_in_the_setting_is_named_at_start_up(tmp_path, options, words):
    finished = Project(tmp_path, on_sqlite(tmp_path / "hotel.db"), options).attempt(PROJECT / "manage.py", "check")
    assert words in finished.stderr.splitlines()[-1]


def test_the_ledger_follows_the_alias_and_the_options_of_its_database(tmp_path, postgres_url):
    options = {"sslmode": "disable", "application_name": "hotel", "assume_role": "postgres"}
    project = Project(tmp_path, on_postgres(postgres_url, OPTIONS=options), {"SCHEMA": "sagas"})
    code = """
        from django.core.management import call_command
        call_command("migrate", database="other")
        assert app.database.revision() is None
        call_command("migrate", run_syncdb=True)
        with transaction.atomic():
            app.publish("stayed", {"guest": "ada"})
        app.drain()
        with app.database.read() as ledger:
            shown = [ledger.exec_driver_sql(f"SHOW {each}").scalar() for each in ("application_name", "role")]
        print(Charge.objects.count(), *shown, app.database.dialect.schema)
    """
    assert "1 hotel postgres sagas" in project.run(*project.script(code))


@pytest.mark.parametrize(("options", "most"), [({}, 16), ({"pool": {"min_size": 1, "max_size": 3}}, 3)], ids=str)
def test_by_default_a_busy_worker_leaves_room_on_the_server(tmp_path, postgres_url, options, most):
    project = Project(tmp_path, on_postgres(postgres_url, OPTIONS=options))
    code = f"""
        import threading
        from django.core.management import call_command
        from django.db import connection
        from sagaops import SchemaError

        try:
            app.publish("booked", dict(booking=0))
        except SchemaError as error:
            print(error)
        call_command("migrate", run_syncdb=True)
        app.publish_many([("booked", dict(booking=Booking.objects.create(guest=n).pk)) for n in range({5 * most})])
        connection.close()
        together, threads = threading.Barrier({most}, timeout=30), set()
        sagas.before_holding += [Booking.objects.count, lambda: threads.add(threading.get_ident()), together.wait]
        app.drain()
        print(len(threads), "steps at once,", Booking.objects.filter(status="held").count(), "held")
    """
    output = project.run(*project.script(code))
    assert f"{most} steps at once, {5 * most} held" in output
    assert "run: python manage.py sagaops migrate" in output


def test_celery_and_tracing_work_with_the_projects_app(tmp_path):
    code = """
        import celery, threading
        from django.core.management import call_command
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.trace import set_tracer_provider
        from sagaops.integrations.celery import install
        from sagaops.integrations.opentelemetry import instrument

        call_command("migrate", run_syncdb=True)
        set_tracer_provider(TracerProvider())
        instrument(app)
        install(tasks := celery.Celery(broker="memory://"), app)
        hinted = threading.Event()
        celery.signals.after_task_publish.connect(lambda **_: hinted.set(), weak=False)
        with transaction.atomic():
            app.publish("booked", {"booking": Booking.objects.create(guest="ada").pk})
        assert hinted.wait(30)
        tasks.tasks["sagaops.work"]()
        assert Booking.objects.get().status == "held"
        assert next(iter(app.operator.rows())).trace_id
    """
    project = Project(tmp_path, on_sqlite(tmp_path / "hotel.db"))
    project.run(*project.script(code))


WORKER = """
    import pathlib, time

    def wait_at_the_gate():
        Booking.objects.count()
        pathlib.Path("waiting").open("a").write(".")
        while pathlib.Path("gate").exists():
            time.sleep(0.02)
        Booking.objects.count()

    sagas.before_holding.append(wait_at_the_gate)
    app.worker(16).run()
"""
BOOK = """
    from django.test import Client
    for guest in range({}, {}):
        Client().get(f"/book/{{guest}}")
        Client().get(f"/pay/{{guest}}")
    app.publish("stayed", {{"guest": str(guest), "then": "wait"}})
"""


@pytest.mark.parametrize(
    "connecting",
    [{"CONN_MAX_AGE": None}, pytest.param({"OPTIONS": {"pool": {"max_size": 20}}}, marks=pytest.mark.long)],
    ids=["persistent", "pooled"],
)
def test_a_worker_passes_through_a_restart_and_then_holds_few_connections(tmp_path, start, connecting):
    require(find_programs(), "PostgreSQL (initdb)")
    with PostgresServer() as server:
        project = Project(tmp_path, on_postgres(server.url(), **connecting))
        gate, waiting = tmp_path / "gate", tmp_path / "waiting"

        def ask(query):
            with psycopg.connect(server.url(), application_name="test") as connection:
                return connection.execute(query).fetchone()[0]

        def restart():
            server.stop()
            server.start()

        def wait_for(bookings, charges):
            wait_until(lambda: ask("SELECT count(*) FROM hotel_booking WHERE status = 'confirmed'") == bookings)
            wait_until(lambda: ask("SELECT count(*) FROM hotel_charge") == charges)

        project.manage("migrate", "--run-syncdb")
        gate.touch()
        project.run(*project.script(BOOK.format(0, 12)))
        worker = start(sys.executable, *project.script(WORKER), environment=project.environment)
        wait_until(lambda: waiting.exists() and len(waiting.read_text()) == 13)  # 12 steps and a local command
        restart()
        gate.unlink()
        wait_for(12, 1)
        if "CONN_MAX_AGE" in connecting:
            of_the_orm = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name = ''"
            wait_until(lambda: 0 < ask(f"SELECT count(*) {of_the_orm}") <= KEPT_WHILE_IDLE)

        restart()  # This one finds the worker idle, with connections that it believes are open.
        project.run(*project.script(BOOK.format(12, 16)))
        wait_for(16, 2)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait() == 0
        assert ask("SELECT count(*) FROM sagaops_instances WHERE saga = 'Stay' AND state <> 'confirmed'") == 0
        # No step has used up one of its own attempts.
        assert ask("SELECT count(*) FROM sagaops_ledger WHERE detail LIKE '%ConnectionLostError%'") >= 12
        assert ask("SELECT count(*) FROM sagaops_ledger WHERE detail LIKE '%OperationalError%'") == 0
