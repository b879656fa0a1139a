"""What operators see of a step that hangs, and how a worker with one leaves."""

import re
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from sagaops import App
from tests.cli.driving import Terminal, sagaops, shown
from tests.engine.shop import Script, order_saga
from tests.support import FakeClock, running, wait_until
from tests.tui.driving import opened

HANGS_IN_A_POOL = """
import asyncio, pathlib, time
from sagaops import App, Saga, start_with

def hang():
    pathlib.Path("reached").touch()
    time.sleep(600)

class Export(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("asked")
    async def export(self, payload):
        await asyncio.to_thread(hang)

app = App("ledger.db", [Export])
"""


@contextmanager
def hung_for_six_minutes(url):
    clock, script = FakeClock(time.time() - 360), Script()
    app, gate = App(url, [order_saga(script)], clock=clock, lease=3), script.hold("charge")
    app.migrate()
    app.publish("placed", {"id": "a"})
    with running(app.worker()):
        wait_until(lambda: app.operator.overview().running)
        assert app.operator.health() == []
        clock.advance(362)  # A little ahead, so that the worker stays live for a command that reads the real time.
        wait_until(lambda: app.operator.overview().live_workers)
        yield app
        gate.open()
        wait_until(lambda: not app.operator.overview().running)
    app.close()


def test_status_why_health_and_metrics_say_how_long_a_step_has_run(database_url, monkeypatch):
    monkeypatch.setenv("SAGAOPS_DB", database_url)
    with hung_for_six_minutes(database_url):
        status = " ".join(sagaops("status").out.split())
        assert re.search(r"1 step, the oldest for 6m\S* \(placed of Order a\)", status)
        assert "may be hung" in status
        assert sagaops("status --json").json["running"][0]["seconds"] >= 360
        assert "has run for 6" in " ".join(sagaops("why a").out.split())
        (problem,) = sagaops("health --json", code=6).json["problems"]
        assert (problem["kind"], "placed" in sagaops(problem["command"]).out) == ("running", True)
        sagaops("health --max-running 10m")
        assert re.search(r'^sagaops_running_seconds{saga="Order"} 36\d', sagaops("metrics").out, re.M)


async def test_the_console_shows_a_step_that_has_run_for_too_long(sqlite_url):
    with hung_for_six_minutes(sqlite_url) as app:
        async with opened(app.operator) as console:
            await console.sees("Order 'a' has been running placed for 6")
            await console.sees("longest step 6m")


def test_a_worker_process_leaves_after_its_grace_although_a_thread_of_a_pool_hangs(monkeypatch):
    Path("exports.py").write_text(HANGS_IN_A_POOL)
    monkeypatch.setenv("SAGAOPS_APP", "exports:app")
    sagaops("migrate")
    sagaops("""publish asked --data '{"id": "a"}'""")
    with Terminal("worker --grace 0.3s") as worker:
        wait_until(Path("reached").exists)
        worker.process.send_signal(signal.SIGTERM)
        assert worker.finish() == 0
        assert "Stopping. Waiting" in worker.text
    assert shown("a")["retrying"]
