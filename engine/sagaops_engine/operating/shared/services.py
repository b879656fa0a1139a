"""Each outside service: whether it is up, since when, its last error, and how much waits for it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from sagaops_engine.decisions.services.rows import pause_name
from sagaops_engine.decisions.services.state import ServiceState
from sagaops_engine.operating.shared.command_lines import CommandLine, command_line
from sagaops_engine.operating.shared.paging import Count
from sagaops_engine.operating.shared.row_text import when
from sagaops_engine.operating.shared.wording import span
from sagaops_engine.store.operating import reading, services
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import from_datetime

WAITING_CAP = 100_000


class ServiceStatus(Struct, frozen=True, kw_only=True):
    name: str
    condition: Literal["up", "recovering", "down", "paused"]
    """`recovering` while its work returns gradually."""
    since: datetime | None
    """When it went down, was paused or came back. None if it has always been up."""
    is_down: bool
    """It may be down and paused at once."""
    last_error: str | None
    """The last `down_on` error."""
    waiting: Count
    running: int
    next_probe_at: datetime | None
    """None unless it is down, not paused, and a row can serve as the probe."""
    needs_operator: bool
    """It is down, and only `once` commands wait, so no probe will find that it is back."""
    retry_at: datetime | None
    """Until when a RetryAfter has it wait."""
    concurrency: int | None
    per_second: float | None

    def summary(self, now: datetime) -> str:
        """All of it in one line. The error comes last, where a narrow screen cuts."""
        since = f" for {_between(self.since, now)}" if self.since else ""
        parts = [f"{self.name} {self.condition}{since}", f"{self.waiting} waiting"]
        if self.needs_operator:
            parts.append("all once commands, so it gets no probe")
        elif self.next_probe_at and self.next_probe_at > now:
            parts.append(f"next probe in {_between(now, self.next_probe_at)}")
        elif self.next_probe_at:
            parts.append("probing" if self.running else "next probe is due")
        elif self.retry_at:
            parts.append(f"it asked for no calls for another {_between(now, self.retry_at)}")
        elif self.running:
            parts.append(f"{self.running:,} running")
        return ", ".join(parts) + (f": {self.last_error}" if self.is_down and self.last_error else "")

    @property
    def is_holding_work(self) -> bool:
        """Whether more than its limits keeps work from running."""
        return self.condition in ("down", "paused")

    @property
    def command_line(self) -> CommandLine:
        """What an operator would run next."""
        is_for_operator = self.needs_operator or self.condition == "paused"
        return command_line("unpause", self.name) if is_for_operator else command_line("status")


def _between(start: datetime, end: datetime) -> str:
    return span(max(0, from_datetime(end) - from_datetime(start)))


def service_status(snapshot: Snapshot, name: str, cap: int = WAITING_CAP) -> ServiceStatus:
    state, running = services.read_state(snapshot, name)
    once, others = (services.count_waiting(snapshot, name, cap + 1, once=once) for once in (True, False))
    paused_since, is_down = snapshot.pauses.get(pause_name(name)), state.down_since is not None
    limits = snapshot.services.get(name)
    is_recovering = state.ramp is not None and bool(once or others)
    can_probe = is_down and not paused_since and (others or state.probe_row)
    return ServiceStatus(
        name=name,
        condition="paused" if paused_since else "down" if is_down else "recovering" if is_recovering else "up",
        since=when(paused_since or state.down_since or state.up_since),
        is_down=is_down,
        last_error=_last_error(snapshot, state),
        waiting=Count.up_to(cap, once + others),
        running=running,
        next_probe_at=when(max(state.next_probe_at, state.wait_until)) if can_probe else None,
        needs_operator=is_down and bool(once) and not (others or state.probe_row),
        retry_at=when(state.wait_until) if state.wait_until > snapshot.now else None,
        concurrency=limits.concurrency if limits else None,
        per_second=limits.per_second if limits else None,
    )


def _last_error(snapshot: Snapshot, state: ServiceState) -> str | None:
    """It is read from its row, so that it is masked with that instance's secrets, and goes when that is pruned."""
    if state.last_failure is None:
        return None
    row_id, ended_at = state.last_failure
    for row in reading.shown_rows(snapshot, [row_id]).values():
        tries = [each for each in row.detail.tries if each.at >= ended_at] or row.detail.tries[-1:]
        for attempt in tries[:1]:
            return f"{attempt.error_type}: {attempt.message}" if attempt.message else attempt.error_type
    return None
