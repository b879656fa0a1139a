"""Who did what, when and why, and what became of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.decisions.restarts import RESTART
from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.registry import recorded_as
from sagaops_engine.operating.shared.lookup import action_of
from sagaops_engine.operating.shared.paging import Page, Window
from sagaops_engine.operating.shared.row_text import last_error
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.store.operating import audit_trail, reading
from sagaops_engine.store.operating.audit_trail import AuditFilter, Ending, OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import UNSTORABLE_CHARACTER
from sagaops_engine.values.times import to_datetime

_AT_ONCE = 1000
_LONGEST_SEARCH = 500
_DETAILS = {
    Ending.WITHDRAWN: "It was taken back before a worker began it.",
    Ending.STALLED: "It is early, and waits for its state.",
    Ending.TOO_LATE: "The instance had finished, or was rolling back already.",
    Ending.OVERTAKEN: "The row was closed before it ran.",
}


class OperationRecord(Struct, frozen=True):
    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    target: str
    taken: int
    refused: int
    outcomes: dict[str, int] | None = None
    """Counted only when one operation is asked for."""

    @property
    def cursor(self) -> int:
        return self.id


class Outcome(Struct, frozen=True):
    """What became of an operation for one instance, as the ledger has it now."""

    saga: str
    correlation_id: str
    row_id: int | None
    at: datetime
    outcome: str
    detail: str | None
    cursor: int


def _records(snapshot: Snapshot, found: Sequence[Any], reasons: dict[int, str]) -> Iterator[OperationRecord]:
    for row in found:
        at, target, taken = to_datetime(row.at), snapshot.masker.free_text(row.target), row.size - row.refused
        yield OperationRecord(row.id, at, row.actor, row.action, reasons.get(row.id), target, taken, row.refused)


def search_words(text: str) -> list[str]:
    if len(text) > _LONGEST_SEARCH or UNSTORABLE_CHARACTER.search(text):
        raise InputError(f"A search has at most {_LONGEST_SEARCH} characters, and no NUL or lone surrogate.")
    return text.split()


def operations(snapshot: Snapshot, wanted: AuditFilter, window: Window) -> Page[OperationRecord]:
    page = window.cut(partial(audit_trail.operations_beyond, snapshot, wanted))
    reasons = audit_trail.reasons_for_page(snapshot, page.items)
    return Page([*_records(snapshot, page.items, reasons)], page.has_older, page.has_newer)


def _rule_of(snapshot: Snapshot, operation_id: int) -> OutcomeRule:
    return recorded_as(action_of(snapshot, operation_id)).outcome_rule


def operation(snapshot: Snapshot, operation_id: int) -> OperationRecord:
    counts = audit_trail.count_endings(snapshot, operation_id, _rule_of(snapshot, operation_id))
    found = [audit_trail.operation_with_id(snapshot, operation_id)]
    (record,) = _records(snapshot, found, audit_trail.masked_reasons(snapshot, found))
    return replace(record, outcomes=counts)


def outcomes(session: OperatorSession, operation_id: int, after: int, limit: int | None) -> Iterator[Outcome]:
    with session.reading() as snapshot:
        rule = _rule_of(snapshot, operation_id)
    return _outcomes(session, operation_id, rule, after, 2**62 if limit is None else limit)


def _outcomes(
    session: OperatorSession, operation_id: int, rule: OutcomeRule, after: int, left: int
) -> Iterator[Outcome]:
    while left > 0:
        with session.reading() as snapshot:
            items = audit_trail.endings(snapshot, operation_id, rule, after, min(left, _AT_ONCE))
            rows = reading.shown_rows(snapshot, [item.explaining_row for item in items if item.ending == Ending.FAILED])
        for item in items:
            refusal = item.refusal and session.masker.free_text(item.refusal)
            detail = refusal or _DETAILS.get(item.ending) or _failure(rows.get(item.explaining_row), item.ending)
            at = to_datetime(item.at)
            yield Outcome(item.saga, item.correlation_id, item.row_id, at, item.ending, detail, item.id)
        if len(items) < _AT_ONCE:
            return
        after, left = items[-1].id, left - len(items)


def _failure(row: Row | None, ending: str) -> str | None:
    if row is None or ending != Ending.FAILED:
        return None
    if row.kind == Kind.REQUEST and row.name == RESTART:
        return "The new run was rolled back too."
    return f"{row.name}: {row.reason if row.status == 'refused' else last_error(row) or 'it was refused again'}"
