"""What each term of a filter means for an instance."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, false, literal_column, or_, select, true

from sagaops_engine.decisions.instances import FailureStatus
from sagaops_engine.decisions.missing import missing_undo, missing_way_on
from sagaops_engine.decisions.rows import Attention, Kind, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.store.moving import NO_STATE
from sagaops_engine.store.operating import aliases, children, json_paths
from sagaops_engine.store.operating.due_rows import is_due
from sagaops_engine.store.operating.planning import along, same_instance, skip_scan, unindexed
from sagaops_engine.store.operating.searching import (
    Condition,
    Lane,
    Search,
    Term,
    Test,
    compare,
    elapsed,
    mentions,
    with_id,
)
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger

_AGES = {"age": "created_at", "idle": "active_at", "entered": "entered_at", "finished": "finished_at"}
_saga, _state = unindexed(instances.c.saga), unindexed(instances.c.state)
_IS_OPEN = unindexed(instances.c.finished_at).is_(None)
_IS_KEPT = instances.c.pruned_at.is_(None)
# A partial index needs the literal.
_IS_OPEN_PROCESS = instances.c.finished_at.is_(None) & (instances.c.kind == literal_column("'process_manager'"))
_BY_STATE = 9


def search_instances(snapshot: Snapshot, terms: Sequence[Term]) -> Search:
    listed = instances.c.kind.in_([str(kind) for kind in WORKFLOW_KINDS]) & unindexed(instances.c.pruned_at).is_(None)
    by_state = any(_narrows_states(term) for term in terms)
    always = Condition(listed, partial(_state_lanes, snapshot, terms) if by_state else None, _BY_STATE)
    return Search(snapshot, instances, terms, partial(_condition, snapshot), always)


def _condition(snapshot: Snapshot, term: Term, value: Any) -> Condition:
    match term.field:
        case "saga":
            return Condition(_saga == value)
        case "state":
            return Condition(_in_state(snapshot, value))
        case "id":
            return with_id(instances.c.correlation_id, term, value)
        case "alias":
            return aliases.instances_with_alias(snapshot, value)
        case "parent":
            return children.with_parent(snapshot, value)
        case "parent_saga":
            return children.has_parent_of_saga(snapshot, instances.c.progress, value)
        case "is":
            return _being(snapshot, value)
        case "ordered_by":  # No filter can name it. See `instance_order`.
            return Condition(_IS_OPEN if value == "idle" else unindexed(instances.c.deadline).is_not(None))
        case "failure":
            return _with_failing_row(snapshot, unindexed(ledger.c.failure) == value, value)
        case "error":
            return _with_failing_row(snapshot, mentions(snapshot, ledger.c.error, value))
        case "deadline":
            return _with_deadline(term.comparison, snapshot.now + value)
        case "reason":
            return Condition(mentions(snapshot, instances.c.reason, value))
        case "event":
            return Condition(has_row(ledger.c.name == value))
        case "context":
            return Condition(json_paths.document_holds(snapshot, instances, term, value))
        case "payload":
            return Condition(has_row(json_paths.document_holds(snapshot, ledger, term, value)))
    return Condition(elapsed(snapshot, instances.c[_AGES[term.field]], term, value))


def _being(snapshot: Snapshot, condition: str) -> Condition:
    failure_status, stalls_at = instances.c.failure_status, instances.c.stalls_at
    match condition:
        case FailureStatus.SUSPENDED | FailureStatus.RETRYING:
            return Condition(unindexed(failure_status) == condition, lambda: [_with_failure_status(condition)], 2)
        case "stalled":
            return Condition(unindexed(stalls_at) <= snapshot.now, lambda: [Lane(stalls_at.is_not(None), "stalled")], 2)
        case "in_doubt":
            return _with_indexed_row(snapshot, ledger.c.failure, unindexed(ledger.c.status) == Status.IN_DOUBT)
        case "unacknowledged":
            return _with_indexed_row(snapshot, ledger.c.attention, true())
        case "running":
            return Condition(instances.c.running_key.is_not(None), lambda: [_with_due_row(snapshot)], 8)
        case "overdue":
            return _with_deadline("<=", snapshot.now)
        case "stranded":
            return Condition(or_(false(), *(_stranded(snapshot, saga) for saga in snapshot.workflows)))
    return Condition(
        {
            "active": _IS_OPEN,
            "finished": ~_IS_OPEN,
            "unstarted": _state.is_(None),
            "rolling_back": _state == COMPENSATING,
            "rolled_back": _state.in_((COMPENSATED, CANCELLED)),
        }[condition]
    )


def _with_deadline(comparison: str, time: int) -> Condition:
    lane = Lane(compare(instances.c.deadline, comparison, time))
    return Condition(compare(unindexed(instances.c.deadline), comparison, time), lambda: [lane], 7)


def _with_failure_status(failure_status: str) -> Lane:
    return Lane(true(), "failure_status", (instances.c.failure_status, failure_status))


def _in_state(snapshot: Snapshot, state: str) -> Test:
    """A state's old and new names mean the same, or a filter would miss some of the instances that wait there."""
    synonyms = [
        (_saga == name) & _state.in_([current, *outline.old_names[current]])
        for name, outline in snapshot.outlines.items()
        if (current := snapshot.current_name(name, state)) in outline.old_names
    ]
    return or_(_state == state, *synonyms)


