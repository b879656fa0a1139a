"""The uncut text of what the detail pane describes, under the same section titles."""

import json
from collections.abc import Iterable

from sagaops.display import visible
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_for_people
from sagaops.presenting.passwords import without_passwords
from sagaops.presenting.times import stamp
from sagaops.tui.widgets.reader import Transcript
from sagaops_engine.operating import FailureGroup, LedgerRow, OperationRecord, Operator, Outcome, SagaInstance


def as_json(document: object) -> str:
    """Every invisible character is an escape that reads back as itself."""
    lines = json.dumps(document, indent=2, ensure_ascii=False).split("\n")
    return "\n".join(line if line.isprintable() else "".join(map(_escaped, line)) for line in lines)


def _escaped(character: str) -> str:
    return character if visible(character) == character else json.dumps(character)[1:-1]


def transcript_of(operator: Operator, item: SagaInstance | LedgerRow | FailureGroup | OperationRecord) -> Transcript:
    """It reads the ledger. Empty sections are left out."""
    match item:
        case SagaInstance():
            sections = _of_instance(item.refresh())
        case LedgerRow():
            sections = _of_row(operator.row(item.id))
        case FailureGroup():
            cause = [f"{item.saga} {item.title}", item.frame, "", f"{item.error_type}: {item.message}"]
            sections = {"Cause": _lines(cause), "Traceback": without_passwords(item.traceback)}
        case OperationRecord():
            said = [f"{item.action} {item.target}", f"{item.actor}, {stamp(item.at)}", item.reason]
            sections = {"Operation": _lines(said), "Outcomes": _lines(map(_outcome, operator.outcomes(item.id)))}
    return {title: text for title, text in sections.items() if text}


def _of_instance(instance: SagaInstance) -> Transcript:
    history = instance.history()
    return {
        "Why": _lines([f"{instance.saga} {shown_id(instance.correlation_id)}", "", *instance.why().sentences]),
        "Error": "\n\n".join(_errors(row) for row in reversed(history) if row.failure),
        "Timeline": _lines(f"{stamp(each.at)}  {each.text}" for each in instance.timeline()),
        "Context": as_json(instance.json_context),
        "Payloads": "\n\n".join(f"{_name(row)}\n{as_json(row.payload)}" for row in history[::-1] if row.payload),
    }


def _of_row(row: LedgerRow) -> Transcript:
    documents = {"Payload": row.payload, "Original payload": row.original_payload, "For row": row.for_row}
    return {
        "Row": _lines(
            [_name(row), f"{row.saga} {shown_id(row.correlation_id)}", status_for_people(row), row.summary, row.note]
        ),
        "Error": _errors(row),
        **{title: as_json(document) for title, document in documents.items() if document is not None},
    }


def _outcome(outcome: Outcome) -> str:
    row = f"row {outcome.row_id}" if outcome.row_id else None
    return "  ".join(
        filter(None, [outcome.saga, shown_id(outcome.correlation_id), row, outcome.outcome, outcome.detail])
    )


def _errors(row: LedgerRow) -> str:
    tries = (f"{stamp(each.at)}  {each.worker}  {each.error_type}: {each.message}" for each in row.tries)
    return "\n\n".join(filter(None, [without_passwords(row.error or "").rstrip(), _lines(tries)]))


def _name(row: LedgerRow) -> str:
    return f"{row.title} (row {row.id})"


def _lines(lines: Iterable[str | None]) -> str:
    """A line break inside one of them is shown as an escape, so that it cannot pass for another."""
    return "\n".join(visible(without_passwords(line)) for line in lines if line is not None)
