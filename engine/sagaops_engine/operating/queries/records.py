"""Instances and ledger rows as operators see them. Each is a copy from the moment when it was read."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from sagaops_engine.decisions.instances import FailureStatus
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, CHILDREN, COMPENSATED
from sagaops_engine.errors import NotFoundError
from sagaops_engine.operating.actions.methods import Actable
from sagaops_engine.operating.explain.advice import Explanation
from sagaops_engine.operating.explain.families import ChildCounts, Relative, count_children, parent_of
from sagaops_engine.operating.explain.rollbacks import Rollback, rollback_of
from sagaops_engine.operating.explain.timeline import Moment, Move, path, timeline
from sagaops_engine.operating.explain.why import Explainer
from sagaops_engine.operating.shared.blockers import awaited_by, stranded_because
from sagaops_engine.operating.shared.notes import Note, notes_on_groups, notes_on_instances
from sagaops_engine.operating.shared.paging import optional_count, require_count
from sagaops_engine.operating.shared.row_text import last_error, notice_text, row_title, shown_status, when
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store.operating import aliases, reading
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import contexts, headers
from sagaops_engine.values.times import to_datetime


class Try(Struct, frozen=True):
    """An attempt that did not commit. It has the fields of `decisions.rows.Attempt`, in their order."""

    at: datetime
    worker: str
    fingerprint: str | None
    error_type: str
    message: str
    frame: str
    abandoned: bool
    """It was cut off and could not be stopped, so it may still take effect."""


class AliasValue(Struct, frozen=True):
    name: str
    value: str

    def __str__(self) -> str:
        return f"{self.name} {self.value}"


class LedgerRow(Struct, Actable, kw_only=True, dict=True):
    id: int
    saga: str
    """Empty for an unrouted event."""
    correlation_id: str
    kind: str
    name: str
    is_undo: bool
    """Whether it calls a command to undo another."""
    status: str
    reason: str | None
    """Why it was discarded or refused."""
    attention: str | None
    """Why it waits for `ack`."""
    payload: Any
    original_payload: Any
    """What it was before an operator replaced it."""
    attempts: int
    """Since the last resume."""
    error: str | None
    """The last traceback, until the row commits."""
    failure: str | None
    """Its failure group, while it is failed, in doubt or retrying."""
    tries: tuple[Try, ...]
    recorded_at: datetime
    due_at: datetime | None
    settled_at: datetime | None
    source: str | None
    target: str | None
    """The states that it moved its instance from and to."""
    waits_for: str | None
    """What a parked row waits for, in words: a state, a service, an instance with its alias, or its children."""
    scheduled_for: datetime | None
    """The time that a scheduled event was set for."""
    alias: AliasValue | None
    """What an event is addressed to, in place of an id."""
    is_straggler: bool
    """It came late, and its `when_late` step has it."""
    is_copy: bool
    """A restart made it from an earlier event, which is its cause."""
    notice: str | None
    """What a notice from a parent or a child says."""
    relative: Relative | None
    """The parent or child that a notice is from, or the parent that a child's start is from."""
    passed_because: str | None
    """What the code of the last worker that looked at it lacked."""
    cause_id: int | None
    depth: int
    event_id: str | None
    event: str | None
    """The event that a policy's row answers."""
    for_row: Any
    note: str | None
    worker: str | None
    fingerprint: str | None
    idempotency_key: str
    headers: dict[str, str]
    trace_id: str | None
    """From its `traceparent` header."""

    @property
    def as_target(self) -> Target:
        return Target(self.saga, self.correlation_id, self.id)

    @property
    def cursor(self) -> int:
        return self.id

    @property
    def title(self) -> str:
        """Its name for people, which tells an undo from a forward call of the same command."""
        return "undo: children" if self.name == CHILDREN else row_title(self.name, self.is_undo)

    @property
    def delivered(self) -> bool:
        return self.status == Status.PROCESSED

    @property
    def summary(self) -> str | None:
        """In one line, why it has not simply been processed."""
        if self.tries and (self.failure or (self.status == Status.FAILED and not self.reason)):
            return f"{self.tries[-1].error_type}: {self.tries[-1].message}"
        lacking = self.passed_because and f"no worker's code has {self.passed_because}"
        return self.reason or lacking or (self.waits_for and f"waits for {self.waits_for}") or self.notice


