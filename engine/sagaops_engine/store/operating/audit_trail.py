"""Reads the audit trail, and from the ledger what became of each action."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, Final, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, case, false, func, literal, select, true

from sagaops_engine.decisions.rows import Kind, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.hiding import Sources, masked_for_set
from sagaops_engine.store.operating.planning import same_instance, unindexed
from sagaops_engine.store.operating.row_search import KEY
from sagaops_engine.store.operating.searching import Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import ledger, operation_items as items, operations
from sagaops_engine.values import program
from sagaops_engine.values.text import MASK
from sagaops_engine.values.times import Micros

_SEARCHED_AT_ONCE = 1000
_MOST_IN_SETS = 5000
"""How many targets of operations on sets one page reads, to mask their reasons."""


class Ending:
    PENDING: Final = "pending"
    DONE: Final = "done"
    FAILED: Final = "failed"
    """The row failed again, or one that was waiting behind it has failed."""
    STALLED: Final = "stalled"
    TOO_LATE: Final = "too_late"
    OVERTAKEN: Final = "overtaken"
    """A rollback or another operator closed the row before it ran."""
    WITHDRAWN: Final = "withdrawn"
    INELIGIBLE: Final = "ineligible"


class OutcomeRule(NamedTuple):
    """How the row that an action was taken on shows what became of the action."""

    needs_worker: Literal["always", "never", "for_compensation"] = "always"
    runs_row_again: bool = False
    """If so, a later action on the same row shows that this one failed."""
    refusal_is_failure: bool = False
    if_discarded: str | None = Ending.OVERTAKEN
    """The ending if the row was discarded. None for an action that itself discards it."""
    follows_run: bool = False
    """Whether it began a run, whose outcome is known once that has nothing due, and is a failure if it rolls back."""


class AuditFilter(NamedTuple):
    saga: str | None = None
    correlation_id: str | None = None
    since: Micros | None = None
    until: Micros | None = None
    words: Sequence[str] = ()
    """Each must be in an operation's actor, action, target or reason, or be the id of an instance in it."""


_row, _other = ledger.alias("acted_on"), ledger.alias("other")


def list_operations(snapshot: Snapshot, limit: int, *tests: Test, newest_first: bool = True) -> Sequence[Any]:
    """Each with `size` and `refused`."""
    its = items.c.operation_id == operations.c.id
    size = select(func.count()).where(its).scalar_subquery().label("size")
    refused = select(func.count(items.c.refusal)).where(its).scalar_subquery().label("refused")
    order = operations.c.id.desc() if newest_first else operations.c.id
    return snapshot.all(select(operations, size, refused).where(*tests).order_by(order).limit(limit))


def _first_two_items(database: Database) -> Lookup:
    return Lookup(database, items, ["operation_id"], ("operation_id", *KEY), tail="LIMIT 2", index="operation")


def masked_reasons(snapshot: Snapshot, found: Sequence[Any]) -> dict[int, str]:
    """For each operation that has a reason. That may quote a secret of any instance that it is on, so all are read."""
    reasons = {row.id: _reason(snapshot, row) for row in found if row.reason}
    if not (reasons and snapshot.masker.is_on):
        return reasons
    keys: dict[int, list[InstanceKey]] = {each: [] for each in reasons}
    lookup = snapshot.database.cached(_first_two_items)
    for each, saga, correlation_id in lookup(snapshot.connection, [(each,) for each in reasons]):
        keys[each].append((saga, correlation_id))
    on_one = {each: its[0] if its else ("", "") for each, its in keys.items() if len(its) < 2}
    hide = Sources(snapshot).hiders({*on_one.values()})
    return {
        each: hide[on_one[each]](text) if each in on_one else masked_for_set(snapshot, text, _keys_in(snapshot, each))
        for each, text in reasons.items()
    }


def _reason(snapshot: Snapshot, operation: Any) -> str:
    reason: str = operation.reason if snapshot.masker.is_on else operation.unmasked_reason or operation.reason
    return reason


def _keys_in(snapshot: Snapshot, operation_id: int) -> list[InstanceKey]:
    found = snapshot.all(select(*items.c[KEY]).where(items.c.operation_id == operation_id))
    return [*dict.fromkeys((saga, correlation_id) for saga, correlation_id in found)]


def reasons_for_page(snapshot: Snapshot, found: Sequence[Any]) -> dict[int, str]:
    """As `masked_reasons`, but it reads the smallest sets first, and withholds the reasons that it does not get to."""
    sets = sorted((row.size, row.id) for row in found if row.reason and row.size > 1 and snapshot.masker.is_on)
    withheld = {
        each: f"{MASK} (a large set; see: {program.name} audit {each})"
        for (_, each), total in zip(sets, accumulate(size for size, _ in sets), strict=True)
        if total > _MOST_IN_SETS
    }
    return masked_reasons(snapshot, [row for row in found if row.id not in withheld]) | withheld


def operation_with_id(snapshot: Snapshot, operation_id: int) -> Any:
    return list_operations(snapshot, 1, operations.c.id == operation_id)[0]


