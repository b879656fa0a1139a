"""On PostgreSQL, `publish_async` needs no thread in the usual case, and never holds up the event loop."""

import asyncio
import threading

import psycopg
import pytest

from sagaops import App, LedgerUnavailableError
from sagaops_engine.store.dialects import postgres as postgres_dialect
from tests.engine.shop import ledger, listener
from tests.faults.proxy import Proxy
from tests.postgres import alone_in


@pytest.fixture
def proxy(postgres):
    proxy = Proxy(postgres.port)
    yield proxy
    proxy.close()


@pytest.fixture
def database_url(postgres, postgres_url, proxy):
    return postgres_url.replace(f":{postgres.port}/", f":{proxy.port}/")


@pytest.fixture
def app(make_app, monkeypatch):
    monkeypatch.setattr("sagaops_engine.store.database._FORMAT_CHECK_SECONDS", 600)
    monkeypatch.setattr(postgres_dialect, "SILENCE_SECONDS", 1)
    app = make_app(listener("told", []))
    app.publish("told", {"id": "first"})
    return app


async def outcomes_of(app, *ids, **fields):
    receipts = await asyncio.gather(*(app.publish_async("told", {"id": each, **fields}) for each in ids))
    return [receipt.outcome for (receipt,) in receipts]


async def test_a_new_event_is_stored_by_the_loops_own_thread(app):
    threads = []
    app.publish_listeners.append(lambda _: threads.append(threading.current_thread()))
    assert await outcomes_of(app, "a", padding="x" * 3_000_000) == ["accepted"]
    assert threads == [threading.current_thread()]


async def test_duplicates_and_conflicts_are_told_from_the_new_events_beside_them(app):
    assert await outcomes_of(app, "a", "first", "a") == ["accepted", "duplicate", "duplicate"]
    assert await outcomes_of(app, "a", "b", differs=True) == ["conflict", "accepted"]
    assert await outcomes_of(app, "b", differs=True) == ["duplicate"]


async def test_it_reaches_a_saga_that_was_deployed_since_the_last_publish(app, postgres_url):
    other = App(postgres_url, [listener("told", [], "Newcomer")])
    other.drain()
    other.close()
    assert "Newcomer" in [receipt.saga for receipt in await app.publish_async("told", {"id": "a"})]


async def test_a_connection_that_the_server_has_closed_is_replaced(app, postgres_url):
    with alone_in(postgres_url) as connection:
        while (
            connection.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()").fetchone()[0]
            > 1
        ):
            await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    assert await outcomes_of(app, "a") == ["accepted"]


async def test_the_loop_runs_on_while_a_row_is_locked_and_others_are_not_held_up(app, postgres_url):
    with psycopg.connect(postgres_url) as holder:
        app.publish("told", {"id": "a"}, connection=holder)
        locked = asyncio.ensure_future(outcomes_of(app, "a"))
        assert (await outcomes_of(app, "b"), locked.done()) == (["accepted"], False)
    assert await locked == ["duplicate"]


async def test_a_silent_server_is_an_error_and_the_loop_runs_on_meanwhile(app, proxy):
    proxy.fall_silent()
    publishing = asyncio.ensure_future(outcomes_of(app, "a"))
    await asyncio.sleep(0.05)
    assert not publishing.done()
    with pytest.raises(LedgerUnavailableError, match="did not answer"):
        await publishing
    proxy.take_new_connections()
    assert await outcomes_of(app, "a") == ["accepted"]


def test_a_loop_that_ends_in_mid_publish_leaves_the_app_usable(app, proxy):
    async def leave():
        proxy.fall_silent()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(outcomes_of(app, "a"), 0.05)

    asyncio.run(leave())
    proxy.take_new_connections()
    assert asyncio.run(outcomes_of(app, "b")) == ["accepted"]
    assert [row.correlation_id for row in ledger(app)] == ["first", "b"]
