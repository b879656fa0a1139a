"""Traces publishing and steps, under OpenTelemetry's conventions for messaging spans."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MappingProxyType

from sagaops_engine.app import App
from sagaops_engine.errors import ConfigurationError, Refused
from sagaops_engine.runtime.publisher import Sending
from sagaops_engine.settings import ActiveAttempt

try:
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace import Link, Span, SpanKind, StatusCode
except ImportError as error:
    raise ConfigurationError(
        "Tracing needs the opentelemetry extra. In a checkout of sagaops, run: pip install '.[opentelemetry]'"
    ) from error

_SYSTEM = MappingProxyType({"messaging.system": "sagaops"})


def instrument(app: App, *, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Gives each publish, dispatch and attempt a span. Call it in every process, before a worker is made.

    It uses the global propagator, and the global provider unless it is given one. A second call changes nothing.
    """
    if not any(isinstance(getattr(hook, "__self__", None), _Tracing) for hook in app.publish_hooks):
        tracing = _Tracing(trace.get_tracer("sagaops", tracer_provider=tracer_provider))
        app.publish_hooks = (tracing.around_publish, *app.publish_hooks)
        app.add_hook(tracing.around_step)


class _Tracing:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def around_publish(self, sending: Sending) -> Iterator[None]:
        attributes: dict[str, str | int] = {
            **_SYSTEM,
            "messaging.operation.name": sending.operation,
            "messaging.operation.type": "send",
        }
        name = sending.operation
        if len(set(sending.names)) == 1:
            name, attributes["messaging.destination.name"] = f"{name} {sending.names[0]}", sending.names[0]
        if sending.is_batch:
            attributes["messaging.batch.message_count"] = len(sending.names)
        # A context that the caller has put in the headers stays, and this span is then not the message's producer.
        given = _link_to(propagate.extract(sending.headers, context.Context()))
        kind = SpanKind.CLIENT if given else SpanKind.PRODUCER
        span = self._tracer.start_span(name, kind=kind, attributes=attributes, links=given)
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            if not given:
                for header, value in _current_headers().items():
                    sending.headers.setdefault(header, value)
            try:
                yield
            except Refused:  # A business answer.
                raise
            except Exception as error:
                # Without its text, which may quote a command's secrets. The command's own span has that, masked.
                span.set_attribute("error.type", _type_of(error))
                span.set_status(StatusCode.ERROR)
                raise

    @contextmanager
    def around_step(self, attempt: ActiveAttempt) -> Iterator[None]:
        ambient, creation = context.get_current(), propagate.extract(attempt.headers, context.Context())
        links = _link_to(creation)
        if links and (ambient_links := _link_to(ambient)):
            links += [each for each in ambient_links if each.context.span_id != links[0].context.span_id]
        attributes: dict[str, str | int] = {
            **_SYSTEM,
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": attempt.name,
            "messaging.consumer.group.name": attempt.saga,
            "messaging.message.conversation_id": attempt.correlation_id,
            "messaging.message.id": str(attempt.row_id),
            "messaging.sagaops.kind": attempt.kind,
            "messaging.sagaops.attempt": attempt.attempt,
        }
        parent = creation if links else propagate.extract(attempt.headers, ambient)
        span = self._tracer.start_span(f"process {attempt.name}", parent, SpanKind.CONSUMER, attributes, links)
        # Not on the way out of this block, which a step that hangs never reaches.
        attempt.add_done_callback(lambda error: _end(span, error, attempt.mask))
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            attempt.staged_headers.update(_current_headers())
            yield
        finally:
            context.detach(token)


def _current_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


def _link_to(found: context.Context) -> list[Link]:
    """A link to its span, if it has one."""
    span_context = trace.get_current_span(found).get_span_context()
    return [Link(span_context)] if span_context.is_valid else []


def _end(span: Span, error: BaseException | None, mask: Callable[[str], str]) -> None:
    """It writes the exception's event itself, because `record_exception` would export secrets unmasked."""
    try:
        if error is not None and span.is_recording():
            span.set_attribute("error.type", _type_of(error))
            message, stack = mask(str(error)), mask("".join(traceback.format_exception(error)))
            span.set_status(StatusCode.ERROR, message)
            details = {"exception.type": _type_of(error), "exception.message": message, "exception.stacktrace": stack}
            span.add_event("exception", details)
    finally:
        span.end()


def _type_of(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
