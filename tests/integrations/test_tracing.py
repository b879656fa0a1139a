"""OpenTelemetry, with a real tracer and its in-memory exporter."""

import json
import subprocess
import sys

import pytest
from opentelemetry import baggage, context

from sagaops import App, Refused, Saga, start_with
from sagaops.integrations.opentelemetry import instrument
from tests.cli.driving import sagaops
from tests.engine.shop import NO_RETRY, Gate, Script, domain_of
from tests.integrations import traced_shop
from tests.integrations.traced_shop import Order, Recorder


@pytest.fixture
def make_traced(sqlite_url):
    def make(step=lambda self, payload: None, **settings):
        members = {"correlate_by": "id", "finish_with": "done", "retry_policy": NO_RETRY}
        saga = type("Job", (Saga,), members | {"go": start_with("go")(lambda self, payload: step(self, payload))})
        app = App(sqlite_url, [saga], **settings)
        return app, Recorder(app)

    return make


def span_id(span):
    return span["context"]["span_id"]


def links(span):
    return [span_id(link) for link in span["links"]]


def family(spans):
    """Each span's name and its parent's."""
    names = {span_id(span): span["name"] for span in spans}
    return [(span["name"], names.get(span["parent_id"])) for span in spans]


def test_one_trace_leads_from_the_request_to_the_compensation_in_another_process(sqlite_url):
    app = App(sqlite_url, [Order])
    recorder = Recorder(app)
    with recorder.span("POST /orders"):
        app.publish("placed", {"id": "a"})
    worker = subprocess.run([sys.executable, traced_shop.__file__, sqlite_url], capture_output=True, check=True)
    publish, request, failed, retried, staged, _ = spans = recorder.spans() + json.loads(worker.stdout)
    assert family(spans) == [
        ("publish placed", "POST /orders"),
        ("POST /orders", None),
        ("process placed", "publish placed"),
        ("process placed", "publish placed"),
        ("process charged", "process placed"),
        ("process refund", "process placed"),
    ]
    (trace_id,) = {span["context"]["trace_id"].removeprefix("0x") for span in spans}
    assert [span["status"]["status_code"] for span in spans[2:]] == ["ERROR", "UNSET", "UNSET", "UNSET"]
    assert (failed["attributes"]["error.type"], staged["parent_id"]) == ("ConnectionError", span_id(retried))
    assert (publish["kind"], request["kind"]) == ("SpanKind.PRODUCER", "SpanKind.INTERNAL")
    assert (retried["kind"], links(retried)) == ("SpanKind.CONSUMER", [span_id(publish)])
    assert retried["attributes"] == {
        "messaging.system": "sagaops",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "placed",
        "messaging.consumer.group.name": "Order",
        "messaging.message.conversation_id": "a",
        "messaging.message.id": "1",
        "messaging.sagaops.kind": "step",
        "messaging.sagaops.attempt": 2,
    }
    assert trace_id in sagaops("show", "a", "--db", sqlite_url).out
    assert json.loads(sagaops("show", "a", "--db", sqlite_url, "--json").out)["trace_ids"] == [trace_id]


def test_each_step_is_in_its_own_requests_trace_with_its_baggage(make_traced):
    seen = {}
    app, recorder = make_traced(lambda self, payload: seen.update({payload["id"]: baggage.get_baggage("user")}))
    instrument(app)  # A second call adds no second span.
    for id in "ab":
        token = context.attach(baggage.set_baggage("user", id))
        app.publish("go", {"id": id})
        context.detach(token)
    with recorder.span("celery task"):
        app.drain()
    first, second, *steps, _ = recorder.spans()
    assert seen == {"a": "a", "b": "b"}
    assert {step["attributes"]["messaging.message.conversation_id"]: step["parent_id"] for step in steps} == {
        "a": span_id(first),
        "b": span_id(second),
    }


async def test_a_batch_has_one_span_and_a_callers_own_context_stays(make_traced):
    app, recorder = make_traced()
    given = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    await app.publish_many_async([("go", {"id": 1}), ("unheard", {})], headers=given)
    app.drain()
    batch, step = recorder.spans()
    assert (batch["name"], batch["kind"], links(batch)) == ("publish", "SpanKind.CLIENT", ["0x" + "cd" * 8])
    assert batch["attributes"]["messaging.batch.message_count"] == 2
    assert (step["parent_id"], app.operator.find(1).history()[0].trace_id) == ("0x" + "cd" * 8, "ab" * 16)


def test_a_dispatch_holds_its_reactions_and_a_refusal_is_no_error(make_traced):
    script = Script()
    bank = domain_of(script, {"Open": ["Opened"], "Greet": []})
    bank.policy("Welcome", on="Opened", trigger="Greet")
    app, recorder = make_traced(domains=[bank])
    app.dispatch("Open")
    script.refuses("Open")
    with pytest.raises(Refused):
        app.dispatch("Open")
    command, sending = ("process Bank::Open", "dispatch Bank::Open"), ("dispatch Bank::Open", None)
    spans = recorder.spans()
    assert family(spans) == [command, ("process Bank::Greet", "process Bank::Open"), sending, command, sending]
    assert links(spans[1]) == [span_id(spans[0]), span_id(spans[2])]
    assert {span["status"]["status_code"] for span in spans} == {"UNSET"}


def test_no_secret_is_exported_with_an_error(make_traced):
    app, recorder = make_traced(lambda self, payload: int(payload["password"]))
    app.publish("go", {"id": 1, "password": "swordfish42"})
    app.drain()
    step = recorder.spans()[1]
    assert "invalid literal" in step["events"][0]["attributes"]["exception.stacktrace"]
    assert "swordfish42" not in json.dumps(step)


def test_the_span_of_a_step_that_hangs_ends_at_its_time_limit(make_traced):
    gate = Gate()
    app, recorder = make_traced(lambda self, payload: gate.pass_through(), time_limit=0.1)
    app.publish("go", {"id": 1})
    app.drain()
    step = recorder.spans()[1]
    gate.open()
    assert step["attributes"]["error.type"].endswith("StepTimeout")
