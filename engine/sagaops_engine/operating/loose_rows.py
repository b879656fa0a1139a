"""Actions on settled rows, which need no instance: `ack`, and `replay` of an unrouted event."""

from collections.abc import Sequence

from sagaops_engine.decisions.interventions import REPLAYED, NotApplicable
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.recipients import emitted, published
from sagaops_engine.decisions.routing import rows_for
from sagaops_engine.decisions.rows import Discard, Row
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions import Target
from sagaops_engine.operating.consequences import Verdict
from sagaops_engine.operating.desk import Desk
from sagaops_engine.operating.prospects import obstacle
from sagaops_engine.operating.wording import listed
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.publishing import publish
from sagaops_engine.store.versions import current_routes
from sagaops_engine.values import documents
from sagaops_engine.values.text import SEPARATOR

_NOTHING_MARKED = "It has nothing that waits for ack."


def acknowledge(snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
    marks = _marks(snapshot, targets)
    if for_real:
        cleared = writing.clear_marks(snapshot, [row.id for rows in marks for row in rows])
        marks = [[row for row in rows if row.id in cleared] for rows in marks]
    return [
        Verdict(target, None, " ".join(str(row.id) for row in rows), rows[0], _acknowledged(rows))
        if rows
        else Verdict(target, _NOTHING_MARKED)
        for target, rows in zip(targets, marks, strict=True)
    ]


def _marks(snapshot: Snapshot, targets: Sequence[Target]) -> list[list[Row]]:
    """For each target, its marked rows. One that was marked after the preview has not been seen, and stays."""
    named = reading.bare_rows(snapshot, [target.row_id for target in targets if target.row_id])
    found: dict[object, list[Row]] = {row_id: [row] for row_id, row in named.items() if row.attention}
    for row in reading.marked_rows(snapshot, [(t.saga, t.correlation_id) for t in targets if not t.row_id]):
        found.setdefault((row.saga, row.correlation_id), []).append(row)
    return [
        [
            row
            for row in found.get(target.row_id or (target.saga, target.correlation_id), ())
            if target.expected is None or str(row.id) in target.expected.split()
        ]
        for target in targets
    ]


def _acknowledged(rows: list[Row]) -> str:
    names = listed(dict.fromkeys(f"{row.name} ({row.attention})" for row in rows))
    return f"It takes {names} off the list of things to look at."


def route_anew(desk: Desk, snapshot: Snapshot, target: Target, row: Row | None, for_real: bool) -> Verdict:
    if row is None or row.reason != Discard.UNROUTED:
        raise NotApplicable("It has been replayed already.")
    try:
        publication = _publication(desk, snapshot, row)
        rows = rows_for(current_routes(desk.database, snapshot.connection), publication)
    except InputError as error:
        raise NotApplicable(str(error)) from None
    if not publication.is_emitted and (problem := next(filter(None, (r.detail.unroutable for r in rows)), None)):
        raise NotApplicable(problem)
    if not (recipients := [each.saga for each in rows if each.reason is None]):
        raise NotApplicable(f"Still nothing handles {row.name}.")
    if for_real:
        if not writing.change_reason(snapshot, row.id, Discard.UNROUTED, REPLAYED):
            raise NotApplicable("It has been replayed already.")
        publish(desk.database, snapshot.connection, [publication], snapshot.now)
    held_up = next(filter(None, (obstacle(snapshot, saga) for saga in recipients)), None)
    return Verdict(target, None, Discard.UNROUTED, row, f"{row.name} goes to {listed(recipients)}.", (), True, held_up)


def _publication(desk: Desk, snapshot: Snapshot, row: Row) -> Publication:
    """The event of an unrouted row, as its sender would publish it now."""
    payload, event_id = documents.decode(row.payload or "{}"), row.key.partition(SEPARATOR)[2]
    cause = reading.bare_rows(snapshot, [row.cause_id] if row.cause_id else []).get(row.cause_id)
    catalog = desk.catalog or Catalog()
    if cause and cause.calls_command:
        return emitted(catalog, cause, row.name, payload, int(event_id.rpartition("-")[2]))
    return published(catalog, row.name, payload, event_id, row)
