"""PostgreSQL that restarts, falls silent, or stands behind PgBouncer."""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest
from sqlalchemy import create_engine, make_url, text

from sagaops import App, Domain, LedgerUnavailableError
from sagaops_engine.store.dialects import postgres as postgres_dialect
from tests.engine.processes import exit_code
from tests.engine.shop import listener
from tests.faults import shop
from tests.faults.proxy import Proxy
from tests.postgres import free_port, server_folder, unprivileged
from tests.support import require, wait_until


def sagaops(url, *arguments):
    command = [sys.executable, "-m", "sagaops", "--db", url, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def through(url, port, **query):
    return make_url(url).set(port=port, query=query).render_as_string()


def ship(app, *orders, seconds=30):
    shop.insist(lambda: app.publish_many(event for order in orders for event in shop.events_of(order)))
    wait_until(lambda: not app.operator.rows().where("status:pending,running"), seconds)
    assert {app.instances().find_by_correlation(order).state for order in orders} == {"shipped"}


def test_an_outage_longer_than_the_lease_costs_no_attempt_and_no_lease(own_server, open_shop, start, gateway):
    url = own_server.url()
    app = open_shop(url)
    workers = [start(shop.work, url, {"lease": 3, "step_seconds": 0.3}) for _ in range(2)]
    wait_until(lambda: len(app.operator.overview().workers) == 2)
    app.publish_many(shop.events_of("a"))
    wait_until(lambda: gateway.called("charge"))
    own_server.stop("immediate")
    back_at = time.monotonic() + 3.2
    health = sagaops(url, "health")
    time.sleep(max(0, back_at - time.monotonic()))
    own_server.start()
    ship(app, "a", "b")
    assert (health.returncode != 0, "Traceback" in health.stderr) == (True, False)
    assert [(row.attempts, row.tries) for row in app.operator.rows()] == [(1, ())] * 6
    assert (len(gateway.called("charge")), [worker.exitcode for worker in workers]) == (2, [None, None])


def test_a_statement_that_the_server_cancels_costs_no_attempt(postgres_url, open_shop, start, gateway):
    app = open_shop(postgres_url)
    worker = start(shop.work, postgres_url, {"step_seconds": 0.2})
    app.publish_many(shop.events_of("a"))
    wait_until(lambda: gateway.called("charge"))
    with psycopg.connect(postgres_url) as holder:
        holder.execute("LOCK sagaops_instances")
        cancel = (
            "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE relation = 'sagaops_instances'::regclass AND NOT granted"
        )
        for _ in range(2):
            wait_until(lambda: holder.execute(cancel).fetchall())
            time.sleep(0.1)
    ship(app, "a", seconds=10)
    assert ([(row.attempts, row.tries) for row in app.operator.rows()], worker.exitcode) == ([(1, ())] * 3, None)


def test_a_local_command_that_runs_into_the_statement_timeout_fails(postgres_url, cleanup):
    domain = Domain("Slow")

    @domain.command("Crawl", effect="local")
    def crawl(command):
        command.connection.execute(text("SET LOCAL statement_timeout = 1"))
        command.connection.execute(text("SELECT pg_sleep(5)"))

    domain.policy("Crawls", on="asked", trigger="Crawl")
    app = cleanup.enter_context(closing(App(postgres_url, domains=[domain])))
    app.migrate()
    app.publish("asked", {})
    app.drain()
    assert [(row.status, row.attempts) for row in app.operator.rows()] == [("failed", 4)]


def work_impatiently(url, gateway, silence):
    postgres_dialect.SILENCE_SECONDS = silence or postgres_dialect.SILENCE_SECONDS
    shop.work(url, gateway, {"step_seconds": 0.2})


@pytest.fixture(params=[pytest.param(1, id="1s"), pytest.param(None, id="default", marks=pytest.mark.long)])
def behind_a_proxy(request, postgres, postgres_url, cleanup, open_shop, start, gateway):
    """A worker in the middle of a step. The parameter is how long it bears with a silent server."""
    app, proxy = open_shop(postgres_url), cleanup.enter_context(closing(Proxy(postgres.port)))
    url = through(postgres_url, proxy.port, **({"connect_timeout": "2"} if request.param else {}))
    worker = start(work_impatiently, url, request.param)
    app.publish_many(shop.events_of("a"))
    wait_until(lambda: gateway.called("charge"))
    proxy.fall_silent()
    return app, proxy, url, worker


def test_work_goes_on_after_a_proxy_has_fallen_silent_and_health_fails_meanwhile(behind_a_proxy, gateway):
    app, proxy, url, worker = behind_a_proxy
    health = sagaops(url, "health")
    assert (health.returncode != 0, "timeout" in health.stdout + health.stderr) == (True, True)
    proxy.take_new_connections()
    ship(app, "a", "b", seconds=60)
    assert (len(gateway.called("charge")), worker.exitcode) == (2, None)
    assert [row for row in app.operator.rows() if row.tries] == []


def test_sigterm_ends_a_worker_whose_server_is_silent(behind_a_proxy):
    *_, worker = behind_a_proxy
    worker.terminate()
    assert exit_code(worker) in (0, 1)


POOL_SIZE = 4


@pytest.fixture
def pooled_url(postgres, postgres_url):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    require(program, "PgBouncer")
    folder, port = server_folder("sagaops-pgbouncer-"), free_port()
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\ndefault_pool_size = {POOL_SIZE}\nserver_round_robin = 1\n"
    )
    url = through(postgres_url, port)

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=folder, **unprivileged()) as bouncer:
        try:
            wait_until(answers)
            yield url
        finally:
            bouncer.kill()
    shutil.rmtree(folder)


