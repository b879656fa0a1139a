"""What one step, command or caller does must not reach the worker or anybody else."""

import asyncio
import contextvars
import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import StaticPool, create_engine, event, text

from sagaops import App, ConfigurationError, Dispatch, Leg, Operator, Ref, Saga, start_with
from tests.engine.shop import NO_RETRY, domain_of, fate, ledger, listener, order_saga
from tests.support import running, wait_until

forking = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
Process = multiprocessing.get_context("fork").Process
tenant = contextvars.ContextVar("tenant", default=None)


def one_step(step):
    members = {"correlate_by": "id", "finish_with": "done", "retry_policy": NO_RETRY, "go": start_with("go")(step)}
    return type("Single", (Saga,), members)


def note_tenant(self, payload):
    self.context["found"] = tenant.get()
    tenant.set(payload["id"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_sees_no_context_variable_of_the_one_before(make_app, is_async):
    async def asynchronous(self, payload):
        note_tenant(self, payload)

    app = make_app(one_step(asynchronous if is_async else lambda self, payload: note_tenant(self, payload)))
    app.publish_many(("go", {"id": number}) for number in (1, 2, 3))
    app.worker(concurrency=1).run(drain=True)
    assert [each.context for each in app.instances("Single")] == [{"found": None}] * 3


def test_an_exit_in_an_async_steps_own_task_fails_only_that_step(make_app):
    async def leave():
        sys.exit(2)

    async def step(self, payload):
        if payload["id"] == 1:
            await asyncio.gather(leave())

    app = make_app(one_step(step))
    app.publish_many(("go", {"id": number}) for number in (1, 2))
    app.worker(concurrency=1).run(drain=True)
    assert {each.correlation_id: each.suspended for each in app.instances("Single")} == {"1": True, "2": False}


@forking
def test_a_steps_child_process_can_be_terminated(make_app):
    def sleep(ready):
        ready.set()
        time.sleep(60)

    def step(self, payload):
        child = Process(target=sleep, args=[ready := multiprocessing.get_context("fork").Event()])
        child.start()
        ready.wait(30)
        child.terminate()
        child.join(30)
        self.context["exit"] = child.exitcode

    app = make_app(one_step(step))
    app.publish("go", {"id": 1})
    app.worker().run(drain=True)
    assert app.operator.find(1).context == {"exit": -signal.SIGTERM}


@forking
def test_children_that_are_forked_beside_a_busy_worker_can_publish(make_app):
    app, stop = make_app(listener("go", [])), threading.Event()

    def keep_publishing():
        while not stop.is_set():
            app.publish("go", {"id": time.monotonic_ns()})

    children = [Process(target=app.publish, args=["go", {"id": f"child-{number}"}]) for number in range(8)]
    with running(app.worker()), ThreadPoolExecutor() as threads:
        publishing = threads.submit(keep_publishing)
        for child in children:
            child.start()
            child.join(10)
            child.kill()
        stop.set()
        publishing.result()
    assert [child.exitcode for child in children] == [0] * 8


@forking
def test_one_worker_object_has_another_id_in_each_child(shop):
    worker = shop.app.worker()
    for id in "ab":
        shop.publish("placed", id=id)
        child = Process(target=worker.run, kwargs={"drain": True})
        child.start()
        child.join(30)
    assert len({worker.id, shop.row("placed", "a").worker, shop.row("placed", "b").worker}) == 3


def test_a_step_that_outlives_an_interrupted_drain_keeps_its_lease(shop, script):
    gate = script.hold("charge")

    def interrupt():
        gate.wait_for_arrival()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    shop.publish("placed")
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        shop.app.drain()
    signal.signal(signal.SIGINT, earlier)
    shop.app.worker().work(drain=True, wait_for_others=False)
    assert script.calls == ["charge"]
    gate.open()
    shop.app.drain()
    assert shop.state() == "awaiting_payment"


def test_a_local_command_that_runs_into_a_lock_of_its_own_making_is_a_defect(make_app, script, engine):
    def write_beside(command, _):
        command.connection.execute(text("DELETE FROM notes"))
        with engine.begin() as other:
            other.execute(text("PRAGMA busy_timeout = 0" if engine.name == "sqlite" else "LOCK notes NOWAIT"))
            other.execute(text("DELETE FROM notes"))

    bank = domain_of(script, {"Note": []})
    bank.policy("Noting", on="seen", trigger="Note")
    app = make_app(domains=[bank])
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE notes (note text)"))
    script.on("Note", write_beside)
    app.publish("seen", {})
    app.drain()
    assert [(row.status, row.attempts) for row in ledger(app)] == [("failed", 4)]


def test_an_interrupted_dispatch_leaves_nothing_for_a_worker(make_app, script):
    app = make_app(domains=[domain_of(script, {"Pay": []})])
    script.breaks("Pay", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        app.dispatch("Pay")
    script.mend()
    app.drain()
    assert (script.calls, [fate(row) for row in ledger(app)]) == (["Pay"], ["failed"])


def test_dispatch_reports_a_leg_that_failed(manage, script):
    leg = Leg("Opened", source="new", target="paying", dispatch=[Dispatch("Pay", {"to": Ref("payee")})])
    flow = manage(domain_of(script, {"Open": ["Opened"], "Pay": []}), leg)
    (reaction,) = flow.app.dispatch("Open", {"id": "a"}).reactions
    assert (reaction.policy, reaction.delivered, "payee" in reaction.reason) == ("Flow", False, True)


def test_a_slow_local_command_holds_up_no_saga(postgres_url, script):
    bank = domain_of(script, {"Note": []})
    bank.policy("Noting", on="seen", trigger="Note")
    app, gate = App(postgres_url, [order_saga(script)], [bank]), script.hold("Note")
    app.migrate()
    app.publish_many([("seen", {})] * 10)
    with running(app.worker(concurrency=4)):
        gate.wait_for_arrival()
        app.publish("placed", {"id": "a"})
        wait_until(lambda: "charge" in script.calls, 10)
        gate.open()


def test_a_publish_that_waits_for_a_lock_holds_up_no_other(postgres_url):
    app, engine = App(postgres_url, [listener("go", [])]), create_engine(postgres_url)
    app.migrate()
    waiting = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
    with engine.connect() as holder, ThreadPoolExecutor() as threads:
        app.publish("go", {"id": 1}, connection=holder)
        blocked = threads.submit(app.publish, "go", {"id": 1})
        wait_until(lambda: holder.execute(waiting).scalar())
        assert app.publish("go", {"id": 2})[0].outcome == "accepted"
        holder.commit()
        assert blocked.result()[0].outcome == "duplicate"
    engine.dispose()


@pytest.mark.parametrize("pooling", [{"pool_size": 1, "max_overflow": 0}, {"poolclass": StaticPool}])
def test_an_engine_lends_its_listeners_and_not_its_pool(sqlite_url, pooling):
    engine, connected, heard = create_engine(sqlite_url, **pooling), [], []
    event.listen(engine, "connect", lambda *_: connected.append(True))
    app = App(engine, [listener("go", heard)])
    with running(app.worker()):
        for number in range(20):
            app.publish("go", {"id": number})
        wait_until(lambda: len(heard) == 20)
    assert len(connected) > 1


def test_a_connection_to_another_postgres_database_is_refused(postgres, postgres_url):
    app, other = App(postgres_url, [listener("go", [])]), create_engine(postgres.url())
    app.migrate()
    with other.connect() as connection, pytest.raises(ConfigurationError, match="another database"):
        app.publish("go", {"id": 1}, connection=connection)
    other.dispose()


def test_an_app_that_only_joins_transactions_still_stores_its_definitions(make_app, database_url, engine):
    make_app()
    app = App(database_url, [listener("go", [])])
    with engine.connect() as connection:
        for end in (connection.rollback, connection.commit):
            app.publish("go", {"id": 1}, connection=connection)
            end()
    assert Operator(database_url).sagas() == ["Listener"]


async def test_publishing_works_after_the_loops_tasks_were_cancelled(make_app):
    app, before = make_app(listener("go", [])), asyncio.all_tasks()
    first = asyncio.create_task(app.publish_async("go", {"id": 1}))
    await asyncio.sleep(0)
    for task in asyncio.all_tasks() - before:
        task.cancel()
    await asyncio.wait([first])
    assert (await app.publish_async("go", {"id": 2}))[0].outcome == "accepted"


@pytest.mark.parametrize("url", ['"postgresql://u:hunter2@h/db"', "pg//u:hunter2@h/d"])
def test_a_mistyped_url_is_not_taken_for_a_path_and_shown(url):
    with pytest.raises(ConfigurationError) as refusal:
        App(url)
    assert "hunter2" not in str(refusal.value)
