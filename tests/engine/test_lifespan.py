"""Steps and commands get the app's `deps`, or what its lifespan has opened on their event loop."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest
from celery import Celery, signals

from sagaops import App, ConfigurationError, RetryPolicy, Saga, during, start_with
from sagaops.integrations.asgi import running_worker
from sagaops.integrations.celery import install
from sagaops.testing import Harness
from sagaops_engine.runtime.calling import lifespan as lifespans, timekeeper
from tests.engine.shop import Gate, domain_of
from tests.support import running, wait_until


class Client:
    """Works only while it is open, and only on the loop that opened it, as async clients do."""

    def __init__(self, address):
        self.address, self.loop, self.is_open, self.calls = address, asyncio.get_running_loop(), True, 0

    async def call(self):
        assert self.is_open and asyncio.get_running_loop() is self.loop
        self.calls += 1


class Clients(list):
    @asynccontextmanager
    async def lifespan(self, deps):
        self.append(client := Client(deps))
        yield client
        await asyncio.sleep(0.01)
        client.is_open = False

    def summary(self):
        return [(client.address, client.calls, client.is_open) for client in self]


@pytest.fixture
def clients():
    return Clients()


@pytest.fixture
def use_client():
    async def step(self, payload):
        await self.deps.call()

    return step


@asynccontextmanager
async def broken(deps):
    raise ConnectionError("no gateway")
    yield


@asynccontextmanager
async def hung(deps):
    await asyncio.sleep(3600)
    yield


def test_steps_compensations_and_commands_get_the_deps(make_shop, script):
    deps, seen = {}, []
    shop = make_shop(deps=deps, domains=[domain_of(script, {"Pay": []})])
    for name in ("charge", "refund", "Pay"):
        script.on(name, lambda saga_or_command, *_: seen.append(saga_or_command.deps))
    shop.send("placed", "withdrawn")
    shop.app.dispatch("Pay")
    assert len(seen) == 3 and all(each is deps for each in seen)


@pytest.mark.parametrize(
    "members",
    [
        {"deps": "own"},
        {"deps": property(lambda self: "own")},
        {"__init__": lambda self: setattr(self, "deps", "own")},
    ],
)
def test_a_saga_keeps_its_own_deps_even_from_a_later_base(members):
    class Own(Saga, type("Mixin", (), members)):
        correlate_by, finish_with = "id", "done"

        @start_with("go")
        def go(self, payload):
            self.context["deps"] = self.deps

    with Harness(Own, deps="the app's") as test:
        test.publish("go", {"id": 1})
        assert test.instance(1).context == {"deps": "own"}


def test_a_step_may_be_named_deps():
    class Build(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("go")
        def go(self, payload):
            self.deps(payload)

        @during("resolving", on="resolved")
        def deps(self, payload):
            self.context["calls"] = self.context.get("calls", 0) + 1

    with Harness(Build, deps="the app's") as test:
        test.publish("go", {"id": 1})
        test.publish("resolved", {"id": 1})
        assert test.instance(1).context == {"calls": 2}


def test_a_drain_opens_the_lifespan_once_on_the_loop_of_its_steps_and_closes_it(make_single, use_client, clients):
    single = make_single(use_client, deps="gateway", lifespan=clients.lifespan)
    single.publish("go", id="a")
    single.send("go", id="b")
    assert clients.summary() == [("gateway", 2, False)]


def test_a_lifespan_may_be_sync_and_may_yield_nothing(make_single):
    @contextmanager
    def lifespan(calls):
        calls.append("open")
        yield
        calls.append("close")

    calls = []
    make_single(lambda self, payload: self.deps.append("step"), deps=calls, lifespan=lifespan).send("go")
    assert calls == ["open", "step", "close"]


def test_a_dispatch_has_a_lifespan_of_its_own_beside_a_workers(make_single, use_client, clients, script):
    script.on(
        "Pay", lambda command, _: asyncio.run_coroutine_threadsafe(command.deps.call(), command.deps.loop).result()
    )
    single = make_single(use_client, domains=[domain_of(script, {"Pay": []})], lifespan=clients.lifespan)
    with running(single.app.worker(sagas=["Single"])):
        wait_until(lambda: clients)
        single.app.dispatch("Pay")
        single.publish("go")
        wait_until(single.state)
        assert clients.summary() == [(None, 1, True), (None, 1, False)]
    assert not clients[0].is_open


@pytest.mark.parametrize(
    ("lifespan", "error"), [(broken, ConnectionError), (hung, ConfigurationError), (id, ValueError)]
)
async def test_a_lifespan_that_does_not_open_stops_the_start_and_costs_no_try(
    make_single, use_client, script, lifespan, error
):
    single = make_single(use_client, domains=[domain_of(script, {"Pay": []})], lifespan=lifespan, time_limit=0.05)
    single.publish("go")
    for start in (single.app.drain, lambda: single.app.dispatch("Pay"), lambda: Harness(single.app)):
        with pytest.raises(error):
            start()
    with pytest.raises(error):
        async with running_worker(single.app):
            pytest.fail("the web application has started")
    assert [(row.name, row.attempts) for row in single.app.operator.rows()] == [("go", 0)]


def test_a_worker_can_be_stopped_while_its_lifespan_hangs(make_single, use_client):
    reached = threading.Event()
    single = make_single(use_client, lifespan=lambda deps: reached.set() or hung(deps))
    single.publish("go")
    with running(single.app.worker()):
        assert reached.wait(30)
    assert [row.attempts for row in single.app.operator.rows()] == [0]


@pytest.mark.parametrize(("seconds", "logged"), [(0, "The lifespan raised"), (0.3, "had not closed")])
def test_trouble_in_closing_is_logged_and_loses_no_result(make_single, monkeypatch, caplog, seconds, logged):
    @asynccontextmanager
    async def lifespan(deps):
        yield
        await asyncio.sleep(seconds)
        assert seconds

    monkeypatch.setattr(lifespans, "CLOSING_SECONDS", seconds / 10 or 30)
    single = make_single(lambda self, payload: None, lifespan=lifespan)
    single.send("go")
    assert single.state() == "done"
    wait_until(lambda: logged in caplog.text)


def test_a_lifespan_whose_background_task_has_failed_is_opened_again(make_single, use_client, clients, caplog):
    @asynccontextmanager
    async def lifespan(deps):
        async with asyncio.TaskGroup() as tasks, clients.lifespan(deps) as client:
            if len(clients) == 1:
                tasks.create_task(broken(deps).__aenter__())
            yield client

    single = make_single(use_client, lifespan=lifespan)
    with running(single.app.worker()):
        wait_until(lambda: "no gateway" in caplog.text)
        single.publish("go")
        wait_until(single.state)
    assert clients.summary() == [(None, 0, False), (None, 1, False)]


def test_a_loop_that_replaces_a_blocked_one_gets_its_own_clients(make_single, clients, monkeypatch):
    async def block_once(self, payload):
        if len(clients) == 1:
            gate.pass_through()
        await self.deps.call()

    gate = Gate()
    monkeypatch.setattr(timekeeper, "CANCEL_SECONDS", 0.2)
    retries = RetryPolicy(max_attempts=2, base=0.01)
    single = make_single(block_once, retries, lifespan=clients.lifespan, time_limit=0.3)
    single.publish("go")
    with running(single.app.worker()):
        wait_until(lambda: single.find() and single.state())
        gate.open()
        wait_until(lambda: not clients[0].is_open)
        assert clients.summary()[1:] == [(None, 1, True)]


async def test_a_web_application_starts_once_the_lifespan_is_open(make_single, use_client, clients):
    async with running_worker(make_single(use_client, lifespan=clients.lifespan).app):
        assert clients.summary() == [(None, 0, True)]
    assert clients.summary() == [(None, 0, False)]


def test_a_celery_task_opens_the_lifespan_only_if_it_finds_work(make_single, use_client, clients):
    single = make_single(use_client, lifespan=clients.lifespan)
    single.publish("go")
    with Celery(broker="memory://", set_as_current=False) as celery:
        install(celery, single.app)
        for _ in range(2):
            celery.tasks["sagaops.work"].apply().get()
        signals.worker_shutdown.send(None)
    assert clients.summary() == [(None, 1, False)]


def test_the_harness_runs_the_lifespan_unless_it_replaces_the_deps(make_single, clients):
    seen = []
    app = make_single(lambda self, payload: seen.append(self.deps), deps="real", lifespan=clients.lifespan).app
    for replacement in ({"deps": "fake"}, {}):
        with Harness(app, **replacement) as test:
            test.publish("go", {"id": 1})
    assert (seen, clients.summary()) == (["fake", *clients], [("real", 0, False)])


def test_a_command_has_none_for_deps_in_an_app_without_them(sqlite_url, script):
    seen = []
    script.on("Pay", lambda command, _: seen.append(command.deps))
    App(sqlite_url, domains=[domain_of(script, {"Pay": []})]).dispatch("Pay")
    assert seen == [None]
