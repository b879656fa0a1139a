"""A traced shop. As a program, it drains a ledger and prints the spans that its own exporter has gathered."""

import json
import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sagaops import App, RetryPolicy, Saga, compensation, during, start_with
from sagaops.integrations.opentelemetry import instrument

tries = []


class Order(Saga):
    correlate_by = "id"
    finish_with = "shipped"

    @start_with("placed", compensate="refund", retry_policy=RetryPolicy(base=0))
    def charge(self, payload):
        tries.append(payload)
        if len(tries) == 1:
            raise ConnectionError("the gateway is down")
        self.publish("charged", payload)

    @during("packing", on="charged")
    async def pack(self, payload):
        self.fail("out of stock")

    @compensation
    def refund(self):
        pass


class Recorder:
    """A real tracer that keeps its spans."""

    def __init__(self, app):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        instrument(app, tracer_provider=provider)
        self.span = provider.get_tracer("shop").start_as_current_span

    def spans(self):
        return [json.loads(span.to_json()) for span in self._exporter.get_finished_spans()]


if __name__ == "__main__":
    app = App(sys.argv[1], [Order])
    recorder = Recorder(app)
    app.drain()
    print(json.dumps(recorder.spans()))
