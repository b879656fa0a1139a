"""All that has happened to an instance, in one order."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from sagaops_engine.decisions.rows import Discard, Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, RESERVED_STATES, DefinitionKind
from sagaops_engine.operating.actions.registry import recorded_as
from sagaops_engine.operating.explain.rollbacks import run_starts, was_abandoned
from sagaops_engine.operating.shared.blockers import awaited_by
from sagaops_engine.operating.shared.context_changes import context_changes
from sagaops_engine.operating.shared.row_text import (
    name_in_words,
    notice_text,
    row_title,
    shown_status,
    undoes_children,
)
from sagaops_engine.operating.shared.wording import moment
from sagaops_engine.store.operating import audit_trail, reading
from sagaops_engine.store.operating.hiding import Sources
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import Micros, to_datetime

_RECORDED, _TRIED, _RUN_BEGUN, _SETTLED, _MOVED = range(5)
_ACTION_PHASES = {"before_row": _RECORDED - 1, "during_row": _TRIED, "after_row": _MOVED + 1}


class Move(NamedTuple):
    source: str | None
    target: str
    name: str


class Moment(Struct, frozen=True, kw_only=True):
    at: datetime
    kind: str
    """A row's kind, or attempt, transition, operator or run."""
    name: str
    text: str
    status: str | None = None
    """The row's, on the moment that left the row so."""
    row_id: int | None = None
    cause_id: int | None = None
    cause: str | None = None
    """The name of the row that led to it."""
    source: str | None = None
    target: str | None = None


def path(snapshot: Snapshot, saga: str, correlation_id: str) -> list[Move]:
    rows = (stored.row for stored in reading.history(snapshot, saga, correlation_id))
    return [move for row in sorted(rows, key=lambda row: row.sequence or 0) for move in _moves(snapshot, row)]


def _moves(snapshot: Snapshot, row: Row) -> list[Move]:
    """A row keeps only where it began and ended, though it may have passed through a state on the way."""
    if row.target is None:
        return []
    outline, between = snapshot.outline(row.saga), []
    if row.target in (COMPENSATED, CANCELLED):
        between = [COMPENSATING]
    elif row.source is None and outline.kind is DefinitionKind.PROCESS_MANAGER and row.target not in RESERVED_STATES:
        between = list(outline.states[:1])
    stops = [state and snapshot.current_name(row.saga, state) for state in (row.source, *between, row.target)]
    name = snapshot.current_name(row.saga, row.name) if row.kind == Kind.COMPENSATION else row.name
    return [Move(source, target, name) for source, target in pairwise(stops) if target and source != target]


def timeline(snapshot: Snapshot, saga: str, correlation_id: str, limit: int | None = None) -> list[Moment]:
    """Moments at the same time come in the order in which their rows settled."""
    sources = Sources(snapshot)
    history = reading.history(snapshot, saga, correlation_id, limit, sources)
    rows = {stored.row.id: stored.row for stored in history}
    causes = rows | reading.bare_rows(
        snapshot, [r.cause_id for r in rows.values() if r.cause_id and r.cause_id not in rows]
    )
    found = [
        (each.at, stored.row.sequence or math.inf, stored.row.id or 0, phase, each)
        for stored in history
        for phase, each in _RowMoments(snapshot, stored, causes.get(stored.row.cause_id)).moments()
    ]
    for start, each in _run_boundaries(snapshot, (saga, correlation_id), rows.values()):
        found.append((each.at, start.sequence or 0, start.id or 0, _RUN_BEGUN, each))
    actions = audit_trail.actions_on(snapshot, saga, correlation_id)
    hide = sources.hiders([(saga, correlation_id)] if actions else [])
    for item in actions:
        if limit and len(rows) >= limit and item.row_id and item.row_id not in rows:
            continue
        row, each = rows.get(item.row_id), _operator_moment(item, rows.get(item.row_id), hide[saga, correlation_id])
        phase = _ACTION_PHASES[recorded_as(item.action).comes]
        found.append((each.at, (row and row.sequence) or math.inf, item.row_id or 0, phase, each))
    return [entry[-1] for entry in sorted(found, key=lambda entry: entry[:-1])]


def _run_boundaries(snapshot: Snapshot, key: tuple[str, str], rows: Iterable[Row]) -> Iterator[tuple[Row, Moment]]:
    """Runs are numbered from the newest, since older ones may have been pruned or left out."""
    instance = reading.instances_with_keys(snapshot, [key]).get(key)
    if instance and instance.progress.run:
        for number, start in zip(range(instance.progress.run + 1, 0, -1), reversed(run_starts(rows)), strict=False):
            at = to_datetime(start.settled_at or 0)
            yield start, Moment(at=at, kind="run", name=start.name, text=f"run {number} began")


def _operator_moment(item: Any, row: Row | None, hide: Callable[[str], str]) -> Moment:
    action = item.action.replace("_", "-")
    on_row = f" on {name_in_words(row)}" if row and row.kind not in (Kind.REQUEST, Kind.EDIT) else ""
    text = f"{item.actor} ran {action}{on_row}"
    text += f": {hide(item.reason)}" if item.reason else ""
    text += f" (not taken: {hide(item.refusal)})" if item.refusal else ""
    return Moment(at=to_datetime(item.at), kind="operator", name=action, text=text, row_id=item.row_id)


