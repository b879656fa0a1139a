"""An event on its way into the ledger."""

from uuid import uuid4

from msgspec import Struct

from sagaops_engine.decisions.rows import UNADDRESSED, Kind, Row, Status, event_key


class Publication(Struct, eq=False, gc=False):
    """One checked event. `routing.rows_for` adds the consumers that only the ledger knows, just before it is stored."""

    name: str
    payload: str
    event_id: str | None
    cause: Row | None = None
    """The row whose step or command staged it."""
    is_emitted: bool = False
    """It comes from a command."""
    qualified_name: str | None = None
    rows: list[Row] = []
    """For the consumers in the publisher's own code."""
    headers: str | None = None
    """As JSON text, in place of those of its cause."""
    lag: int = 0
    """That of the parent or child whose step staged it."""
    secrets: str | None = None
    """As `Detail.secrets`."""
    traced_keys: tuple[str, ...] = ()
    """As in `Settings`, for an event from outside."""
    stored_for: tuple[str, ...] = ()
    """The consumers whose rows an earlier try has committed."""
    _random_id: str | None = None

    def random_id(self) -> str:
        """For keys that need one. It is drawn once, so that a second try finds the rows of the first."""
        self._random_id = self._random_id or uuid4().hex
        return self._random_id

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.qualified_name) if self.qualified_name else (self.name,)


def staged_id(cause: Row, number: int) -> str:
    """The event_id of the nth event of a step or command: the same on every try."""
    key = cause.idempotency_key
    # A `dispatch` may use a key again once it is pruned, and a consumer may still remember the first call's events.
    return f"{key}-{cause.id}-{number}" if key == cause.cascade_id else f"{key}-{number}"


def discarded(
    consumer: str, name: str, publication: Publication, reason: str, correlation_id: str = UNADDRESSED
) -> Row:
    row = event_row(
        consumer, correlation_id, event_key(name, publication.event_id or publication.random_id()), name, publication
    )
    row.status, row.reason = Status.DISCARDED, reason
    return row


def event_row(consumer: str, correlation_id: str, key: str, name: str, publication: Publication) -> Row:
    return Row(consumer, correlation_id, key, Kind.EVENT, name, publication.payload, event_id=publication.event_id)


def follow(row: Row, cause: Row | None) -> Row:
    """Links a new row to its cause, if it has one. A reaction is one deeper than it."""
    if cause:
        row.caused_by(cause)
        row.depth += row.kind == Kind.COMMAND
    return row
