"""A service as `status` and `health` show it."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from sagaops.cli.output.records import record_of
from sagaops.presenting.labels import label
from sagaops.presenting.passwords import without_passwords

if TYPE_CHECKING:
    from sagaops.cli.session import Session
    from sagaops_engine.operating import ServiceStatus


def service_record(service: "ServiceStatus") -> dict[str, Any]:
    counted = {"waiting": service.waiting.value, "waiting_capped": service.waiting.capped}
    return record_of(service) | counted | {"last_error": service.last_error and without_passwords(service.last_error)}


def service_line(session: "Session", service: "ServiceStatus", now: datetime, indent: str = "") -> None:
    """One line, and the command to run if the service waits for an operator."""
    _, sign, tone = label(service.condition)
    session.stdout.prose(service.summary(now), "", (f"{indent}{sign} ", tone))
    if service.needs_operator or service.condition == "paused":
        session.stdout.line(f"{indent}  ", (session.next_command(service.command_line), "quiet"))
