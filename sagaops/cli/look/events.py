"""The command `events`."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sagaops.cli import completion, inputs
from sagaops.cli.exits import UsageError
from sagaops.cli.interrupts import stopping_on_interrupt
from sagaops.cli.look.causes import show_causes
from sagaops.cli.look.views import ROW_FIELDS, rows_view
from sagaops.cli.output import details, records
from sagaops.cli.output.records import record_of
from sagaops.cli.output.streams import toned
from sagaops.cli.output.tables import OutputTable
from sagaops.cli.selection import CountOption, FailureOption, LimitOption, SagaOption, require_known_groups, which
from sagaops.cli.session import Session
from sagaops.presenting.conflicts import difference_lines
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_for_people
from sagaops.presenting.times import dated
from sagaops_engine import operating
from sagaops_engine.errors import LedgerUnavailableError

if TYPE_CHECKING:
    from sagaops_engine.operating import LedgerRow, Operator, RowSet

_BACKLOG, _POLL_SECONDS = 10, 0.2


@dataclass(frozen=True)
class RowFilter:
    saga: SagaOption = None
    id: Annotated[list[str] | None, which("--id", "Of this instance. Repeat it for more.", "ID")] = None
    status: Annotated[
        list[str] | None,
        which("--status", "Such as failed, stalled or in_doubt.", "STATUS", autocompletion=completion.statuses),
    ] = None
    reason: Annotated[list[str] | None, which("--reason", "Such as late, conflict or unrouted.", "TEXT")] = None
    name: Annotated[list[str] | None, which("--name", "The event's or command's name.", "NAME")] = None
    failure: FailureOption = None
    since: Annotated[str | None, which("--since", "From this age or timestamp, such as 2h.", "TIME")] = None
    until: Annotated[str | None, which("--until", "Before this age or timestamp.", "TIME")] = None
    older_than: Annotated[str | None, which("--older-than", "Recorded longer ago than this.", "AGE")] = None
    unacknowledged: Annotated[bool, which("--unacknowledged", "Waiting for ack.")] = False
    reactions: Annotated[bool, which("--reactions", "The commands and undos that policies and legs asked for.")] = False
    outbox: Annotated[bool, which("--outbox", "Commands that are pending, running or in doubt.")] = False
    where: Annotated[list[str] | None, which("--where", "A filter, such as 'payload.total:>100'.", "FILTER")] = None

    def rows(self, operator: "Operator") -> "RowSet":
        found = operator.rows(self.saga)
        lists = {"status": self.status, "reason": self.reason, "name": self.name, "id:=": self.id}
        for field, values in {**lists, "failure": self.failure}.items():
            found = found.having(field, *values) if values else found
        for option, given, by_age, by_time in (
            ("--since", self.since, "age:<", "recorded:>="),
            ("--until", self.until, "age:>", "recorded:<"),
            ("--older-than", self.older_than, "age:>", "recorded:<"),
        ):
            if given is not None and isinstance(inputs.point_in_time(given, option), datetime):
                found = found.having(by_time, given)
            elif given is not None:
                found = found.having(by_age, inputs.with_unit(given))
        views = {"unacknowledged": self.unacknowledged, "reaction": self.reactions, "outbox": self.outbox}
        for view, wanted in views.items():
            found = found.having("is", view) if wanted else found
        for text in self.where or ():
            found = found.where(text)
        return found


def events_command(
    session: Session,
    selection: RowFilter,
    row: Annotated[int | None, Option(metavar="ROW", help="Show one row in full.")] = None,
    tree: Annotated[int | None, Option(metavar="ROW", help="Show what caused a row, and what it caused.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on to stream new rows, until Ctrl-C.")] = False,
    count: CountOption = False,
    limit: LimitOption = None,
) -> None:
    """List the ledger's rows: events, commands, compensations and timers.

    Examples:
      sagaops events --reason late --since 1d
      sagaops events --saga OrderSaga --follow
      sagaops events --outbox
      sagaops events --tree 1207
    """
    if sum((row is not None, tree is not None, follow, count)) > 1:
        raise UsageError("Give only one of --row, --tree, --follow and --count.")
    if (row, tree) != (None, None) and selection != RowFilter():
        raise UsageError("--row and --tree name one row, so they take no filter.")
    results, operator = session.results, session.operator
    require_known_groups(operator, selection.failure)
    found = selection.rows(operator)
    if row is not None:
        _show_row(session, operator.row(row))
    elif tree is not None:
        show_causes(session, operator.causes(tree), marked=tree)
    elif follow:
        # A KeyboardInterrupt alone is lost if it is raised in a finalizer, and the command would run on.
        with suppress(KeyboardInterrupt), stopping_on_interrupt() as stop:
            _follow(session, _batches(session, found, limit or _BACKLOG, stop))
    elif count:
        session.stdout.line(str(found.capped_count(limit).value if limit else found.count()))
    else:
        nothing = f"No row matches {found.filter}" if found.filter else "The ledger is empty."
        view = rows_view(operator.now(), operator.sagas())
        results.many(view, found, limit=limit, total=found.capped_count, if_none=nothing)


def _show_row(session: Session, row: "LedgerRow") -> None:
    conflict = operating.conflict_of(row)
    if session.results.one(record_of(row, ROW_FIELDS) | ({"conflict": conflict} if conflict else {})):
        return
    out, now = session.stdout, session.operator.now()
    out.line((f"#{row.id} {row.title}", "strong"), f"  {row.kind}  ", toned(status_for_people(row)))
    known = {
        "Instance": f"{row.saga} {shown_id(row.correlation_id)}".strip(),
        "Event id": row.event_id,
        "Alias": str(row.alias or ""),
        "From": str(row.relative or ""),
        "Because": row.summary or ("it came late, and goes to its when_late step" if row.is_straggler else None),
        "Needs ack": row.attention,
        "Moved": row.target and f"{row.source or 'start'} → {row.target}",
        "Recorded": dated(row.recorded_at, now),
        "Scheduled for": dated(row.scheduled_for, now),
        "Due": dated(row.due_at, now),
        "Settled": dated(row.settled_at, now),
        "Attempts": str(row.attempts or ""),
        "Failure group": row.failure,
        "Caused by": f"#{row.cause_id}" if row.cause_id else None,
        "Worker": row.worker,
        "Trace": row.trace_id,
        "Note": row.note,
        "Idempotency key": row.idempotency_key,
    }
    details.facts(out, known)
    if conflict:
        details.heading(out, f"How it differs from #{conflict.first_row_id}, which counts")
        out.text("\n".join(difference_lines(conflict)), indent=2)
        session.suggest("For the whole payload", "events", "--row", row.id, "--json")
        return
    parts = {"Payload": row.payload, "Original payload": row.original_payload, "For": row.for_row}
    for title, value in (parts | {"Headers": row.headers or None}).items():
        if value is not None:
            details.heading(out, title)
            details.document(out, value)
    if row.error:
        details.heading(out, "Error")
        out.text(row.error, indent=2)


def _batches(session: Session, rows: "RowSet", backlog: int, stop: threading.Event) -> "Iterator[list[LedgerRow]]":
    follower, is_lost = rows.follow(backlog), False
    while not (session.stdout.is_closed or stop.is_set()):
        try:
            batch, is_lost = follower.poll(), False
        except LedgerUnavailableError as error:
            if not is_lost:
                session.stderr.warning(f"{error} Still trying.")
            batch, is_lost = [], True
        if batch:
            yield batch
        session.stdout.flush()
        stop.wait(0 if follower.is_behind and not is_lost else _POLL_SECONDS)


def _follow(session: Session, batches: "Iterator[list[LedgerRow]]") -> None:
    view, out, table = rows_view(None, session.operator.sagas()), session.stdout, None
    if session.stderr.is_terminal:
        session.stderr.line(("Following the ledger. Ctrl-C stops.", "quiet"))
    if not session.results.is_for_people:
        as_records = (record_of(row, view.fields) for batch in batches for row in batch)
        if session.results.format == "csv":
            return records.write_csv(out, view.fields, as_records)
        return records.write_json_lines(out, as_records)
    for batch in batches:
        if table is None:
            table = OutputTable(out, view.columns, batch, whole=False)
            table.heading()
        for row in batch:
            table.row(row)
    return None