def operations_beyond(
    snapshot: Snapshot, wanted: AuditFilter, limit: int, beyond: int | None, newest_first: bool
) -> Sequence[Any]:
    tests = [*_past(beyond, newest_first), *_tests_for(snapshot, wanted)]
    if wanted.words:
        tests = [operations.c.id.in_([*islice(_mentioning(snapshot, wanted.words, tests, newest_first), limit)])]
    return list_operations(snapshot, limit, *tests, newest_first=newest_first)


def _past(beyond: int | None, newest_first: bool) -> list[Test]:
    return [] if beyond is None else [operations.c.id < beyond if newest_first else operations.c.id > beyond]


def _tests_for(snapshot: Snapshot, wanted: AuditFilter) -> Iterator[Test]:
    if wanted.correlation_id is not None:
        yield operations.c.id.in_(_on_instance(snapshot, wanted.saga, wanted.correlation_id))
    elif wanted.saga:
        on_it = select(items.c.operation_id).where(items.c.saga == wanted.saga)
        yield operations.c.id.in_(on_it) | (operations.c.target == wanted.saga)
    if wanted.since is not None:
        yield operations.c.at >= wanted.since
    if wanted.until is not None:
        yield operations.c.at < wanted.until


def _on_instance(snapshot: Snapshot, saga: str | None, correlation_id: str) -> Select[Any]:
    sagas = [saga] if saga else list(snapshot.outlines)
    return select(items.c.operation_id).where(items.c.saga.in_(sagas), items.c.correlation_id == correlation_id)


def _mentioning(snapshot: Snapshot, words: Sequence[str], tests: Sequence[Test], newest_first: bool) -> Iterator[int]:
    """It searches the masked text, so that a search cannot find or probe a secret."""
    as_id = {word: set(snapshot.column(_on_instance(snapshot, None, word))) for word in words}
    query = select(operations).where(*tests).order_by(operations.c.id.desc() if newest_first else operations.c.id)

    def sought_in_reason(row: Any) -> list[str]:
        rest = " ".join((row.actor, row.action, row.action.replace("_", "-"), snapshot.masker.free_text(row.target)))
        return [word for word in words if not (_has_all(rest, [word]) or row.id in as_id[word])]

    beyond = None
    while found := snapshot.all(query.where(*_past(beyond, newest_first)).limit(_SEARCHED_AT_ONCE)):
        sought = {row.id: sought_in_reason(row) for row in found}
        # Masking reads every instance of a set, so it is kept for the reasons that may match.
        may_match = [
            row for row in found if sought[row.id] and _has_all(f"{_reason(snapshot, row)} {MASK}", sought[row.id])
        ]
        reasons = masked_reasons(snapshot, may_match)
        yield from (row.id for row in found if _has_all(reasons.get(row.id, ""), sought[row.id]))
        beyond = found[-1].id


def _has_all(text: str, words: Sequence[str]) -> bool:
    folded = text.casefold()
    return all(word.casefold() in folded for word in words)


def actions_on(snapshot: Snapshot, saga: str, correlation_id: str) -> Sequence[Any]:
    columns = (items.c.at, items.c.row_id, items.c.refusal, *operations.c["id", "actor", "action", "reason"])
    query = select(*columns).where(items.c.saga == saga, items.c.correlation_id == correlation_id)
    return snapshot.all(query.where(operations.c.id == items.c.operation_id).order_by(items.c.id))


def action_of(snapshot: Snapshot, operation_id: int) -> str | None:
    action: str | None = snapshot.scalar(select(operations.c.action).where(operations.c.id == operation_id))
    return action


def taken_rows(snapshot: Snapshot, operation_id: int) -> Sequence[tuple[str, str, int]]:
    """The saga, correlation id and id of each row that an operation was taken on."""
    tests = (items.c.operation_id == operation_id, items.c.refusal.is_(None), items.c.row_id.is_not(None))
    return snapshot.all(select(*items.c["saga", "correlation_id", "row_id"]).where(*tests).order_by(items.c.id))


def taken_by_unfinished(snapshot: Snapshot, command_digest: str, since: Micros) -> dict[tuple[str, str], int]:
    """The instances that unfinished runs of a command have acted on, each with that operation's id."""
    runs = select(operations.c.id).where(operations.c.unfinished == command_digest, operations.c.at >= since)
    return {(saga, name): run for run in snapshot.column(runs) for saga, name, _ in taken_rows(snapshot, run)}


def _taken_by_instance(database: Database) -> Lookup:
    return Lookup(database, items, ("saga", "correlation_id"), ("id", "row_id", "operation_id"), "t.refusal IS NULL")


def operations_on_rows(snapshot: Snapshot, keys: Sequence[tuple[str, str]]) -> dict[int | None, list[int]]:
    """For each row of some instances, the operations that were taken on it, in order."""
    found: dict[int | None, list[int]] = {}
    for _, row_id, operation_id in sorted(
        snapshot.database.cached(_taken_by_instance)(snapshot.connection, [*{*keys}])
    ):
        found.setdefault(row_id, []).append(operation_id)
    return found


