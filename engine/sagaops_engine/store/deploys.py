"""What the unfinished work in a ledger needs from the code."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import and_, case, literal, null, select, union_all

from sagaops_engine.decisions.instances import InstanceProgress
from sagaops_engine.decisions.rows import Detail, Kind, Status
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.database import Database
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


@dataclass(frozen=True)
class LiveWork:
    cohorts: dict[str, Counter[Cohort]]
    """By definition. Events that no worker has seen yet count as an instance."""
    outlines: dict[tuple[str, str | None], Outline]
    """By name and fingerprint."""


def live_work(database: Database) -> LiveWork:
    """Streams the unfinished instances once, so memory grows only with the number of cohorts."""
    cohorts: dict[str, Counter[Cohort]] = {}
    with database.read(silence_limit=600) as connection:
        stored = connection.execute(select(definitions.c.name, definitions.c.fingerprint, definitions.c.outline))
        outlines = {(name, fingerprint): Outline.from_json(outline) for name, fingerprint, outline in stored}
        facts = connection.execute(_facts().execution_options(yield_per=2000))
        for (_, saga), group in groupby(facts, key=lambda fact: fact[:2]):
            cohorts.setdefault(saga, Counter())[_cohort(list(group))] += 1
    return LiveWork(cohorts, outlines)


def _facts() -> Any:
    """For each unfinished instance: itself, the row that started it and its open rows."""
    row, instance = ledger.c, instances.c
    unfinished = instance.finished_at.is_(None)
    ids = (instance.correlation_id.label("correlation_id"), instance.saga.label("saga"))
    itself = select(*ids, literal(_INSTANCE), instance.state, instance.progress).where(unfinished)
    its_rows = and_(row.correlation_id == instance.correlation_id, row.saga == instance.saga)
    start = select(*ids, literal(_START), row.fingerprint, null()).join_from(instances, ledger, its_rows)
    start = start.where(unfinished, row.source.is_(None), row.target.is_not(None))
    detail = case((row.kind.in_((Kind.TIMER, Kind.COMPENSATION)), row.detail))
    open_rows = select(row.correlation_id, row.saga, row.kind, row.name, detail).where(row.settled_at.is_(None))
    open_rows = open_rows.where(row.status.not_in((Status.DISCARDED, Status.PRUNED)))
    return union_all(itself, start, open_rows).order_by("correlation_id", "saga")


def _cohort(facts: Sequence[Sequence[Any]]) -> Cohort:
    state, fingerprint, progress = None, None, InstanceProgress()
    awaited: set[str | None] = set()
    names: dict[str, set[str]] = {Kind.EVENT: set(), Kind.COMMAND: set(), Kind.COMPENSATION: set()}
    for *_, kind, name, document in facts:
        if kind == _INSTANCE:
            state, progress = name, msgspec.json.decode(document, type=InstanceProgress)
        elif kind == _START:
            fingerprint = name
        elif document:
            detail = msgspec.json.decode(document, type=Detail)
            awaited |= {detail.target, detail.refused_in}
        if kind in names:
            names[kind].add(name)
    owed = {debt.undo.name for debt in progress.owed if debt.undo} | names[Kind.COMPENSATION]
    return Cohort(
        state,
        tuple(progress.visited),
        fingerprint,
        frozenset(filter(None, awaited)),
        frozenset(owed),
        frozenset(names[Kind.COMMAND]),
        frozenset(names[Kind.EVENT]),
    )
