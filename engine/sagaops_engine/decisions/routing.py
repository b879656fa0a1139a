"""Who gets an event: every consumer in the publisher's code, and every one that the ledger knows."""

from sagaops_engine.decisions.aliases import note_secrets
from sagaops_engine.decisions.publications import Publication, discarded, follow
from sagaops_engine.decisions.recipients import row_for, row_or_unroutable
from sagaops_engine.decisions.routes import Routes
from sagaops_engine.decisions.rows import NOBODY, UNADDRESSED, Discard, Kind, Row, Status, event_key
from sagaops_engine.decisions.secrets import trace_outside
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values import documents


def rows_for(routes: Routes, publication: Publication) -> list[Row]:
    """A row for each consumer, or one unrouted row. Raises InputError only if a caller's event suits nobody."""
    rows = bare_rows_for(routes, publication)
    if not publication.cause:
        publication.secrets, publication.headers = trace_outside(
            publication.payload, publication.headers, publication.traced_keys, rows
        )
    if publication.headers:
        for row in rows:
            row.detail.headers = publication.headers
    if publication.lag or publication.secrets:
        for row in rows:
            row.detail.lag = publication.lag
            note_secrets(row, publication.secrets)
    return rows


def bare_rows_for(routes: Routes, publication: Publication) -> list[Row]:
    """As `rows_for`, without the headers, lag and secrets, which only a row that is stored needs."""
    rows = publication.rows
    if routes.changed_repeats and publication.event_id is not None:
        _key_repeats_by_id(routes, rows)
    own = [row.saga for row in rows]
    others = {
        consumer: (name, versions)
        for name in publication.names
        for consumer, versions in routes.consumers.get(name, {}).items()
        if consumer not in own
    }
    if others:
        return rows + _rows_for_others(routes, publication, list(others.values()))
    if rows:
        return rows
    unrouted = discarded(NOBODY, publication.name, publication, Discard.UNROUTED)
    return [follow(unrouted, publication.cause)]


def _rows_for_others(routes: Routes, publication: Publication, others: list[tuple[str, list[Outline]]]) -> list[Row]:
    """Another application's deploy must not make this one's publishing fail, so its problems stay with it."""
    document = documents.decode(publication.payload)
    rows = [row_or_unroutable(versions, name, publication, document) for name, versions in others]
    if not (publication.rows or publication.cause) and all(row.detail.unroutable for row in rows):
        name, versions = others[0]
        row_for(versions[0], name, publication, document)  # It raises, which tells the caller what is missing.
    for row in rows:
        row.detail.from_ledger = True
    _key_repeats_by_id(routes, rows)
    return rows


def addressed_row(routes: Routes, definition: Definition, unaddressed: Row, cause: Row | None) -> Row:
    """The row that an event would have had if its publisher had known `definition`, with its id and its time."""
    name, payload = unaddressed.name, unaddressed.payload or "{}"
    publication = Publication(name, payload, unaddressed.event_id, cause, unaddressed.detail.origin is not None)
    row = row_or_unroutable([definition], name, publication, documents.decode(payload))
    row.id, row.recorded_at = unaddressed.id, unaddressed.recorded_at
    row.cause_id, row.cascade_id, row.depth = unaddressed.cause_id, unaddressed.cascade_id, unaddressed.depth
    row.detail.from_ledger, row.detail.headers = True, unaddressed.detail.headers
    row.detail.lag = unaddressed.detail.lag
    note_secrets(row, unaddressed.detail.secrets)
    _key_repeats_by_id(routes, [row])
    return row


def _key_repeats_by_id(routes: Routes, rows: list[Row]) -> None:
    """While any version in use repeats a step, a second event for it is no conflict, whichever code publishes."""
    for row in rows:
        is_addressed = row.kind == Kind.EVENT and row.status == Status.PENDING and row.correlation_id != UNADDRESSED
        if is_addressed and (row.saga, row.name) in routes.repeating:
            row.key = event_key(row.name, row.event_id)