def has_row(test: Test) -> Test:
    """Not EXISTS, which PostgreSQL may answer by reading the whole ledger once."""
    rows = select(ledger.c.id).where(same_instance(ledger, instances), test).correlate(instances)
    return rows.limit(1).scalar_subquery().is_not(None)


def _with_indexed_row(
    snapshot: Snapshot, column: ColumnElement[str], test: Test, value: str | None = None
) -> Condition:
    """Instances with a row that passes the test, among the few rows whose `column` is set."""
    lane = Lane(_owns(snapshot, column > "" if value is None else column == value, test))
    return Condition(has_row(unindexed(column).is_not(None) & test), lambda: [lane], 3, lanes_suffice=True)


def _with_failing_row(snapshot: Snapshot, test: Test, group: str | None = None) -> Condition:
    """Such a row is why its instance is suspended or retrying, unless it is a defect that was unwound."""
    failing = map(_with_failure_status, (FailureStatus.SUSPENDED, FailureStatus.RETRYING))
    unwound = Lane(_owns(snapshot, ledger.c.attention == Attention.DEFECT))
    return replace(_with_indexed_row(snapshot, ledger.c.failure, test, group), shortcut=(*failing, unwound))


def _owns(snapshot: Snapshot, *tests: Test) -> Test:
    """Starts from the rows that pass the tests, where `has_row` starts from the instance."""
    owners = instances.alias()
    owner = select(owners.c.id).where(same_instance(ledger, owners)).correlate(ledger).scalar_subquery()
    return snapshot.dialect.is_among(instances.c.id, select(owner).select_from(ledger).where(*tests))


def _with_due_row(snapshot: Snapshot) -> Lane:
    """It has every running instance, since a running row stays due."""
    return Lane(_owns(snapshot, is_due(snapshot, snapshot.workflows)))


def _lost_states(snapshot: Snapshot, saga: str) -> list[str]:
    outline, ends = snapshot.outline(saga), _end_states(snapshot, saga)
    return [state for state in stored_states(snapshot, saga) if missing_way_on(outline, state) and state not in ends]


def lost_undos(snapshot: Snapshot, saga: str) -> list[str]:
    """The compensations and undos of any version that the current code cannot run."""
    versions = snapshot.versions[saga]
    names = {name for outline in versions for name in outline.compensations}
    names |= {each.undo for outline in versions for step in outline.steps for each in step.commands if each.undo}
    return sorted(name for name in names if missing_undo(versions[0], versions[0].runnable_commands, name))


def owes(snapshot: Snapshot, compensation: str) -> Test:
    queued = (ledger.c.kind == Kind.COMPENSATION) & (ledger.c.name == compensation) & ledger.c.settled_at.is_(None)
    recorded = snapshot.dialect.json_has_member(instances.c.progress, "owed", "name", compensation)
    return recorded | ((_state == COMPENSATING) & has_row(queued))


