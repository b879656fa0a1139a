"""The numbers behind the overview and the graphs. None of them reads a finished instance or a processed row."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from sqlalchemy import BigInteger, Executable, bindparam, func, literal, select

from sagaops_engine.decisions.rows import Discard, Status
from sagaops_engine.store import tallies
from sagaops_engine.store.moving import NO_STATE
from sagaops_engine.store.operating.due_rows import QUEUE_KEY, queues_of
from sagaops_engine.store.operating.planning import along, unindexed
from sagaops_engine.store.operating.row_search import of_owner
from sagaops_engine.store.operating.searching import Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.schema import instances, ledger, tallies as totals
from sagaops_engine.values.text import SEPARATOR
from sagaops_engine.values.times import Micros

MoveKey: TypeAlias = tuple[str | None, str | None, str]


def _totals(snapshot: Snapshot, kind: str, sagas: Sequence[str], *tests: Test) -> list[tuple[str, str, int]]:
    """Saga, label and the sum of its shards."""
    query = select(totals.c.saga, totals.c.label, func.sum(totals.c.total)).group_by(totals.c.saga, totals.c.label)
    found = snapshot.all(query.where(totals.c.kind == kind, totals.c.saga.in_(sagas), *tests))
    return [(saga, label, int(total)) for saga, label, total in found]


def moves(snapshot: Snapshot, sagas: Sequence[str]) -> dict[str, Counter[MoveKey]]:
    found: dict[str, Counter[MoveKey]] = {saga: Counter() for saga in sagas}
    for saga, label, total in _totals(snapshot, tallies.MOVES, sagas):
        source, target, name = label.split(SEPARATOR)
        found[saga][source or None, target or None, name] = total
    return found


def finished(snapshot: Snapshot, sagas: Sequence[str]) -> Sequence[tuple[str, str, int]]:
    """Saga, state and how many have ever finished in it."""
    return _totals(snapshot, tallies.FINISHED, sagas)


def by_minute(snapshot: Snapshot, kind: str, sagas: Sequence[str], since: Micros) -> Counter[int]:
    """By the minute since the epoch."""
    found: Counter[int] = Counter()
    for _, minute, total in _totals(snapshot, kind, sagas, totals.c.label >= tallies.minute_label(since)):
        found[int(minute)] += total
    return found


def _grouped(snapshot: Snapshot, index: str, columns: Sequence[Any], *tests: Any) -> Sequence[Any]:
    hidden = [unindexed(column) for column in columns]
    return snapshot.all(along(select(*hidden, func.count()), columns[0].table, index).where(*tests).group_by(*hidden))


def failing(snapshot: Snapshot) -> Sequence[tuple[str, str | None, str, int]]:
    """Saga, state, failure status and count."""
    columns = [*instances.c["saga", "indexed_state", "failure_status"]]  # No failing instance is moving.
    found = _grouped(snapshot, "failure_status", columns, instances.c.failure_status > "")
    return [(saga, None if state == NO_STATE else state, status, count) for saga, state, status, count in found]


def stalled(snapshot: Snapshot) -> Sequence[tuple[str, str | None, int]]:
    """Saga, state and count."""
    return _grouped(snapshot, "stalled", [*instances.c["saga", "state"]], instances.c.stalls_at <= snapshot.now)


def unstarted(snapshot: Snapshot, sagas: Sequence[str]) -> dict[str, int]:
    indexed, kept = instances.c.indexed_state, (instances.c.saga.in_(sagas), instances.c.pruned_at.is_(None))
    found: Counter[str] = Counter()
    for test in (indexed == NO_STATE, indexed.is_(None) & instances.c.state.is_(None)) if sagas else ():
        found.update(dict(_grouped(snapshot, "state", [instances.c.saga], *kept, test)))
    return found


def marked(snapshot: Snapshot, muted: Collection[str] = ()) -> Sequence[tuple[str, str, int, Micros]]:
    """Saga, attention, count, and when the oldest was marked. It leaves out the rows of the `muted` groups."""
    keys = [unindexed(column) for column in ledger.c["saga", "attention"]]
    query = along(select(*keys, func.count(), func.min(unindexed(ledger.c.settled_at))), ledger, "attention")
    if muted:
        query = query.where(func.coalesce(ledger.c.failure, "").not_in(muted))
    return snapshot.all(query.where(ledger.c.attention > "").group_by(*keys))


def in_doubt(snapshot: Snapshot) -> dict[str, int]:
    doubts = (ledger.c.failure > "", unindexed(ledger.c.status) == Status.IN_DOUBT)
    return dict(_grouped(snapshot, "failure", [ledger.c.saga], *doubts))


def unrouted(snapshot: Snapshot, limit: int) -> int:
    rows = select(ledger.c.id).where(ledger.c.correlation_id == "", unindexed(ledger.c.reason) == Discard.UNROUTED)
    return snapshot.count(rows.limit(literal(limit, BigInteger)))


def _due_statement(_: object) -> Executable:
    holder = func.coalesce(of_owner(instances.c.worker), "")
    due = (
        select(ledger.c.id, ledger.c.due_at, ledger.c.name, ledger.c.passed_over_by)
        .where(ledger.c.saga == bindparam("saga"), bindparam("queue") == QUEUE_KEY, ledger.c.due_at <= bindparam("now"))
        .where(holder.not_in(bindparam("live", expanding=True)))
        .order_by(ledger.c.due_at)
        .limit(bindparam("limit", type_=BigInteger))
        .subquery()
    )
    groups = select(due.c.passed_over_by, func.count(), func.min(due.c.due_at), func.min(due.c.id))
    return groups.group_by(due.c.passed_over_by, due.c.name)


def due(snapshot: Snapshot, saga: str, limit: int) -> Sequence[tuple[str | None, int, Micros, int]]:
    """Each queue's oldest due rows that no live worker holds, in groups: passed by, count, due since and a row's id."""
    live = [worker.id for worker in snapshot.workers if worker.is_live] or ["-"]
    statement, given = snapshot.database.cached(_due_statement), {"now": snapshot.now, "live": live, "limit": limit}
    queues = queues_of(snapshot, [saga])
    return [group for queue in queues for group in snapshot.all(statement, saga=saga, queue=queue.key, **given)]
