import asyncio
import hmac
import json
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from sagaops import App, Operator, SchemaError
from sagaops.integrations.asgi import running_worker
from tests.integrations.sagas import one_step
from tests.support import wait_until

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def async_url(database_url):
    return database_url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def example(async_url, make_app):
    """The environment for the webhook example."""
    make_app()
    return {"DATABASE_URL": async_url, "WEBHOOK_SECRET": "secret", "PYTHONPATH": str(EXAMPLES)}


@pytest.fixture
def listen():
    """Gives a listening socket's descriptor and a client for it."""
    with ExitStack() as stack:

        def listen():
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return listener.fileno(), stack.enter_context(httpx.Client(base_url=url, timeout=30, trust_env=False))

        yield listen


def pay(client, order_id, secret=b"secret"):
    body = json.dumps({"type": "payment_settled", "order_id": order_id}).encode()
    signature = hmac.new(secret, body, "sha256").hexdigest()
    return client.post("/webhooks/payments", content=body, headers={"signature": signature})


def place(client, order_id, cents=100):
    return client.post("/orders", json={"order_id": order_id, "cents": cents}).status_code


def test_the_webhook_example_under_uvicorn(example, start, listen, database_url):
    descriptor, client = listen()
    command = (sys.executable, "-m", "uvicorn", "webhooks:api", "--fd", descriptor)
    server = start(*command, environment=example, pass_fds=[descriptor])
    assert [pay(client, "a").json()["outcome"] for _ in range(2)] == ["accepted", "duplicate"]
    assert (pay(client, "a", b"guess").status_code, pay(client, "").status_code) == (401, 422)
    assert (place(client, "a"), place(client, "a", cents=5), place(client, "")) == (201, 409, 422)
    wait_until(lambda: client.get("/orders/a").json() == {"state": "paid"})
    server.terminate()
    server.wait(30)
    assert "Application shutdown complete" in server.log.read_text()
    with Operator(database_url) as operator:
        assert [row.status for row in operator.rows() if row.kind == "event"] == ["processed"] * 2
        assert operator.overview().workers == []


def test_one_app_serves_every_process_of_a_preforking_server(example, start, listen):
    descriptors, (one, other) = zip(listen(), listen(), strict=True)
    program = Path(__file__).with_name("preforking.py")
    server = start(sys.executable, program, *descriptors, environment=example, pass_fds=descriptors)
    for number in range(6):
        assert place((one, other)[number % 2], str(number)) == 201
    ids = ["before", *map(str, range(6))]
    for number, id in enumerate(ids):
        assert pay((one, other)[number % 2], id).status_code == 202
    wait_until(lambda: all(one.get(f"/orders/{id}").json() == {"state": "paid"} for id in ids))
    os.killpg(server.pid, signal.SIGTERM)
    assert server.wait(30) == 0


@pytest.mark.parametrize("kind", ["session", "connection"])
async def test_an_event_commits_and_rolls_back_with_an_asynchronous_transaction(make_app, async_url, kind):
    app, engine = make_app(one_step("Job", lambda saga: None)), create_async_engine(async_url)
    async with engine.begin() as connection:
        await connection.execute(text("CREATE TABLE orders (id TEXT)"))
    async with AsyncSession(engine) if kind == "session" else engine.connect() as own:
        for id, end in {"dropped": own.rollback, "kept": own.commit}.items():
            await app.publish_async("job", {"id": id}, connection=own)
            await own.execute(text("INSERT INTO orders VALUES (:id)"), {"id": id})
            assert not app.operator.rows()
            await end()
        assert (await own.scalars(text("SELECT id FROM orders"))).all() == ["kept"]
    await engine.dispose()
    assert [row.correlation_id for row in app.operator.rows()] == ["kept"]


@pytest.mark.parametrize("joins", [True, False], ids=["joined", "alone"])
async def test_a_publish_that_waits_for_a_lock_leaves_the_loop_free(make_app, database_url, async_url, joins):
    app, holder, engine = make_app(one_step("Job", print)), create_engine(database_url), create_async_engine(async_url)
    async with engine.connect() as own:
        with holder.begin() as holding:
            app.publish("job", {"id": 1}, connection=holding)
            publishing = asyncio.create_task(app.publish_async("job", {"id": 1}, connection=own if joins else None))
            await asyncio.sleep(0.05)  # If the publish held the loop, it would be over before this returned.
            assert not publishing.done()
        assert (await publishing)[0].outcome == "duplicate"
    await engine.dispose()
    holder.dispose()


async def test_the_end_of_a_lifespan_lets_a_running_step_commit(sqlite_url):
    started, may_end = threading.Event(), threading.Event()
    app = App(sqlite_url, [one_step("Job", lambda saga: (started.set(), may_end.wait(30)))])
    async with running_worker(app):
        await app.publish_async("job", {"id": 1})
        await asyncio.to_thread(started.wait, 30)
        asyncio.get_running_loop().call_later(0.05, may_end.set)
    assert (may_end.is_set(), app.operator.find(1).state) == (True, "done")


STUCK_SERVER = """
import threading
from contextlib import asynccontextmanager
from fastapi import FastAPI
from sagaops import App, Saga, start_with
from sagaops.integrations.asgi import running_worker

class Job(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("job")
    def hang(self, payload):
        threading.Event().wait()

app = App({url!r}, [Job], time_limit=0.01)

@asynccontextmanager
async def lifespan(api):
    async with running_worker(app, concurrency=8):
        yield

api = FastAPI(lifespan=lifespan)
"""


def test_a_worker_with_too_many_hung_steps_has_its_server_shut_down(start, listen, sqlite_url, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK_SERVER.format(url=sqlite_url))
    descriptor, client = listen()
    command = (sys.executable, "-m", "uvicorn", "stuck:api", "--app-dir", tmp_path, "--fd", descriptor)
    server = start(*command, pass_fds=[descriptor])
    assert client.get("/docs").status_code == 200
    App(sqlite_url, [one_step("Job", print)]).publish_many(("job", {"id": number}) for number in range(20))
    assert server.wait(30) != 0
    assert "too many abandoned steps" in server.log.read_text()
    assert "Waiting for application shutdown" in server.log.read_text()


async def test_a_ledger_without_tables_stops_the_start_of_a_lifespan(postgres_url):
    with pytest.raises(SchemaError, match="sagaops migrate"):
        async with running_worker(App(postgres_url)):
            pytest.fail("the application started")
