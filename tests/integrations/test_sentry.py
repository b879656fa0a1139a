"""The manual's Sentry hook, with the real SDK and a transport that sends nothing."""

import asyncio
import re
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import sentry_sdk
from sentry_sdk.transport import Transport

from sagaops import App, Saga, start_with
from tests.engine.shop import NO_RETRY, Gate

PAGE = Path(__file__).parents[2] / "docs" / "hooks.md"
IDS = ["a", "b", "c", "d"]


@pytest.fixture
def reports():
    events = []

    class Keeping(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    with sentry_sdk.isolation_scope():
        sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Keeping, auto_enabling_integrations=False)
        yield events
        sentry_sdk.get_client().close()
        sentry_sdk.get_global_scope().set_client(None)


def drain(url, step, concurrency, **settings):
    """With the hook that the manual's example makes."""
    example = {"contextmanager": contextmanager, "App": lambda *_, **given: given, "Invoice": None, "Services": dict}
    exec(re.search(r"## Sentry.*?```python\n(.*?)```", PAGE.read_text(), re.S)[1], example)
    members = {"correlate_by": "id", "finish_with": "done", "retry_policy": NO_RETRY, "go": start_with("go")(step)}
    app = App(url, [type("Job", (Saga,), members)], around_step=example["app"]["around_step"], **settings)
    app.publish_many([("go", {"id": id}) for id in IDS])
    app.worker(concurrency).work(drain=True)


def leave_traces(saga):
    sentry_sdk.set_tag(f"seen_by_{saga.correlation_id}", "yes")
    sentry_sdk.add_breadcrumb(category="step", message=saga.correlation_id)


@pytest.mark.parametrize("concurrency", [1, len(IDS)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_report_has_the_tags_and_breadcrumbs_of_its_own_instance_alone(sqlite_url, reports, concurrency, is_async):
    threads, tasks = threading.Barrier(concurrency, timeout=30), asyncio.Barrier(concurrency)

    def step(self, payload):
        leave_traces(self)
        threads.wait()
        raise KeyError(self.correlation_id)

    async def async_step(self, payload):
        leave_traces(self)
        await tasks.wait()
        raise KeyError(self.correlation_id)

    drain(sqlite_url, async_step if is_async else step, concurrency)
    assert sorted(report["tags"]["correlation_id"] for report in reports) == IDS
    for report in reports:
        id = report["exception"]["values"][-1]["value"].strip("'")
        assert report["tags"] == {"saga": "Job", "correlation_id": id, "step": "go", f"seen_by_{id}": "yes"}
        assert [crumb["message"] for crumb in report["breadcrumbs"]["values"]] == [id]


def test_a_step_that_hangs_is_reported(sqlite_url, reports):
    gate = Gate()
    drain(sqlite_url, lambda self, payload: gate.pass_through(), len(IDS), time_limit=0.1)
    found = {report["tags"]["correlation_id"]: report["exception"]["values"][-1]["type"] for report in reports}
    gate.open()
    assert found == dict.fromkeys(IDS, "StepTimeout")
