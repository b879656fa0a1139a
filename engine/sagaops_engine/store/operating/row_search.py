"""What each term of a filter means for a ledger row."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, literal_column, select, true, tuple_, union

from sagaops_engine.decisions.rows import Kind, Status
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.store.operating import aliases, due_rows, json_paths
from sagaops_engine.store.operating.planning import same_instance, unindexed
from sagaops_engine.store.operating.searching import (
    Condition,
    Lane,
    Term,
    Test,
    compare,
    contains,
    elapsed,
    mentions,
    with_id,
)
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import HAS_ENTRY_KEY, IS_NO_ENTRY, IS_UNDO, PRIMARY, instances, ledger

STALLED = "stalled"

KEY = ("saga", "correlation_id")
IS_SHOWN = unindexed(ledger.c.status) != Status.PRUNED

_status, _saga, _kind = unindexed(ledger.c.status), unindexed(ledger.c.saga), unindexed(ledger.c.kind)
_IS_OPEN = ledger.c.settled_at.is_(None)
_IS_FAILING = unindexed(ledger.c.failure).is_not(None)
_IS_LEASED = exists().where(same_instance(instances, ledger), instances.c.running_key == ledger.c.key).correlate(ledger)
_FAILING = Lane(ledger.c.failure > "")
_COMMANDS = Lane(ledger.c.kind == literal_column("'command'"), "commands")  # A partial index needs the literal.
_UNDOS = Lane(literal_column(f"({IS_UNDO})"), "undos")
_FAILED = [
    _FAILING,
    Lane(ledger.c.reason.is_not(None) & ~_IS_FAILING, "reason", (ledger.c.status, Status.FAILED)),
]


def of_owner(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """For a query on the ledger: that column of the row's instance, or null if it has none."""
    return select(column).where(same_instance(instances, ledger)).correlate(ledger).scalar_subquery()


def caused_by(ids: Sequence[int | None]) -> Test:
    """What the index `cause` has of their effects, which is all but entry steps."""
    return ledger.c.cause_id.in_(ids) & literal_column(IS_NO_ENTRY)


def row_condition(snapshot: Snapshot, term: Term, value: Any) -> Condition:
    match term.field:
        case "id":
            return with_id(ledger.c.correlation_id, term, value)
        case "row":
            test = compare(ledger.c.id, term.comparison, value)
            return Condition(test, None if term.comparison.strip("=") else lambda: [Lane(test, PRIMARY)])
        case "cause":
            return Condition(unindexed(ledger.c.cause_id) == value, partial(_effects, value), 1)
        case "failure" | "attention":
            column = ledger.c[term.field]
            return Condition(unindexed(column) == value, lambda: [Lane(true(), term.field, (column, value))], 2)
        case "alias":
            return aliases.rows_with_alias(snapshot, value)
        case "status":
            return _with_status(snapshot, value)
        case "is":
            return _being(snapshot, value)
        case "reason":
            statuses = (Status.DISCARDED, Status.REFUSED, Status.FAILED)
            return Condition(mentions(snapshot, ledger.c.reason, value), lambda: [*map(_with_reason, statuses)], 7)
        case "kind" if value == Kind.COMMAND:
            return Condition(_kind == value, lambda: [_COMMANDS], 8)
        case "error":
            failed = _IS_FAILING | (_status == Status.FAILED)
            return Condition(failed & mentions(snapshot, ledger.c.error, value), lambda: _FAILED, 4)
        case "age":
            return Condition(elapsed(snapshot, ledger.c.recorded_at, term, value))
        case "recorded":
            return Condition(compare(unindexed(ledger.c.recorded_at), term.comparison, value))
        case "payload":
            return Condition(json_paths.document_holds(snapshot, ledger, term, value))
    return Condition(unindexed(ledger.c[term.field]) == value)


def _effects(cause_id: int) -> list[Lane]:
    cause = ledger.alias()
    its = [ledger.c[name] == select(cause.c[name]).where(cause.c.id == cause_id).scalar_subquery() for name in KEY]
    return [Lane(caused_by([cause_id])), Lane(and_(*its, literal_column(HAS_ENTRY_KEY)))]