class SagaInstance(Struct, Actable, kw_only=True, dict=True):
    saga: str
    correlation_id: str
    kind: str
    state: str | None
    """None until its start has committed."""
    context: Any
    """As a step would get it, with its decimals, dates, times and UUIDs."""
    reason: str | None
    """Why it rolled back."""
    suspended: bool
    stalled: bool
    retrying: bool
    in_doubt: bool
    running: bool
    rolling_back: bool
    rolled_back: bool
    """It has finished, as compensated or cancelled."""
    finished: bool
    stranded: str | None
    """What it needs that the current definition lacks."""
    failing: str | None
    """The name of the row that is failed, in doubt or retrying. `failure` is its group, and `error` its last error."""
    failure: str | None
    error: str | None
    awaited_service: str | None
    """The service in whose queue it waits."""
    note: str | None = None
    """The text of its newest note, or else of its failure group's."""
    created_at: datetime
    active_at: datetime
    entered_at: datetime | None
    deadline: datetime | None
    finished_at: datetime | None
    run: int
    """Counts from 1. A start with `again=True` opens another, and so does a restart."""
    parent: Relative | None
    children: int
    """How many this run has started. `open_children` have yet to tell it that they have finished."""
    open_children: int
    cursor: int
    """Its place in a list, for paging. It changes once, when a worker first looks at the instance."""

    @property
    def parent_saga(self) -> str | None:
        return self.parent.saga if self.parent else None

    @property
    def parent_id(self) -> str | None:
        return self.parent.correlation_id if self.parent else None

    @property
    def json_context(self) -> Any:
        """The context in JSON's own types, as screens and filters see it."""
        return vars(self)["_json_context"]

    @property
    def as_target(self) -> Target:
        return Target(self.saga, self.correlation_id)

    @property
    def condition(self) -> str:
        """The one word that says most about it."""
        # A finished instance can be failing too, with a straggler or with the start of its next run.
        words = ("in_doubt", "suspended", "stranded", "retrying", "finished", "rolling_back", "running", "stalled")
        return next((word for word in words if getattr(self, word)), "waiting" if self.state else "unstarted")

    def refresh(self) -> "SagaInstance":
        """The instance as it is now."""
        with self._session.reading() as snapshot:
            return to_saga_instances(self._session, snapshot, [stored_instance(snapshot, *self._key)])[0]

    def history(self, limit: int | None = None) -> list[LedgerRow]:
        """The rows of all its runs, oldest first. A `limit` keeps the newest, and those that are open or marked."""
        with self._session.reading() as snapshot:
            rows = reading.history(snapshot, *self._key, optional_count(limit, "The limit"))
            return [to_ledger_row(self._session, snapshot, stored) for stored in rows]

    def count_rows(self) -> int:
        with self._session.reading() as snapshot:
            return reading.count_rows(snapshot, *self._key)

    def timeline(self, limit: int | None = None) -> list[Moment]:
        """What happened to the rows of `history(limit)`, with its moves and what operators did."""
        with self._session.reading() as snapshot:
            return timeline(snapshot, *self._key, optional_count(limit, "The limit"))

    def aliases(self, limit: int = 100) -> list[AliasValue]:
        require_count(limit, "The limit")
        with self._session.reading() as snapshot:
            return [AliasValue(*each) for each in aliases.aliases_of(snapshot, *self._key, limit)]

    def notes(self) -> list[Note]:
        """Its own, oldest first, and then those on the failure group that it is in."""
        with self._session.reading() as snapshot:
            own = notes_on_instances(snapshot, [self._key])[self._key]
            return own + notes_on_groups(snapshot, [self.failure] if self.failure else [])

    def count_children(self) -> ChildCounts:
        """To list them, filter instances by `parent`."""
        if not self.children:
            return ChildCounts()
        with self._session.reading() as snapshot:
            return count_children(snapshot, reading.with_rows(snapshot, stored_instance(snapshot, *self._key))[0])

    def path(self) -> list[Move]:
        """The moves that it has made, in order."""
        with self._session.reading() as snapshot:
            return path(snapshot, self.saga, self.correlation_id)

    def rollback(self) -> Rollback:
        """What a rollback would undo, or how far it has come."""
        with self._session.reading() as snapshot:
            return rollback_of(snapshot, *reading.with_rows(snapshot, stored_instance(snapshot, *self._key)))

    def why(self) -> Explanation:
        with self._session.reading() as snapshot:
            stored = stored_instance(snapshot, *self._key)
            condition = _to_saga_instance(self._session, snapshot, stored).condition
            return Explainer(self._session, snapshot, stored).explain(condition)

    @property
    def _key(self) -> tuple[str, str]:
        return self.saga, self.correlation_id


def stored_instance(snapshot: Snapshot, saga: str, correlation_id: str) -> reading.StoredInstance:
    for stored in reading.instances_called(snapshot, correlation_id):
        if stored.instance.saga == saga and stored.instance.pruned_at is None:
            return stored
    raise NotFoundError(f"{saga} no longer has an instance {correlation_id!r}. It has been pruned or erased.")


