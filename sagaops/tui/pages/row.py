"""One ledger row: what became of it, what caused it, and what it holds."""

import json
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.conflicts import difference_lines
from sagaops.presenting.outlook import row_outlook, status_of
from sagaops.presenting.times import relative, stamp
from sagaops.tui.pages.layout import facts, spaced
from sagaops.tui.pages.tracebacks import attempts, traceback_of
from sagaops.tui.pages.trees import cause_tree, document_tree
from sagaops.tui.places import Place
from sagaops.tui.styled_text import MUTED, badge, dotted, instance_link, link, one_line, prose, row_link, words
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import ATTENTION_REASONS, Conflict, LedgerRow, Operator, conflict_of

_MEANINGS = {
    "unrouted": "Nobody handled this event when it came. Replay it once somebody does.",
    "in_doubt": "It may or may not have happened, and never runs again by itself. Find out, then resolve it.",
    "dropped": "Its instance had set it up for itself, and no longer needs it. Nothing has to be done.",
    "stalled": "It came early, and runs by itself when its state is reached.",
}


def remark_on(row: LedgerRow, now: datetime) -> tuple[str, str]:
    """Raw text and its style."""
    if row.waits_for and row.status == "stalled" and not row.passed_because:
        return f"needs {row.waits_for}", ""
    if row.summary and row.summary != status_of(row):
        return row.summary, ""
    if row.attention:
        return f"{row.attention}, not yet acknowledged", MUTED
    if row.reason == "unrouted":
        return "nobody handled it", MUTED
    if outlook := row_outlook(row, now):
        return outlook, MUTED
    if row.due_at and row.due_at > now:
        return f"due {relative(row.due_at, now)}", MUTED
    if row.for_row is not None:
        return f"for {json.dumps(row.for_row, ensure_ascii=False)}", MUTED
    return f"→ {row.target}" if row.target and row.target != row.source else "", MUTED


def describe_row(operator: Operator, row: LedgerRow) -> Description:
    now, causes, conflict = operator.now(), operator.causes(row.id), conflict_of(row)
    sections = {
        "Row": spaced(_differences(conflict) if conflict else None, _summary(row, now, row.saga in operator.sagas())),
        "Error": spaced(traceback_of(row), attempts(row.tries, now)) if row.tries or row.error else None,
        "Causes": cause_tree(causes, row) if causes.root.effects else None,
        "Payload": document_tree(row.payload) if row.payload is not None else None,
        "Original payload": document_tree(row.original_payload) if row.original_payload is not None else None,
        "For row": document_tree(row.for_row) if row.for_row is not None else None,
        "Headers": document_tree(row.headers) if row.headers else None,
    }
    return Description(f"row {row.id}", {title: body for title, body in sections.items() if body is not None})


def _differences(conflict: Conflict) -> RenderableType:
    heading = Text.assemble(("How it differs from ", "bold"), row_link(conflict.first_row_id))
    return Group(heading, *(words(line, "yellow") for line in difference_lines(conflict)))


def _summary(row: LedgerRow, now: datetime, has_instance: bool) -> RenderableType:
    status = status_of(row)
    meaning = f"It {ATTENTION_REASONS[row.attention].explanation}" if row.attention else _MEANINGS.get(status)
    if row.alias and row.waits_for:
        meaning = "It runs by itself once a step binds that alias, and becomes unrouted after a week."
    said = [row.summary if row.summary != status else None, meaning]
    headline = Text.assemble(badge(status), "  ", words(row.title, "bold"), "  ", (row.kind, MUTED))
    owner, sender = words(row.saga), row.relative
    if has_instance and row.correlation_id:
        owner = one_line(instance_link(row.saga, row.correlation_id, with_saga=True))
    group = row.failure and link(words(row.failure, "blue"), Place("failures", saga=row.saga, key=row.failure))
    known = {
        "For": owner,
        "From": one_line(instance_link(sender.saga, sender.correlation_id, with_saga=True)) if sender else None,
        "Alias": str(row.alias or ""),
        "On event": row.event,
        "Event id": row.event_id,
        "Moved": (row.target and row.target != row.source and f"{row.source or 'start'} → {row.target}") or None,
        "Recorded": dotted([words(relative(row.recorded_at, now)), stamp(row.recorded_at)]),
        "Due": relative(row.due_at or row.scheduled_for, now),
        "Settled": relative(row.settled_at, now),
        "Attempts": dotted([words(f"{row.attempts:,}"), row.worker]) if row.attempts else None,
        "Group": group,
        "Note": row.note,
        "Key": words(row.idempotency_key, MUTED),
    }
    return spaced(Group(headline, *(prose(each, limit=600) for each in said if each)), facts(known))
