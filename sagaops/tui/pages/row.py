"""One ledger row: what became of it, what caused it, and what it holds."""

import json
from datetime import datetime
from itertools import chain, islice

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.conflicts import difference_lines
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import row_outlook, status_for_people
from sagaops.presenting.times import relative, stamp
from sagaops.tui.pages.instance import traceback_of
from sagaops.tui.pages.layout import facts, spaced
from sagaops.tui.pages.tracebacks import attempts
from sagaops.tui.pages.trees import branches, document_tree
from sagaops.tui.places import Place, the_row
from sagaops.tui.styled_text import (
    MUTED,
    badge,
    dotted,
    instance_link,
    link,
    one_line,
    prose,
    row_link,
    short_name,
    sign,
    words,
)
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import ATTENTION_REASONS, CauseTree, Conflict, LedgerRow, Operator, conflict_of

_MOST_CAUSES = 200
_MEANINGS = {
    "unrouted": "Nobody handled this event when it came. Replay it once somebody does.",
    "in_doubt": "It may or may not have happened, and never runs again by itself. Find out, then resolve it.",
    "dropped": "Its instance had set it up for itself, and no longer needs it. Nothing has to be done.",
    "stalled": "It came early, and runs by itself when its state is reached.",
}


def status_of(row: LedgerRow) -> str:
    """For a discarded row or one in backoff, the word that says more than its status."""
    if row.status == "discarded" and row.reason in ("late", "conflict", "unrouted", "ignored", "skipped", "dropped"):
        return row.reason
    if row.status == "pending" and row.failure:
        return "retrying"
    return "delivered" if row.delivered and (row.kind == "command" or row.is_undo) else status_for_people(row)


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
        "Causes": _causes(causes, row) if causes.root.effects else None,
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


def _causes(tree: CauseTree, this: LedgerRow) -> RenderableType:
    nodes = chain([(Text(), tree.root)], branches(tree.root.effects, lambda node: node.effects))
    lines = [_cause(guides, node.row, this) for guides, node in islice(nodes, _MOST_CAUSES + 1)]
    is_cut = tree.truncated or len(lines) > _MOST_CAUSES
    return Group(*lines[:_MOST_CAUSES], *[Text("… and more. Filter by cause:ROW to go on.", MUTED)] * is_cut)


def _cause(guides: Text, row: LedgerRow, this: LedgerRow) -> Text:
    status, asker = status_of(row), short_name(row.saga) if row.saga != row.name else None
    if asker and not row.event and row.correlation_id != this.correlation_id:  # A policy's ids are generated.
        asker = f"{asker} {shown_id(row.correlation_id)}"
    is_this = row.id == this.id
    name = Text.assemble(sign(status), " ", words(row.title, "bold" if is_this else ""))
    outcome = None if row.delivered else row.summary or status.replace("_", " ")
    notes = dotted(
        [Text("◀ this row", "bold blue") if is_this else None, asker, outcome and prose(outcome, MUTED, 200)]
    )
    return one_line(Text.assemble(guides, link(name, the_row(row.id)), "  ", notes))