def to_ledger_row(session: OperatorSession, snapshot: Snapshot, stored: reading.StoredRow) -> LedgerRow:
    row, detail, decode = stored.row, stored.row.detail, session.masker.decode
    shown = LedgerRow(
        **{name: getattr(row, name) for name in _AS_STORED},
        status=shown_status(stored, snapshot.now),
        payload=decode(row.payload, detail.secrets),
        original_payload=decode(detail.original_payload, detail.secrets),
        tries=tuple(Try(to_datetime(each.at), *astuple(each)[1:]) for each in detail.tries),
        recorded_at=to_datetime(row.recorded_at),
        due_at=when(row.due_at),
        settled_at=when(row.settled_at),
        waits_for=awaited_by(snapshot, row, stored.state),
        scheduled_for=when(detail.deadline) if row.kind == Kind.SCHEDULED else None,
        alias=_alias_of(snapshot, row),
        is_straggler=detail.late,
        is_copy=detail.replayed,
        notice=notice_text(row) if row.kind == Kind.NOTICE and detail.parent else None,
        relative=_relative_of(row),
        passed_because=detail.passed_because if row.passed_over_by else None,
        event=detail.event,
        for_row=decode(detail.for_row, detail.secrets),
        note=detail.note,
        headers=headers.shown(detail.headers, session.masker),
        trace_id=headers.trace_id(headers.decode(detail.headers)),
    )
    shown._session = session
    return shown


def _alias_of(snapshot: Snapshot, row: Row) -> AliasValue | None:
    if (alias := row.detail.alias) is None:
        return None
    return AliasValue(alias.name, aliases.shown_value(snapshot, row.saga, alias.name, alias.value, alias.is_secret))


def _relative_of(row: Row) -> Relative | None:
    if row.detail.child:
        return Relative(*row.detail.child)
    return Relative(parent.saga, parent.correlation_id) if (parent := row.detail.parent) else None


_AS_STORED = (
    *("id", "saga", "correlation_id", "kind", "name", "is_undo", "reason", "attention", "attempts", "error", "failure"),
    *("source", "target", "cause_id", "depth", "worker", "fingerprint", "idempotency_key", "event_id"),
)


def to_saga_instances(
    session: OperatorSession, snapshot: Snapshot, found: Sequence[reading.StoredInstance]
) -> list[SagaInstance]:
    shown = [_to_saga_instance(session, snapshot, stored) for stored in found]
    own = notes_on_instances(snapshot, [each._key for each in shown])
    of_group = {note.group: note.text for note in notes_on_groups(snapshot, {e.failure for e in shown if e.failure})}
    for each in shown:
        each.note = own[each._key][-1].text if own[each._key] else of_group.get(each.failure)
    return shown


def _to_saga_instance(session: OperatorSession, snapshot: Snapshot, stored: reading.StoredInstance) -> SagaInstance:
    instance, failing = stored.instance, stored.failing
    json_context = session.masker.decode(instance.context, instance.progress.secrets)
    shown = SagaInstance(
        saga=instance.saga,
        correlation_id=instance.correlation_id,
        kind=str(instance.kind),
        state=instance.state and snapshot.current_name(instance.saga, instance.state),
        context=contexts.with_types(json_context, instance.progress.context_types),
        reason=instance.reason,
        suspended=instance.failure_status == FailureStatus.SUSPENDED,
        stalled=instance.stalls_at is not None and instance.stalls_at <= snapshot.now,
        retrying=instance.failure_status == FailureStatus.RETRYING,
        in_doubt=failing is not None and failing.status == Status.IN_DOUBT,
        running=instance.running_key is not None,
        rolling_back=instance.is_rolling_back,
        rolled_back=instance.state in (COMPENSATED, CANCELLED),
        finished=instance.finished_at is not None,
        stranded=str(missing) if (missing := stranded_because(snapshot, instance)) else None,
        failing=failing.name if failing else None,
        failure=failing.failure if failing else None,
        error=last_error(failing) if failing else None,
        awaited_service=stored.awaited_service,
        created_at=to_datetime(stored.created_at),
        active_at=to_datetime(instance.active_at),
        entered_at=when(instance.entered_at),
        deadline=when(instance.deadline),
        finished_at=when(instance.finished_at),
        run=instance.progress.run + 1,
        parent=parent_of(instance),
        children=instance.progress.children,
        open_children=instance.progress.open_children,
        cursor=stored.cursor,
    )
    vars(shown)["_json_context"] = json_context
    shown._session = session
    return shown
