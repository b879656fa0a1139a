"""Holds an overview against thresholds."""

from collections.abc import Iterator

from msgspec import Struct

from sagaops_engine.errors import InputError
from sagaops_engine.operating.shared.command_lines import CommandLine, command_line
from sagaops_engine.operating.shared.wording import span
from sagaops_engine.operating.status.overview import Overview, RunningTry, SagaStatus
from sagaops_engine.operating.status.rollback_reasons import WAVE_MINUTES
from sagaops_engine.values.text import counted
from sagaops_engine.values.times import to_micros


class Thresholds(Struct, frozen=True, kw_only=True):
    """The most that is still healthy, over the whole ledger. None turns a check off."""

    suspended: int | None = 0
    in_doubt: int | None = 0
    stranded: int | None = 0
    stalled: int | None = None
    unclaimed_stalled: int | None = None
    """Events that have waited too long for an instance to bind their alias."""
    depth_refusals: int | None = 0
    unacknowledged: int | None = None
    unacknowledged_age: float | None = 900
    """Seconds for which a row may wait for `ack`."""
    lag: float | None = 60
    """Seconds for which work may be due."""
    unattended: float | None = 10
    """Seconds for which work may be due that no live worker can take."""
    running: float | None = 300
    """Seconds for which one try of a step, compensation or command may run."""
    service_down: float | None = 900
    """Seconds for which work may wait for a service that is down. One that no probe can test counts at once."""
    service_paused: float | None = 3600
    """Seconds for which a service may be paused while work waits for it."""
    rollback_wave: int | None = 10
    """Rollbacks of one saga in 15 minutes, when their share of its endings is far above the usual one."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            limit = getattr(self, name)
            if not (limit is None or (isinstance(limit, int | float) and limit >= 0)):
                raise InputError(f"The threshold {name} is a number from 0 up, or None, not {limit!r}.")


class Problem(Struct, frozen=True):
    kind: str
    """The name of the threshold."""
    saga: str
    """For `service_down` and `service_paused`, the service."""
    message: str
    command_line: CommandLine
    """Shows more."""

    @property
    def command(self) -> str:
        return str(self.command_line)


_COUNTED = {
    "suspended": ("instance", "suspended", ("failures",)),
    "in_doubt": ("command", "in doubt", ("events", "--status", "in_doubt")),
    "stranded": ("instance", "stranded by a deploy", ("list", "--where", "is:stranded")),
    "stalled": ("instance", "stalled", ("list", "--stalled")),
    "unclaimed_stalled": (
        "event",
        "stalled for want of an alias",
        ("events", "--where", "is:unclaimed status:stalled"),
    ),
    "depth_refusals": ("command", "refused by max_depth", ("events", "--where", "attention:depth")),
    "unacknowledged": ("row", "waiting for ack", ("events", "--where", "is:unacknowledged")),
}


def problems(overview: Overview, thresholds: Thresholds) -> list[Problem]:
    overview = overview.without_muted()
    return [
        *_counts(overview, thresholds, over_limit=True),
        *_left_unacknowledged(overview, thresholds),
        *_delays(overview, thresholds),
        *long_tries(overview, thresholds),
        *_outages(overview, thresholds),
        *rollback_waves(overview, thresholds),
    ]


def tolerated(overview: Overview, thresholds: Thresholds) -> list[Problem]:
    """What fails no check, and yet will not clear up by itself. An event that nobody handles may be quite ordinary."""
    overview = overview.without_muted()
    found = list(_counts(overview, thresholds, over_limit=False))
    if overview.unrouted.value:
        message = f"Events that nobody handles: {overview.unrouted} unrouted."
        found.append(Problem("unrouted", "", message, command_line("events", "--reason", "unrouted")))
    for saga in overview.sagas:
        if saga.paused_since:
            paused_for = span(to_micros((overview.at - saga.paused_since).total_seconds()))
            message = f"{saga.name} has been paused for {paused_for}."
            found.append(Problem("paused", saga.name, message, command_line("unpause", saga.name)))
    return found


def _exceeds(value: float | None, limit: float | None) -> bool:
    return value is not None and limit is not None and value > limit


def _counts(overview: Overview, thresholds: Thresholds, *, over_limit: bool) -> Iterator[Problem]:
    for kind in _COUNTED:
        if _exceeds(getattr(overview, kind), getattr(thresholds, kind)) == over_limit:
            yield from (_count_in(kind, saga) for saga in overview.sagas if getattr(saga, kind))


def _count_in(kind: str, saga: SagaStatus) -> Problem:
    noun, condition, command = _COUNTED[kind]
    amount = counted(getattr(saga, kind), noun if saga.is_workflow else "row")
    return Problem(
        kind, saga.name, f"{saga.name} has {amount} {condition}.", command_line(*command, "--saga", saga.name)
    )


def _left_unacknowledged(overview: Overview, thresholds: Thresholds) -> Iterator[Problem]:
    for saga in overview.sagas:
        waited = (overview.at - (saga.unacknowledged_since or overview.at)).total_seconds()
        if _exceeds(waited, thresholds.unacknowledged_age):
            rows = counted(saga.unacknowledged, "row")
            message = f"{saga.name} has {rows} waiting for ack, the oldest for {span(to_micros(waited))}."
            command = command_line("events", "--unacknowledged", "--saga", saga.name)
            yield Problem("unacknowledged_age", saga.name, message, command)


def long_tries(overview: Overview, thresholds: Thresholds) -> Iterator[Problem]:
    """One problem for each saga with tries that have run for too long. It names the oldest."""
    by_saga: dict[str, list[RunningTry]] = {}
    for each in overview.running:
        if _exceeds(each.seconds, thresholds.running):
            by_saga.setdefault(each.saga, []).append(each)
    for saga, (oldest, *others) in by_saga.items():
        message = (
            f"{saga} {oldest.correlation_id!r} has been running {oldest.name} for {span(to_micros(oldest.seconds))}."
        )
        if others:
            message += f" {counted(len(others), 'other step')} of it {'is' if len(others) == 1 else 'are'} overdue too."
        yield Problem("running", saga, message, command_line("events", "--status", "running", "--saga", saga))


def rollback_waves(overview: Overview, thresholds: Thresholds) -> Iterator[Problem]:
    for wave in overview.waves:
        if _exceeds(wave.count, thresholds.rollback_wave):
            message = (
                f"{wave.saga} has rolled back {wave.count:,} of {wave.ended:,} in {WAVE_MINUTES} min, "
                f"far more than usual. Most: {wave.reason}."
            )
            yield Problem(
                "rollback_wave", wave.saga, message, command_line("report", "--since", "1h", "--saga", wave.saga)
            )


def _outages(overview: Overview, thresholds: Thresholds) -> Iterator[Problem]:
    limits = {"down": thresholds.service_down, "paused": thresholds.service_paused}
    for service in overview.services:
        if service.waiting.value and (limit := limits.get(service.condition)) is not None:
            seconds = (overview.at - (service.since or overview.at)).total_seconds()
            if seconds >= limit or (service.needs_operator and service.condition == "down"):
                kind = f"service_{service.condition}"
                yield Problem(kind, service.name, service.summary(overview.at), service.command_line)


def _delays(overview: Overview, thresholds: Thresholds) -> Iterator[Problem]:
    """Lag is left out where the oldest work is already reported as unattended."""
    explained: dict[str, float] = {}
    for work in overview.blocked:
        waited = (overview.at - work.since).total_seconds()
        if thresholds.unattended is not None and waited >= thresholds.unattended:
            explained[work.saga] = max(waited, explained.get(work.saga, 0))
            message = f"{work.saga} has had work due for {span(to_micros(waited))} that no live worker can take."
            yield Problem("unattended", work.saga, f"{message} {work.because}", command_line("status"))
    for saga in overview.sagas:
        if _exceeds(saga.lag, thresholds.lag) and _exceeds(saga.lag, explained.get(saga.name, 0)):
            message = f"The oldest work of {saga.name} has been due for {span(to_micros(saga.lag or 0))}."
            yield Problem("lag", saga.name, message, command_line("status"))
