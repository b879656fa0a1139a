"""Publishing by hand. It routes by the stored definitions, and writes its audit entry in the same transaction."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.decisions.erasure import ERASED, without_words
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import published
from sagaops_engine.decisions.routing import bare_rows_for, rows_for
from sagaops_engine.errors import suggestion
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.command_lines import CommandLine, command_line, option
from sagaops_engine.operating.shared.session import OperatorSession, checked_reason
from sagaops_engine.store import publishing, versions
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.publishing import Delivered, Receipt, receipts_of
from sagaops_engine.values import headers as header_values

_CONFLICT = "An event with the same name and id came first, with another payload or event_id. The first one counts."


class PublishResult(Struct, frozen=True):
    """True if some consumer accepted the event."""

    event: str
    receipts: list[Receipt]
    warnings: tuple[str, ...]
    obstacles: tuple[str, ...]
    """Why no live worker can take it."""
    command_line: CommandLine
    operation_id: int | None = None
    """Its entry in the audit trail. A dry run has none."""

    def __bool__(self) -> bool:
        return any(receipt.outcome == "accepted" for receipt in self.receipts)


class EventChecker:
    """Checks events against the consumers that there were when it was made, without the database."""

    def __init__(self, session: OperatorSession) -> None:
        self._session = session
        with session.reading() as snapshot:
            self._routes = versions.current_routes(snapshot.database, snapshot.connection)
            self.traced_keys = snapshot.added_secret_keys
            """The added secret words, for whoever then publishes the events."""
        self.handled = dict.fromkeys((*self._routes.consumers, *session.catalog.recipients))
        """The names of the events that have a consumer."""

    def recipients(self, event: str, payload: object, event_id: object = None, headers: object = None) -> list[str]:
        """Raises what publishing would for bad input."""
        rows = bare_rows_for(self._routes, to_publication(self._session, event, payload, event_id, headers))
        return [row.saga for row in rows if row.reason is None]


def to_publication(
    session: OperatorSession, event: str, payload: object, event_id: object, headers: object
) -> Publication:
    publication = published(session.catalog, event, payload, event_id)
    if headers is not None:
        publication.headers = header_values.encode(header_values.checked(headers))
    return publication


def publish_by_hand(
    session: OperatorSession, publication: Publication, reason: str | None, dry_run: bool
) -> PublishResult:
    reason, operation_id = checked_reason(reason), None
    with session.reading() if dry_run else session.writing() as snapshot:
        database, connection = snapshot.database, snapshot.connection
        routes, publication.traced_keys = versions.current_routes(database, connection), snapshot.added_secret_keys
        if dry_run:
            delivered = publishing.foresee(database, connection, rows_for(routes, publication))
        else:
            (delivered,) = publishing.publish(database, connection, [publication], snapshot.now)
            operation_id = _record(session, snapshot, publication, delivered, reason)
        receipts = receipts_of([delivered])
        recipients = dict.fromkeys(receipt.saga for receipt in receipts if receipt.outcome in ("accepted", "duplicate"))
        obstacles = tuple(dict.fromkeys(filter(None, (obstacle(snapshot, saga) for saga in recipients))))
        warnings = tuple(_warnings(snapshot, publication, delivered))
    data = option("--data", session.masker.text(publication.payload, publication.secrets))
    for name, value in header_values.shown(publication.headers, session.masker).items():
        data += option("--header", f"{name}={value}")
    options = (*option("--event-id", publication.event_id), *option("--reason", reason))
    line = command_line("publish", publication.name, *data, *options)
    return PublishResult(publication.name, receipts, warnings, obstacles, line, operation_id)


def _record(
    session: OperatorSession, snapshot: Snapshot, publication: Publication, delivered: Delivered, reason: str | None
) -> int:
    rows = [(row, outcome) for row, outcome in delivered if row.reason is None]
    erased = [row.correlation_id for row, outcome in rows if outcome == "erased" and row.correlation_id]
    reason = reason and without_words(reason, erased)
    rows = [(replace(row, correlation_id=ERASED) if outcome == "erased" else row, outcome) for row, outcome in rows]
    whom = ", ".join(f"{row.saga} {row.correlation_id}".strip() for row, _ in rows)
    description = f"{publication.name} to {whom or 'nobody'}"
    items = [
        (row.saga, row.correlation_id, reading.id_of_event(snapshot, row), None)
        if outcome == "accepted"
        else (row.saga, row.correlation_id, None, ERASED if outcome == "erased" else f"It was a {outcome}.")
        for row, outcome in rows
    ]
    return writing.record_operation(snapshot, session.actor, "publish", reason, description, items)


def _warnings(snapshot: Snapshot, publication: Publication, delivered: Delivered) -> Iterator[str]:
    name = publication.name
    if any(outcome == "erased" for _, outcome in delivered):
        yield f"{name} is for an instance that was erased, so it is not stored for that one."
    elif not any(row.saga for row, _ in delivered):
        heard = {event for outline in snapshot.outlines.values() for event in outline.steps_for}
        yield f"Nothing handles {name}. It is kept as unrouted. {suggestion(name, sorted(heard))}".strip()
    elif all(row.reason for row, _ in delivered):
        yield f"{name} carries no id that its recipients look for, so it is kept as ignored."
    if any(outcome == "conflict" for _, outcome in delivered):
        yield _CONFLICT
    yield from (row.detail.unroutable for row, _ in delivered if row.detail.unroutable)