def _of_same_instance(*tests: Test) -> ColumnElement[int]:
    return select(_other.c.id).where(same_instance(_other, _row), *tests).limit(1).correlate(_row).scalar_subquery()


def _behind(rule: OutcomeRule, *tests: Test) -> ColumnElement[int]:
    """One of the open rows that were there when the row that was acted on settled, or of all in the run it began."""
    earlier = true() if rule.follows_run else _other.c.recorded_at <= _row.c.settled_at
    return _of_same_instance(_other.c.settled_at.is_(None), earlier, *tests)


def _failing_behind(rule: OutcomeRule) -> ColumnElement[int]:
    return _behind(rule, unindexed(_other.c.failure).is_not(None))


def _next_action() -> ColumnElement[str]:
    """The name of the next action that was taken on the same row."""
    later = items.alias()
    same_row = (later.c[name] == items.c[name] for name in ("saga", "correlation_id", "row_id"))
    its_action = select(operations.c.action).where(operations.c.id == later.c.operation_id).scalar_subquery()
    following = (
        select(its_action).select_from(later).where(*same_row, later.c.id > items.c.id, later.c.refusal.is_(None))
    )
    return following.order_by(unindexed(later.c.id)).limit(1).correlate(items).scalar_subquery()


def _ending(snapshot: Snapshot, rule: OutcomeRule) -> ColumnElement[str]:
    is_open, next_action = _row.c.settled_at.is_(None), _next_action()
    began_rollback = _other.c.target.in_((COMPENSATING, COMPENSATED, CANCELLED))
    rolled_back_again = _of_same_instance(_other.c.sequence > _row.c.sequence, began_rollback).is_not(None)
    is_parked, is_discarded = _row.c.due_at.is_(None) & _row.c.service.is_(None), _row.c.status == Status.DISCARDED
    is_due = (unindexed(_other.c.due_at) <= snapshot.now) & (_other.c.kind != Kind.TIMER)
    # These run with no further event, though they are not due: an undo that waits, and a call in a service's queue.
    will_run = (_other.c.kind == Kind.COMPENSATION) | unindexed(_other.c.service).is_not(None)
    needs_no_worker = {"always": false(), "never": true(), "for_compensation": _row.c.kind != Kind.COMPENSATION}
    unsuccessful = (Status.FAILED, Status.REFUSED) if rule.refusal_is_failure else (Status.FAILED,)
    rules: list[tuple[Test, str]] = [
        (items.c.refusal.is_not(None), Ending.INELIGIBLE),
        (next_action == "withdraw", Ending.WITHDRAWN),
        (_row.c.id.is_(None) | (_row.c.saga == "") | needs_no_worker[rule.needs_worker], Ending.DONE),
        (next_action.is_not(None) if rule.runs_row_again else false(), Ending.FAILED),
        (rolled_back_again if rule.follows_run else false(), Ending.FAILED),
        (is_open & _row.c.failure.is_not(None) & (is_parked | (_row.c.due_at > items.c.at)), Ending.FAILED),
        (is_open & is_parked & _row.c.stalls_at.is_not(None), Ending.STALLED),
        (is_open, Ending.PENDING),
        *([(is_discarded, rule.if_discarded)] if rule.if_discarded else []),
        (_row.c.status.in_(unsuccessful) | _failing_behind(rule).is_not(None), Ending.FAILED),
        (_behind(rule, is_due | will_run).is_not(None), Ending.PENDING),
    ]
    return case(*((test, literal(ending)) for test, ending in rules), else_=literal(Ending.DONE))


def _with_endings(snapshot: Snapshot, rule: OutcomeRule, *columns: Any) -> Select[Any]:
    joined = items.outerjoin(_row, _row.c.id == items.c.row_id)
    return select(_ending(snapshot, rule).label("ending"), *columns).select_from(joined)


def endings(snapshot: Snapshot, operation_id: int, rule: OutcomeRule, after: int, limit: int) -> Sequence[Any]:
    """Each item with its `ending`, and the id of the row that says most about that: `explaining_row`."""
    query = _with_endings(
        snapshot, rule, items, func.coalesce(_failing_behind(rule), _row.c.id).label("explaining_row")
    )
    query = query.where(items.c.operation_id == operation_id, items.c.id > after)
    return snapshot.all(query.order_by(items.c.id).limit(limit))


def endings_of(snapshot: Snapshot, rule: OutcomeRule, ids: Sequence[int]) -> dict[int, str]:
    found = snapshot.all(_with_endings(snapshot, rule, items.c.id).where(items.c.id.in_(ids)))
    return {item_id: ending for ending, item_id in found}


def count_endings(snapshot: Snapshot, operation_id: int, rule: OutcomeRule) -> dict[str, int]:
    each = _with_endings(snapshot, rule).where(items.c.operation_id == operation_id).subquery()
    return dict(snapshot.all(select(each.c.ending, func.count()).group_by(each.c.ending)))


def taken_items(snapshot: Snapshot, operation_id: int, after: int) -> Sequence[int]:
    tests = (items.c.operation_id == operation_id, items.c.id > after, items.c.refusal.is_(None))
    return snapshot.column(select(items.c.id).where(*tests).order_by(items.c.id))
