"""An application that passes every limit, quotes passwords in what it says, and is interrupted while it works."""

import itertools
import signal
import time
from functools import reduce

from sqlalchemy import text

from sagaops import App, Dispatch, Domain, Leg, Refused, Saga, during, start_with
from tests.orders import NO_RETRY

APP = "tests.cli.careless:app"
COMPLAINT = "cannot reach postgresql://shop:hunter2@db/shop"
CONTEXTS = {
    "long": lambda: "x" * 5 * 2**20,
    "repeated text": lambda: ["x" * 2**20] * 100_000,
    "repeated key": lambda: [{"x" * 2**20: 1}] * 100_000,
    "repeated number": lambda: [10**4000] * 10**6,
    "deep": lambda: reduce(lambda inner, _: [inner], range(10**6), []),
}
COUNTING = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers) SELECT n FROM numbers"
QUERIES = {
    "generator": lambda *_: ({"n": number} for number in itertools.count()),
    "wide rows": lambda *_: ({"n": f"{number}" * 100_000} for number in itertools.count()),
    "query": lambda connection, _: connection.execute(text(COUNTING)),
}


class Job(Saga):
    correlate_by = "id"
    finish_with = "closed"
    retry_policy = NO_RETRY

    @start_with("opened")
    def open_job(self, payload):
        if self.correlation_id == "raises":
            raise ConnectionError(COMPLAINT)
        if self.correlation_id == "fails":
            self.fail(COMPLAINT)
        if self.correlation_id in CONTEXTS:
            self.context["value"] = CONTEXTS[self.correlation_id]()

    @during("open", on="closed")
    def close_job(self, payload):
        pass


desk = Domain("Desk")


@desk.command("Refuse", effect="local")
def refuse(command, **_):
    raise Refused(COMPLAINT)


@desk.command("Raise", effect="local")
def raise_error(command, **_):
    raise ConnectionError(COMPLAINT)


@desk.command("Emit", emits=["Asked", "Hurried"], effect="local")
def emit(command, event: str):
    command.emit(event, {})


@desk.command("Interrupt", effect="once")
def interrupt(command):
    signal.raise_signal(signal.SIGINT)
    time.sleep(60)


desk.policy("Don't; refuse", on="Asked", trigger="Refuse")
desk.policy("Raising", on="Asked", trigger="Raise")
desk.policy("Interrupting", on="Hurried", trigger="Interrupt")
for name, query in QUERIES.items():
    desk.policy(f"Each of {name}", on=name, trigger="Refuse", for_each=query)
desk.process_manager(
    "Errand",
    correlate_by="id",
    starts_on="Sent",
    ends_on="Back",
    legs=[Leg("Sent", source="new", target="out", dispatch=[Dispatch("Raise", {})])],
)

app = App("own.db", sagas=[Job], domains=[desk])
