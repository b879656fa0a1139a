"""Actions on settled rows, which need no instance: `ack`, and `replay` of an unrouted event."""

from collections.abc import Sequence

from sagaops_engine.decisions.interventions import REPLAYED, NotApplicable
from sagaops_engine.decisions.routing import follow, route, route_emitted
from sagaops_engine.decisions.rows import Discard, Row
from sagaops_engine.errors import ConfigurationError, InputError
from sagaops_engine.operating.actions import Target
from sagaops_engine.operating.consequences import Verdict
from sagaops_engine.operating.desk import Desk
from sagaops_engine.operating.prospects import obstacle
from sagaops_engine.operating.wording import listed
from sagaops_engine.store.deliveries import deliver
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.snapshot import Snapshot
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
    deliveries = _deliveries(desk, snapshot, row)
    if not (recipients := [each.saga for each in deliveries if each.reason is None]):
        raise NotApplicable(f"Still nothing in this app handles {row.name}.")
    if for_real:
        if not writing.change_reason(snapshot, row.id, Discard.UNROUTED, REPLAYED):
            raise NotApplicable("It has been replayed already.")
        deliver(desk.database, snapshot.connection, follow(deliveries, row), snapshot.now)
    held_up = next(filter(None, (obstacle(snapshot, saga) for saga in recipients)), None)
    return Verdict(target, None, Discard.UNROUTED, row, f"{row.name} goes to {listed(recipients)}.", (), True, held_up)


def _deliveries(desk: Desk, snapshot: Snapshot, row: Row) -> list[Row]:
    if desk.catalog is None:
        raise ConfigurationError("Routing an event anew needs the application's code. Give --app, or use app.operator.")
    payload, event_id = documents.decode(row.payload or "{}"), row.key.partition(SEPARATOR)[2]
    cause = reading.bare_rows(snapshot, [row.cause_id] if row.cause_id else []).get(row.cause_id)
    try:
        if cause and (command := desk.catalog.commands.get(cause.name)):
            return route_emitted(desk.catalog, command, cause, row.name, payload, int(event_id.rpartition("-")[2]))
        return route(desk.catalog, row.name, payload, event_id)
    except InputError as error:
        raise NotApplicable(str(error)) from None
