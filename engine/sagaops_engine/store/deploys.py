"""What the unfinished work in a ledger needs from the code."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import and_, case, literal, null, select, union_all

from sagaops_engine.decisions.instances import InstanceProgress
from sagaops_engine.decisions.rows import Kind, Status
from sagaops_engine.definitions.model import CHILDREN, ENTRY
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.database import Database
from sagaops_engine.store.records import decode_detail, decode_progress
from sagaops_engine.store.schema import definitions, instances, ledger

_INSTANCE, _START = "instance", "start"


class Cohort(NamedTuple):
    """Instances that need the same things."""

    state: str | None
    visited: tuple[str, ...]
    fingerprint: str | None
    """Of the definition that ran the start."""
    awaited_states: frozenset[str]
    """Where timers lead, and where a REFUSED leg is to be taken from."""
    owed: frozenset[str]
    """Compensations and undos, queued or owed to a rollback."""
    commands: frozenset[str]
    events: frozenset[str]
    """Those that wait, and those that are scheduled."""
    stragglers: frozenset[str]
    """The events that a `when_late` step has begun on."""
    queued: frozenset[str]
    """ENTRY and CHILDREN, if that step is waiting to run."""
    stayed: frozenset[str]
    """The events whose steps have committed in this state."""


@dataclass(frozen=True)
class LiveWork:
    cohorts: dict[str, Counter[Cohort]]
    """By definition. Events that no worker has seen yet count as an instance."""
    outlines: dict[tuple[str, str | None], Outline]
    """By name and fingerprint."""
    in_use: list[Outline]


def live_work(database: Database) -> LiveWork:
    """Streams the unfinished instances once, so memory grows only with the number of cohorts."""
    cohorts: dict[str, Counter[Cohort]] = {}
    with database.read(silence_limit=600) as connection:
        stored = connection.execute(select(*definitions.c["name", "fingerprint", "outline", "retired_at"])).all()
        outlines = {(each.name, each.fingerprint): Outline.from_json(each.outline) for each in stored}
        in_use = [outlines[each.name, each.fingerprint] for each in stored if each.retired_at is None]
        facts = connection.execute(_facts().execution_options(yield_per=2000))
        for (_, saga), group in groupby(facts, key=lambda fact: fact[:2]):
            cohorts.setdefault(saga, Counter())[_cohort(list(group))] += 1
    return LiveWork(cohorts, outlines, in_use)


def _facts() -> Any:
    """For each unfinished instance: itself, the row that started it and its open rows.

    A finished child that may yet be undone counts too, with no state, since only its debts matter.
    """
    row, instance = ledger.c, instances.c
    unfinished = instance.finished_at.is_(None)
    ids = (instance.correlation_id.label("correlation_id"), instance.saga.label("saga"))
    itself = select(*ids, literal(_INSTANCE), instance.state, instance.progress).where(unfinished)
    root = instances.alias("root")
    undoable = select(*ids, literal(_INSTANCE), null(), instance.progress).where(~unfinished)
    undoable = undoable.join_from(instances, root, root.c.id == instance.root_id).where(root.c.finished_at.is_(None))
    its_rows = and_(row.correlation_id == instance.correlation_id, row.saga == instance.saga)
    start = select(*ids, literal(_START), row.fingerprint, null()).join_from(instances, ledger, its_rows)
    start = start.where(unfinished, row.source.is_(None), row.target.is_not(None))
    detail = case((row.kind.in_((Kind.TIMER, Kind.COMPENSATION)) | row.failure.is_not(None), row.detail))
    open_rows = select(row.correlation_id, row.saga, row.kind, row.name, detail).where(row.settled_at.is_(None))
    open_rows = open_rows.where(row.status.not_in((Status.DISCARDED, Status.PRUNED)))
    return union_all(itself, undoable, start, open_rows).order_by("correlation_id", "saga")


def _cohort(facts: Sequence[Sequence[Any]]) -> Cohort:
    state, fingerprint, progress = None, None, InstanceProgress()
    awaited: set[str | None] = set()
    names: dict[str, set[str]] = defaultdict(set)
    stragglers = set()
    for *_, kind, name, document in facts:
        if kind == _INSTANCE:
            state, progress = name, decode_progress(document)
        elif kind == _START:
            fingerprint = name
        elif document:
            detail = decode_detail(document)
            awaited |= {detail.target, detail.refused_in}
            if detail.late:
                stragglers.add(name)
        names[kind].add(name)
    # A finished one counts for its debts only while it is a child, which it is not in a later run.
    debts = progress.owed if state or progress.parent else ()
    owed = {debt.undo.name for debt in debts if debt.undo} | names[Kind.COMPENSATION]
    return Cohort(
        state,
        tuple(progress.visited),
        fingerprint,
        frozenset(filter(None, awaited)),
        frozenset(owed),
        frozenset(names[Kind.COMMAND]),
        frozenset(names[Kind.EVENT] | names[Kind.SCHEDULED]),
        frozenset(stragglers),
        frozenset(trigger for kind, trigger in ((Kind.ENTRY, ENTRY), (Kind.CHILDREN, CHILDREN)) if names[kind]),
        frozenset(progress.stayed),
    )