def _with_reason(status: str) -> Lane:
    return Lane(ledger.c.reason.is_not(None), "reason", (ledger.c.status, status))


def _due(snapshot: Snapshot) -> list[Lane]:
    return [Lane(due_rows.is_due(snapshot, snapshot.outlines))]


def _is_stalled(snapshot: Snapshot) -> Test:
    return unindexed(ledger.c.stalls_at) <= snapshot.now


def _with_status(snapshot: Snapshot, status: str) -> Condition:
    stored, is_pending = _status == status, _status == Status.PENDING
    match status:
        case Status.PENDING:
            return Condition(stored & _is_stalled(snapshot).is_not(True) & ~_IS_LEASED)
        case Status.RUNNING:
            return Condition(stored | (is_pending & _IS_LEASED), partial(_due, snapshot), 4)
        case "stalled":
            return Condition(_is_stalled(snapshot), lambda: [Lane(ledger.c.stalls_at.is_not(None), "stalled")], 3)
        case Status.FAILED:
            return Condition(stored, lambda: _FAILED, 4)
        case Status.IN_DOUBT:
            return Condition(stored, lambda: [_FAILING], 4)
        case Status.REFUSED | Status.DISCARDED:
            return Condition(stored, lambda: [_with_reason(status)], 6)
    return Condition(stored)


def _being(snapshot: Snapshot, condition: str) -> Condition:
    match condition:
        case "unacknowledged":
            lanes = [Lane(ledger.c.attention > "")]
            return Condition(unindexed(ledger.c.attention).is_not(None), lambda: lanes, 3)
        case "failing":
            return Condition(_IS_FAILING, lambda: [_FAILING], 4)
        case "retrying":
            return Condition(_IS_FAILING & _status.in_((Status.PENDING, Status.RUNNING)), lambda: [_FAILING], 4)
        case "due":
            return Condition(unindexed(ledger.c.due_at) <= snapshot.now, partial(_due, snapshot), 4)
        case "passed_over":
            return Condition(ledger.c.passed_over_by.is_not(None), partial(_due, snapshot), 4)
        case "unclaimed":
            return Condition(aliases.IS_UNCLAIMED, lambda: [Lane(aliases.IS_UNCLAIMED)], 3)
        case "awaiting_service":
            return Condition(unindexed(ledger.c.service).is_not(None), lambda: [Lane(ledger.c.service > "")], 4)
        case "reaction":
            return _reactions(snapshot)
        case "outbox":
            return _outbox(snapshot)
    return Condition(_IS_OPEN)


def _calls_as(snapshot: Snapshot, *kinds: str) -> Test:
    """Rows of these kinds that call a command."""
    return _kind.in_(kinds) & contains(snapshot, ledger.c.name, "::")


def _reactions(snapshot: Snapshot) -> Condition:
    """Commands that a policy or a leg asked for, their undos, and `for_each` queries that did not give their rows."""
    asked = (_kind == Kind.COMMAND) & (ledger.c.name != _saga)
    query = _IS_FAILING & (_kind == Kind.EVENT) & _saga.in_(snapshot.named(DefinitionKind.POLICY))
    return Condition(
        asked | _calls_as(snapshot, Kind.COMPENSATION) | query,
        lambda: [_COMMANDS, _UNDOS, Lane(_FAILING.where & query)],
        8,
    )


def _outbox(snapshot: Snapshot) -> Condition:
    """Commands and undos that are still open. A parked one has no index, but its instance has a due or failing row."""
    names = snapshot.named(DefinitionKind.PROCESS_MANAGER, DefinitionKind.POLICY, DefinitionKind.COMMAND)
    other = ledger.alias()
    keys = select(other.c.correlation_id, other.c.saga)
    due = keys.where(other.c.saga.in_(names), other.c.due_at.is_not(None))
    failing = keys.where(other.c.failure > "", unindexed(other.c.saga).in_(names))
    lane = Lane(tuple_(ledger.c.correlation_id, ledger.c.saga).in_(select(union(due, failing).subquery())))
    return Condition(_IS_OPEN & _calls_as(snapshot, Kind.COMMAND, Kind.COMPENSATION), lambda: [lane], 4)