def _stranded(snapshot: Snapshot, saga: str) -> Test:
    debts = [owes(snapshot, name) for name in lost_undos(snapshot, saga)]
    return (_saga == saga) & _IS_OPEN & or_(_state.in_(_lost_states(snapshot, saga)), *debts)


def _states_statement(_: object) -> Any:
    return skip_scan(instances.c.indexed_state, instances.c.saga == bindparam("saga"), _IS_KEPT)


def _indexed_states(snapshot: Snapshot, saga: str) -> Sequence[str]:
    return snapshot.column(snapshot.database.cached(_states_statement), saga=saga)


def stored_states(snapshot: Snapshot, saga: str) -> Sequence[str]:
    moving = (instances.c.saga == saga, instances.c.indexed_state.is_(None), _IS_KEPT)
    of_moving = along(select(_state).distinct(), instances, "state").where(*moving, _state.is_not(None))
    return sorted({*_indexed_states(snapshot, saga), *snapshot.column(of_moving)})


def _end_states(snapshot: Snapshot, saga: str) -> set[str]:
    """Those in which no instance can be open, under any version of the definition."""
    versions = snapshot.versions.get(saga, [])
    waiting = {state for outline in versions for state in outline.states if state not in outline.end_states}
    return {COMPENSATED, CANCELLED, *(state for outline in versions for state in outline.end_states)} - waiting


def _may_finish_in(snapshot: Snapshot, saga: str, state: str) -> bool:
    having = [outline for outline in snapshot.versions[saga] if state in outline.states]
    return not having or any(each.kind is not DefinitionKind.SAGA or state in each.end_states for each in having)


def _narrows_states(term: Term) -> bool:
    return not term.negated and term.field in ("saga", "state", "is")


def _state_lanes(snapshot: Snapshot, terms: Sequence[Term]) -> list[Lane]:
    narrowing = [term for term in terms if _narrows_states(term)]
    sagas = [saga for saga in snapshot.workflows if all(saga in t.values for t in narrowing if t.field == "saga")]
    return [lane for saga in sagas for lane in _lanes_of(snapshot, saga, narrowing)]


def _lanes_of(snapshot: Snapshot, saga: str, terms: Sequence[Term]) -> list[Lane]:
    only_open = any(term.field == "is" and {*term.values} <= {"active", "overdue", "stranded"} for term in terms)
    if only_open and all(outline.kind is DefinitionKind.PROCESS_MANAGER for outline in snapshot.versions[saga]):
        return [Lane(_IS_OPEN_PROCESS, "processes", (instances.c.saga, saga))]
    states = [
        state or NO_STATE
        for state in (None, *_indexed_states(snapshot, saga))
        if all(any(_may_match(snapshot, saga, state, term.field, value) for value in term.values) for term in terms)
    ]
    # The last has those that are moving, which may be in any state.
    is_its = (instances.c.saga == saga) & _IS_KEPT
    return [Lane(is_its, "state", (instances.c.indexed_state, state)) for state in (*states, None)]


def _may_match(snapshot: Snapshot, saga: str, state: str | None, field: str, value: str) -> bool:
    if field == "state":
        return state is not None and snapshot.current_name(saga, value) == snapshot.current_name(saga, state)
    # A finished instance can still have a straggler, or the start of its next run.
    if field == "saga" or value in ("unacknowledged", "suspended", "retrying", "running", "stalled"):
        return True
    only = {"unstarted": (None,), "rolling_back": (COMPENSATING,), "rolled_back": (COMPENSATED, CANCELLED)}
    if value in only:
        return state in only[value]
    if value == "finished":
        return state is not None and state != COMPENSATING and _may_finish_in(snapshot, saga, state)
    if value == "stranded" and not lost_undos(snapshot, saga) and not missing_way_on(snapshot.outline(saga), state):
        return False
    return state not in _end_states(snapshot, saga)


def count_stranded(snapshot: Snapshot, saga: str, occupied: Iterable[str]) -> int:
    """`occupied` are the states of its unfinished instances. It reads them only after a deploy that strands."""
    if not (any(missing_way_on(snapshot.outline(saga), state) for state in occupied) or lost_undos(snapshot, saga)):
        return 0
    return search_instances(snapshot, [Term("saga", (saga,)), Term("is", ("stranded",))]).count(None)
