"""One SQLite file: many users, one write lock and a disk that can fill."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text

from sagaops import LedgerUnavailableError
from tests.engine.processes import exit_code
from tests.faults import shop
from tests.support import wait_until
from tests.tui.driving import opened


async def test_a_write_lock_held_for_three_seconds_costs_nothing_and_the_console_keeps_answering(
    app, sqlite_url, start, gateway
):
    app.publish("placed", {"id": "withdrawn"})
    workers = [start(shop.work, sqlite_url, {"lease": 3, "step_seconds": 0.05}) for _ in range(4)]
    wait_until(lambda: len(app.operator.overview().workers) == 4 and app.instances().in_state("placed"))
    async with opened(app.operator, refresh_seconds=0.5) as console:
        await console.press("2")
        publishers = [start(shop.publish_orders, sqlite_url, range(first, 60, 2)) for first in (0, 1)]
        wait_until(lambda: gateway.called("reserve"))
        with closing(sqlite3.connect(app.database.address.path, timeout=30)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            three_seconds = asyncio.create_task(asyncio.sleep(3))
            assert len(gateway.called("ship")) < 60, "the lock came too late to hold anything up"
            # Only a reading that was made under the lock can show the ledger as the lock froze it.
            await console.press("3")
            await console.sees(f" {app.operator.rows().count()} rows")
            await console.press("2", "X")
            await console.press("ctrl+y", settle=False)
            await console.sees("Starting")
            await three_seconds
        await console.sees("Queued for withdrawn")
        assert [exit_code(publisher) for publisher in publishers] == [0, 0]
        await console.press("1")
        await console.sees("60 shipped 1 cancelled")
    steps = app.operator.rows().where("kind:event,compensation")
    assert [(row.attempts, row.tries) for row in steps] == [(1, ())] * 182
    assert [len(gateway.called(step)) for step in (*shop.SHIPPED, "refund")] == [61, 60, 60, 1]
    assert [worker.exitcode for worker in workers] == [None] * 4


@pytest.fixture
def app(sqlite_url, open_shop):
    return open_shop(sqlite_url)


@pytest.fixture
def caller(app, sqlite_url):
    engine = create_engine(sqlite_url)
    with engine.connect() as connection:
        connection.execute(text(shop.BOOKS))
        connection.commit()
        yield connection
    engine.dispose()


def stored(app):
    return sorted(row.correlation_id for row in app.operator.rows())


def publish_on_a_full_disk(url, _):
    app, unlimited = shop.make(url), resource.getrlimit(resource.RLIMIT_FSIZE)
    app.publish("placed", {"id": "before"})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, unlimited[1]))
    with pytest.raises(LedgerUnavailableError, match="has room"):
        app.publish_many(("placed", {"id": order, "note": "x" * 1000}) for order in range(3000))
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    app.publish("placed", {"id": "after"})


def test_a_publisher_on_a_full_disk_is_told_and_stores_nothing(app, sqlite_url, start):
    assert exit_code(start(publish_on_a_full_disk, sqlite_url)) == 0
    assert stored(app) == ["after", "before"]


@pytest.mark.parametrize("begin", ["SELECT 1", "BEGIN", "BEGIN IMMEDIATE"])
def test_a_caller_may_read_and_then_publish(app, caller, begin):
    for order, end in {"dropped": caller.rollback, "kept": caller.commit}.items():
        caller.execute(text(begin))
        caller.execute(text("SELECT * FROM books")).all()
        app.publish("placed", {"id": order}, connection=caller)
        end()
    assert stored(app) == ["kept"]


def test_a_caller_whose_read_was_overtaken_is_told_how_to_begin(app, caller):
    caller.execute(text("BEGIN"))
    caller.execute(text("SELECT * FROM books")).all()
    app.publish("placed", {"id": "other"})
    with pytest.raises(LedgerUnavailableError, match="BEGIN IMMEDIATE"):
        app.publish("placed", {"id": "mine"}, connection=caller)
    caller.rollback()
    assert stored(app) == ["other"]


def test_a_caller_that_holds_the_lock_and_forgets_its_connection_is_told_and_leaves_no_row(app, caller):
    caller.execute(text("INSERT INTO books VALUES ('a')"))
    with pytest.raises(LedgerUnavailableError, match="connection="):
        app.publish("placed", {"id": "forgotten"})
    caller.rollback()
    app.publish("placed", {"id": "next"})
    assert stored(app) == ["next"]
