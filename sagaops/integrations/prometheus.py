"""Metrics in Prometheus's format: the ledger's as an operator sees it, and one worker's steps."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sagaops_engine.errors import ConfigurationError, SagaopsError
from sagaops_engine.operating import Operator, Overview, ServiceStatus
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.worker import Worker
from sagaops_engine.settings import ActiveAttempt

_STEP_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120)
_COUNTS = {
    "suspended": "Instances and reactions with a failed or in-doubt row.",
    "stalled": "Instances with an early event that has waited longer than stall_after.",
    "retrying": "Instances and reactions that are between attempts.",
    "rolling_back": "Instances that are being undone.",
    "in_doubt": "Commands that may or may not have happened.",
    "stranded": "Instances whose state or compensation is gone from the code.",
    "unacknowledged": "Late, conflicting and other rows that wait for ack.",
    "depth_refusals": "Commands that were refused for lying deeper than max_depth, and wait for ack.",
}
_SERVICE_GAUGES: tuple[tuple[str, str, Callable[[ServiceStatus], float]], ...] = (
    ("up", "0 while it is down.", lambda each: not each.is_down),
    ("paused", "1 while it is paused.", lambda each: each.condition == "paused"),
    (
        "changed_timestamp_seconds",
        "When it last went down, was paused or came back, or else 0.",
        lambda each: each.since.timestamp() if each.since else 0,
    ),
    ("waiting", "Rows that wait for it.", lambda each: each.waiting.value),
    ("running", "Calls that are under way.", lambda each: each.running),
)


def metrics_text(operator: Operator) -> str:
    """The ledger's metrics. Raises if it cannot be read."""
    return generate_latest(_OverviewCollector(operator.overview(exact=True))).decode()


@contextmanager
def serving_metrics(operator: Operator, worker: Worker, port: int, host: str = "127.0.0.1") -> Iterator[int]:
    """Serves the ledger's metrics and the worker's over HTTP. Gives the port, which the system picks for 0."""
    registry = CollectorRegistry()
    registry.register(LedgerCollector(operator))
    observe_steps(worker, registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigurationError(f"Metrics cannot be served on {host}:{port}: {cause}. Choose another.") from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def observe_steps(worker: Worker, registry: CollectorRegistry) -> None:
    """Counts and times every attempt that the worker makes."""
    attempts = Counter("sagaops_steps", "Attempts by this worker.", ("saga", "step", "outcome"), registry=registry)
    seconds = Histogram(
        "sagaops_step_duration_seconds",
        "Time in user code.",
        ("saga", "step"),
        buckets=_STEP_SECONDS,
        registry=registry,
    )

    @contextmanager
    def measure(attempt: ActiveAttempt) -> Iterator[None]:
        started = time.monotonic()

        def record(error: BaseException | None) -> None:
            attempts.labels(attempt.saga, attempt.name, "returned" if error is None else "raised").inc()
            seconds.labels(attempt.saga, attempt.name).observe(time.monotonic() - started)

        attempt.add_done_callback(record)
        yield

    worker.add_hook(measure)


class LedgerCollector(Collector):
    """Reads the ledger at each scrape. If it cannot, `sagaops_ledger_up` is 0 and the other metrics still get out."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def describe(self) -> list[Metric]:
        """Empty, so that registering it reads nothing."""
        return []

    def collect(self) -> Iterator[Metric]:
        try:
            overview = self._operator.overview(exact=True)
        except SagaopsError as error:
            log.warning("A scrape goes without the ledger's metrics. %s", error)
            yield _ledger_up(0)
        else:
            yield from _OverviewCollector(overview).collect()


class _OverviewCollector(Collector):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        overview, sagas = self._overview, self._overview.sagas
        yield _ledger_up(1)
        yield GaugeMetricFamily("sagaops_workers", "Live workers.", overview.live_workers)
        yield GaugeMetricFamily("sagaops_unrouted", "Events that nobody handles.", overview.unrouted.value)
        by_state = {(saga.name, state): count for saga in sagas for state, count in saga.states.items()}
        yield _gauge("instances", "Instances in each state.", ("saga", "state"), by_state)
        for name, meaning in _COUNTS.items():
            yield _by_saga(name, meaning, {saga.name: getattr(saga, name) for saga in sagas})
        yield _by_saga("due", "Rows that wait for a worker.", {saga.name: saga.due.value for saga in sagas})
        yield _by_saga("lag_seconds", "The age of the oldest due row.", {saga.name: saga.lag or 0 for saga in sagas})
        longest = {saga.name: saga.longest_running or 0 for saga in sagas}
        yield _by_saga("running_seconds", "How long the oldest attempt that is under way has run.", longest)
        yield _by_saga("paused", "1 while it is paused.", {saga.name: bool(saga.paused_since) for saga in sagas})
        for name, meaning, value_of in _SERVICE_GAUGES if overview.services else ():
            values = {(each.name,): value_of(each) for each in overview.services}
            yield _gauge(f"service_{name}", meaning, ("service",), values)


def _ledger_up(value: int) -> Metric:
    return GaugeMetricFamily("sagaops_ledger_up", "1 if the ledger could be read.", value)


def _by_saga(name: str, meaning: str, values: dict[str, float]) -> Metric:
    return _gauge(name, meaning, ("saga",), {(saga,): value for saga, value in values.items()})


def _gauge(name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"sagaops_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