LEFT_IN_THE_SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name' AND name !~ '^transaction_'
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
"""


def test_everything_works_behind_pgbouncer_and_leaves_nothing_in_a_session(pooled_url, open_shop, start, gateway):
    assert sagaops(pooled_url, "migrate").returncode == 0
    app = open_shop(pooled_url)
    with app.database.write() as connection:
        connection.execute(text(shop.BOOKS))
    workers = [start(shop.work, pooled_url, {}) for _ in range(2)]
    wait_until(lambda: len(app.operator.overview().workers) == 2)
    for order in range(20):
        app.publish_many(shop.events_of(order, announce=["sold", "commission_earned"]))
    app.publish("placed", {"id": "unwanted"})
    wait_until(lambda: app.instances().in_state("placed").find_by_correlation("unwanted"))
    assert sagaops(pooled_url, "cancel", "unwanted", "--yes", "--wait").returncode == 0
    ship(app, "last")
    assert sagaops(pooled_url, "list", "--state", "shipped", "--count").stdout == "21\n"
    assert (len(gateway.called("wire")), len(gateway.called("refund")), gateway.called("waiting")) == (20, 1, [])
    for worker in workers:
        worker.terminate()
    assert [exit_code(worker) for worker in workers] == [0, 0]
    with ExitStack() as stack:
        # Each open transaction keeps one of the pool's sessions.
        sessions = [stack.enter_context(psycopg.connect(pooled_url)) for _ in range(POOL_SIZE)]
        assert [session.execute(LEFT_IN_THE_SESSION).fetchall() for session in sessions] == [[]] * POOL_SIZE


def test_commits_go_in_parts_through_pgbouncer(pooled_url, monkeypatch, caplog):
    monkeypatch.setattr("sagaops_engine.runtime.committing._FIRST_PART", 2)
    heard = []
    with closing(App(pooled_url, [listener("told", heard)])) as app:
        app.migrate()
        app.publish_many(("told", {"id": each}) for each in range(300))
        app.drain()
        assert (len(heard), app.instances().in_state("done").count(), caplog.messages) == (300, 300, [])


def test_a_repeatable_read_caller_that_loses_a_race_is_told_to_try_again(postgres_url, open_shop):
    app = open_shop(postgres_url)
    engine = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"))
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        connection.execute(text("SELECT count(*) FROM sagaops_ledger"))
        app.publish("placed", {"id": "a"})
        with pytest.raises(LedgerUnavailableError, match=r"[Tt]ry again"):
            app.publish("placed", {"id": "a"}, connection=connection)
        connection.rollback()
        assert app.publish("placed", {"id": "a"}, connection=connection)[0].outcome == "duplicate"
    engine.dispose()