class _RowMoments:
    def __init__(self, snapshot: Snapshot, stored: reading.StoredRow, cause: Row | None) -> None:
        self._snapshot, self._stored, self._row = snapshot, stored, stored.row
        self._title = row_title(name_in_words(stored.row), stored.row.is_undo)
        self._status = shown_status(stored, snapshot.now)
        self._cause = cause and (cause.name if cause.saga == stored.row.saga else f"{cause.name} of {cause.saga}")

    def moments(self) -> Iterator[tuple[int, Moment]]:
        row = self._row
        if row.settled_at is None:
            yield _RECORDED, self._own(row.recorded_at, self._open_text(), None if row.detail.tries else self._status)
        elif row.kind == Kind.EVENT and (row.detail.tries or row.settled_at - row.recorded_at >= 1_000_000):
            yield _RECORDED, self._own(row.recorded_at, f"{self._title} arrived", None)
        for each in row.detail.tries:
            text = f"{self._title} raised {each.error_type}: {each.message}"
            text = "that child was not started" if row.kind == Kind.NOTICE else text
            status = self._status if row.settled_at is None and each is row.detail.tries[-1] else None
            yield _TRIED, self._following(each.at, "attempt", text, status=status)
        if row.settled_at is not None:
            yield _SETTLED, self._own(row.settled_at, self._settled_text(), self._status)
            for source, target, _ in _moves(self._snapshot, row):
                text = f"{source} → {target}" if source else f"started in {target}"
                yield _MOVED, self._following(row.settled_at, "transition", text, source=source, target=target)

    def _own(self, at: Micros, text: str, status: str | None) -> Moment:
        row = self._row
        links: dict[str, Any] = {"row_id": row.id, "cause_id": row.cause_id, "cause": self._cause}
        return Moment(at=to_datetime(at), kind=row.kind, name=row.name, text=text, status=status, **links)

    def _following(self, at: Micros, kind: str, text: str, **others: Any) -> Moment:
        row = self._row
        links: dict[str, Any] = {"row_id": row.id, "cause_id": row.id, "cause": row.name}
        return Moment(at=to_datetime(at), kind=kind, name=row.name, text=text, **links, **others)

    def _open_text(self) -> str:
        row = self._row
        if row.kind == Kind.TIMER:
            return f"the deadline was set for {moment(row.detail.deadline or 0, self._snapshot.now)}"
        if row.kind == Kind.NOTICE:
            return notice_text(row)
        awaited = awaited_by(self._snapshot, row, self._stored.state)
        if row.kind == Kind.SCHEDULED:
            text = f"{self._title} was scheduled for {moment(row.detail.deadline or 0, self._snapshot.now)}"
        elif awaited and not row.service:
            text = f"{self._title} {'began' if undoes_children(row) else 'arrived early'}"
        else:
            text = f"{self._title} {'arrived' if row.kind == Kind.EVENT else 'was queued'}"
        return f"{text}, and waits for {awaited}" if awaited else text

    def _processed_text(self) -> str:
        row = self._row
        if row.kind == Kind.TIMER:
            return "the deadline passed"
        if row.kind == Kind.EDIT:
            contexts = self._snapshot.masker.decode(row.payload, row.detail.secrets)
            changes = context_changes(contexts["before"], contexts["after"])
            return f"the context was edited: {'; '.join(changes) or 'a masked value or a type'}"
        if row.detail.replayed:
            return f"{self._title} was replayed"
        if row.kind == Kind.CATCH_UP:
            return "a deploy or a skip had left it with nothing to wait for"
        if row.kind == Kind.NOTICE:
            return notice_text(row)
        if undoes_children(row):
            return f"{self._title} was completed"
        if row.detail.late:
            return f"{self._title} came late, and its when_late step ran"
        if row.kind == Kind.SCHEDULED:
            return f"{self._title} ran as scheduled"
        if parent := row.detail.parent:
            return f"{self._title} from its parent {parent.saga} {parent.correlation_id!r} was processed"
        return f"{self._title} was processed"

    def _settled_text(self) -> str:
        row = self._row
        if row.status == Status.PROCESSED:
            return self._processed_text()
        if row.reason == Discard.DROPPED:
            return f"{self._title} was dropped, as it was no longer needed"
        if row.status == Status.FAILED and (row.reason or "").startswith(f"{row.name} failed:"):
            return f"{self._title} ran out of attempts, and its retry policy says to roll back"
        if was_abandoned(row):
            return f"{self._title} was closed by the rollback, and may have had effects"
        if row.kind == Kind.REQUEST:
            return f"the request to {self._title} came too late"
        if row.reason == Discard.SKIPPED:
            return f"{self._title} was skipped{f': {row.detail.note}' if row.detail.note else ''}"
        if row.status == Status.DISCARDED:
            return f"{self._title} was discarded: {row.reason}"
        return f"{self._title} {'failed' if row.status == Status.FAILED else 'was refused'}: {row.reason}"
