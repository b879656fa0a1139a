"""An application on Celery, for real workers to import. Each try of a step leaves a line in the file `ran`."""

import os
import signal
import time
from pathlib import Path

from celery import Celery

from sagaops import FAIL, App, RetryPolicy, Saga, during, start_with
from sagaops.integrations.celery import install


def note(line):
    with Path("ran").open("a") as ran:
        ran.write(line + "\n")


def is_first(mark):
    was_seen = Path(mark).exists()
    Path(mark).touch()
    return not was_seen


class Parcel(Saga):
    correlate_by, finish_with = "id", "delivered"
    retry_policy = RetryPolicy(base=0.1, cap=0.1)

    @start_with("sent")
    def send(self, payload):
        note(f"{self.correlation_id} sent")
        if self.correlation_id == "flaky" and is_first("flaked"):
            raise ConnectionError
        if self.correlation_id == "fatal" and is_first("died"):
            os.kill(os.getpid(), signal.SIGKILL)
        while self.correlation_id == "slow" and not Path("may end").exists():
            time.sleep(0.01)

    @during("under_way", on="received", timeout=30 * 86400, on_timeout=FAIL)
    def receive(self, payload):
        note(f"{self.correlation_id} received")


class Hanger(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("hang", time_limit=0.2, retry_policy=RetryPolicy(base=0))
    def hang(self, payload):
        if is_first(f"hung {self.correlation_id}"):
            time.sleep(600)
        self.context["process"] = os.getpid()


def make(database, broker, poll):
    app, celery = (
        App(database, [Parcel, Hanger], lease=2, sweep_interval=poll),
        Celery(broker=broker, set_as_current=False),
    )
    install(celery, app, poll=poll, concurrency=8)
    return app, celery


if "FLEET_DATABASE" in os.environ:
    app, celery = make(os.environ["FLEET_DATABASE"], os.environ["FLEET_BROKER"], poll=0.5)
