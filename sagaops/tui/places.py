"""The places that links and keys open: a view, with its filter and cursor."""

from typing import Final, NamedTuple

from textual.message import Message

from sagaops_engine.operating import RollbackReason, quote

STALLED_SCOPES: Final = {
    "Early": "status:stalled",
    "Late": "attention:late",
    "Conflicts": "attention:conflict",
    "Unrouted": "status:discarded reason:unrouted",
    "Unwound": "attention:defect",
    "To check": "attention:uncommitted,abandoned,child,depth",
}


class Place(NamedTuple):
    view: str
    filter: str = ""
    scope: str | None = None
    saga: str | None = None
    """The saga that it is about, if that is one."""
    key: str | None = None
    """What the cursor lands on: a failure group, an operation, a service, or the instance whose path is drawn."""


class Go(Message):
    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place


def instances_of(saga: str | None, *terms: str) -> Place:
    return Place("instances", _filter(saga, terms), saga=saga)


def rows_of(saga: str | None, *terms: str) -> Place:
    return Place("events", _filter(saga, terms), saga=saga)


def in_state(saga: str, state: str | None, *terms: str) -> Place:
    return instances_of(saga, f"state:{quote(state)}" if state else "is:unstarted", *terms)


def rolled_back_for(reason: RollbackReason, minutes: int) -> Place:
    """The totals name no instance, so this is the nearest filter. It may also match those of a similar reason."""
    if reason.command:  # A process may go on to a state of its own after it has unwound, so only the row tells.
        status = "status:refused" if reason.trigger == "refusal" else "status:failed"
        return rows_of(reason.saga, f"name:{quote(reason.command)}", status)
    mention = [f"reason:{quote(reason.mention)}"] if reason.mention else []
    return instances_of(reason.saga, "is:rolled_back,rolling_back", f"entered:<{minutes}m", *mention)


def waiting_for(service: str) -> Place:
    """No filter names a service, so it lists the rows that wait for any."""
    return Place("events", "is:awaiting_service", key=service)


def exactly(correlation_id: str) -> str:
    return f"id:={quote(correlation_id)}"


def the_row(row_id: int) -> Place:
    return rows_of(None, f"row:{row_id}")


def _filter(saga: str | None, terms: tuple[str, ...]) -> str:
    return " ".join((f"saga:{quote(saga)}", *terms) if saga else terms)
