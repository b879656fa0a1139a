"""The entrance to the operator API."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from threading import Event
from typing import Self, TypeAlias

from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import ConfigurationError, NotFoundError
from sagaops_engine.operating.actions.audit import (
    OperationRecord,
    Outcome,
    operation,
    operations,
    outcomes,
    search_words,
)
from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.bulk import PATIENCE, TIMEOUT, Pace, await_outcome
from sagaops_engine.operating.actions.copy import CopyResult, copy_ledger
from sagaops_engine.operating.actions.performing import act_on_group, act_on_one, act_on_saga
from sagaops_engine.operating.actions.previews import Preview, PreviewInput, preview
from sagaops_engine.operating.actions.publish import EventChecker, PublishResult, publish_by_hand, to_publication
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.actions.withdraw import Withdrawal, targets_of
from sagaops_engine.operating.queries.causes import CauseTree, cause_tree
from sagaops_engine.operating.queries.records import LedgerRow, SagaInstance, to_ledger_row
from sagaops_engine.operating.queries.sets import InstanceSet, RowSet
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.lookup import Found, find_many, find_rows, no_such_group, not_found
from sagaops_engine.operating.shared.paging import Page, Window
from sagaops_engine.operating.shared.session import AmbiguousError, OperatorSession, is_id, known_name
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.status.charts import GraphCounts, Series, graph_counts, series
from sagaops_engine.operating.status.failures import FailureGroup, failures, has_had_tries
from sagaops_engine.operating.status.health import Problem, Thresholds, problems
from sagaops_engine.operating.status.overview import Overview, overview
from sagaops_engine.operating.status.periods import Period, PointInTime, to_time
from sagaops_engine.operating.status.report import Report, report
from sagaops_engine.operating.status.step_times import StepTime, step_times
from sagaops_engine.settings import Settings
from sagaops_engine.store.address import Address, DatabaseArgument
from sagaops_engine.store.batches import to_json
from sagaops_engine.store.copying import OnProgress
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.audit_trail import AuditFilter
from sagaops_engine.store.operating.prunable import count_prunable, is_below_retention
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import program
from sagaops_engine.values.masking import SECRET_WORDS, Masker
from sagaops_engine.values.secret_keys import SecretKeys
from sagaops_engine.values.text import to_id, to_name
from sagaops_engine.values.times import Clock, Duration, to_datetime, to_micros

Named: TypeAlias = str | type
"""A saga's class, or a definition's name."""


def _known(snapshot: Snapshot, saga: Named | None, *, any_kind: bool = False) -> str | None:
    return None if saga is None else known_name(snapshot, saga, any_kind=any_kind)


class Operator:
    """Looks at a ledger and acts on it. It opens nothing until it is used, and threads may share it.

    `mask` hides secret-looking values: True for the usual words, or the words themselves. `note_copies_of` has more
    words whose values stay masked where an edit copies them. `actor` is the name in the audit trail.
    `catalog` is an app's, whose definitions then count before they are stored.
    """

    def __init__(
        self,
        database: DatabaseArgument | Database,
        *,
        read_only: bool = False,
        mask: bool | Iterable[str] = False,
        note_copies_of: Iterable[str] = (),
        actor: str | None = None,
        schema: str | None = None,
        clock: Clock | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        if not isinstance(database, Database):
            database = Database(Address.parse(database, schema), clock=clock, read_only=read_only)
        elif read_only:
            raise ConfigurationError("An app's own connections can write. Give a read-only Operator the address.")
        words = (SECRET_WORDS if mask else ()) if isinstance(mask, bool) else mask
        self._session = OperatorSession(database, Masker(words), catalog or Catalog(), actor)
        self._session.local_secret_keys = SecretKeys(note_copies_of).words

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes idle connections. The operator can still be used afterwards."""
        self._session.database.close()

    @property
    def address(self) -> str:
        """Where the ledger is, without any password."""
        return str(self._session.database.address)

    @property
    def read_only(self) -> bool:
        return self._session.database.read_only

    def now(self) -> datetime:
        """By the ledger's clock."""
        with self._session.reading() as snapshot:
            return to_datetime(snapshot.now)

    def outlines(self) -> dict[str, Outline]:
        """The current definition of every saga, process manager, policy and command."""
        with self._session.reading() as snapshot:
            return snapshot.outlines

    def outline(self, saga: Named) -> Outline:
        with self._session.reading() as snapshot:
            return snapshot.outline(known_name(snapshot, saga, any_kind=True))

    def sagas(self) -> list[str]:
        """The names of the sagas and process managers."""
        with self._session.reading() as snapshot:
            return snapshot.workflows

    def instances(self, saga: Named | None = None) -> InstanceSet:
        """Of one saga or process manager, or of all."""
        return InstanceSet(self._session).of(saga)

    def rows(self, saga: Named | None = None) -> RowSet:
        return RowSet(self._session).of(saga)

    def row(self, row_id: int) -> LedgerRow:
        with self._session.reading() as snapshot:
            for stored in reading.rows_with_ids(snapshot, [row_id] if is_id(row_id) else []):
                return to_ledger_row(self._session, snapshot, stored)
        raise NotFoundError(f"There is no row {row_id!r:.40}. See: {program.name} events")

    def find(self, correlation_id: object, saga: Named | None = None) -> SagaInstance:
        """By its id, or else by an alias. Raises NotFoundError, which names similar ids, or AmbiguousError."""
        instances = self.instances(saga)
        if found := instances.find_by_correlation(correlation_id) or instances.find_by_alias(correlation_id):
            return found
        with self._session.reading() as snapshot:
            raise not_found(snapshot, to_id(correlation_id), _known(snapshot, saga))

    def find_many(self, ids: Iterable[object], saga: Named | None = None, *, with_pruned: bool = False) -> Found:
        """The targets for a preview, and the ids that name no instance or more than one."""
        wanted = ids if isinstance(ids, str) else list(ids)  # They may come slowly, from a pipe.
        with self._session.reading() as snapshot:
            return find_many(snapshot, wanted, _known(snapshot, saga), with_pruned=with_pruned)

    def find_rows(self, ids: Iterable[int]) -> Found:
        wanted = list(ids)
        with self._session.reading() as snapshot:
            return find_rows(snapshot, wanted)

    def overview(self, *, exact: bool = False) -> Overview:
        """To stay quick it stops counting due and unrouted rows at 10,000, unless `exact`."""
        with self._session.reading() as snapshot:
            return overview(snapshot, exact=exact)

    def health(self, thresholds: Thresholds | None = None) -> list[Problem]:
        """Empty if all is well."""
        return problems(self.overview(), thresholds or Thresholds())

    def obstacle(self, saga: Named) -> str | None:
        """Why work for the saga would not be taken now, if it would not."""
        with self._session.reading() as snapshot:
            return obstacle(snapshot, known_name(snapshot, saga, any_kind=True))

    def series(self, minutes: int = 60, saga: Named | None = None) -> Series:
        with self._session.reading() as snapshot:
            name = _known(snapshot, saga, any_kind=True)
            return series(snapshot, [name] if name else list(snapshot.outlines), minutes)

    def report(
        self, since: PointInTime = timedelta(days=1), until: PointInTime | None = None, saga: Named | None = None
    ) -> Report:
        """What happened between two times. Each is a datetime with a time zone, or an age."""
        with self._session.reading() as snapshot:
            return report(snapshot, _known(snapshot, saga, any_kind=True), Period.covering(snapshot, since, until))

    def step_times(self, saga: Named, since: PointInTime = timedelta(hours=1)) -> list[StepTime]:
        with self._session.reading() as snapshot:
            name = known_name(snapshot, saga, any_kind=True)
            return step_times(snapshot, [name], Period.covering(snapshot, since, None))

    def graph_counts(self, saga: Named) -> GraphCounts:
        with self._session.reading() as snapshot:
            return graph_counts(snapshot, known_name(snapshot, saga))

    def failures(self, saga: Named | None = None) -> list[FailureGroup]:
        """The largest group first. A group's members are `rows().having("failure", group.id)`."""
        with self._session.reading() as snapshot:
            name = _known(snapshot, saga, any_kind=True)
            return [group for group in failures(snapshot) if name in (None, group.saga)]

    def failure(self, group: str) -> FailureGroup:
        with self._session.reading() as snapshot:
            for found in failures(snapshot, group) if group.isalnum() else ():
                return found
        raise no_such_group(group)

    def has_failed_lately(self, group: str) -> bool:
        """Whether the group has had a failed try within the 90 days for which totals are kept."""
        with self._session.reading() as snapshot:
            return has_had_tries(snapshot, group)

    def prunable(self, older_than: Duration | None = None, *, retention: Duration | None = None) -> int:
        """How many instances `App.prune(older_than)` would delete. `retention` is that of the `catalog`'s app."""
        given = retention if older_than is None else older_than
        period = Settings.parse({} if given is None else {"retention": given}).retention
        own = self._session.catalog.definitions if retention is not None else ()
        with self._session.reading() as snapshot:
            return count_prunable(snapshot, to_micros(period), own if older_than is None else None)

    def is_below_retention(self, older_than: Duration) -> bool:
        """Whether `App.prune(older_than)` would reach what some app's `retention` still keeps."""
        with self._session.reading() as snapshot:
            return is_below_retention(snapshot, to_micros(Settings.parse({"retention": older_than}).retention))

    def causes(self, row_id: int) -> CauseTree:
        """The row's first cause, and all that followed from that."""
        row = self.row(row_id)
        with self._session.reading() as snapshot:
            return cause_tree(self._session, snapshot, row)

    def audit(
        self,
        limit: int = 50,
        *,
        older_than: int | None = None,
        newer_than: int | None = None,
        saga: Named | None = None,
        correlation_id: object = None,
        since: PointInTime | None = None,
        until: PointInTime | None = None,
        search: str = "",
    ) -> Page[OperationRecord]:
        """Each word of `search` must be in the actor, action, target or reason, or be an id that was acted on."""
        wanted = None if correlation_id is None else to_id(correlation_id)
        with self._session.reading() as snapshot:
            name = _known(snapshot, saga, any_kind=True)
            start = None if since is None else to_time(since, "since", snapshot.now)
            end = None if until is None else to_time(until, "until", snapshot.now)
            chosen = AuditFilter(name, wanted, start, end, search_words(search))
            return operations(snapshot, chosen, Window(limit, older_than, newer_than))

    def operation(self, operation_id: int) -> OperationRecord:
        """With its outcomes counted."""
        with self._session.reading() as snapshot:
            return operation(snapshot, operation_id)

    def outcomes(self, operation_id: int, after: int = 0, limit: int | None = None) -> Iterator[Outcome]:
        """One for each instance in an operation, in the order acted on. `after` is an outcome's `cursor`."""
        return outcomes(self._session, operation_id, after, limit)

    def preview(self, action: Action | str, chosen: PreviewInput, *, limit: int | None = None) -> Preview:
        """What an action would do to a set, or to some instances, rows or targets."""
        return preview(self._session, action, chosen, limit)

    def wait(
        self, result: ActionResult, timeout: float = TIMEOUT, stop: Event | None = None, patience: float = PATIENCE
    ) -> Outcome | None:
        """An action's outcome. It is still pending after `timeout` seconds, or `patience` with no live worker."""
        return await_outcome(self._session, result, Pace(timeout=timeout, patience=patience), stop or Event())

    def record(self, action: str, description: str, reason: str | None = None, targets: Iterable[Target] = ()) -> int:
        """Adds to the audit trail something that was done by other means, such as a dispatch or a pruning."""
        name, items = to_name(action, "An action's name"), [(t.saga, t.correlation_id, t.row_id, None) for t in targets]
        with self._session.writing() as snapshot:
            return writing.record_operation(snapshot, self._session.actor, name, reason, description, items)

    def without_secrets_of(self, reason: str, payloads: Iterable[object]) -> str:
        """A reason that is fit to `record`, if it may quote payloads whose instances are not its targets."""
        with self._session.with_masking().reading() as snapshot:
            masker = snapshot.masker
        return masker.without_values_of(reason, ([to_json(payload)] for payload in payloads))

    def publish(
        self,
        event: str,
        payload: object,
        *,
        event_id: object = None,
        headers: Mapping[str, str] | None = None,
        reason: str | None = None,
        dry_run: bool = False,
    ) -> PublishResult:
        """Stores an event for every consumer that the ledger knows, together with its entry in the audit trail."""
        publication = to_publication(self._session, event, payload, event_id, headers)
        return publish_by_hand(self._session, publication, reason, dry_run)

    def event_checker(self) -> EventChecker:
        """For checking many events against the consumers that there are now."""
        return EventChecker(self._session)

    def targets_of(self, operation_id: int) -> list[Target]:
        """The rows that an operation was taken on, for a preview of `Action("withdraw", operation=operation_id)`."""
        with self._session.reading() as snapshot:
            return targets_of(snapshot, operation_id)

    def withdraw(self, operation_id: int, reason: str | None = None) -> Withdrawal:
        """Takes back the part of an operation that no worker has begun."""
        chosen = self.preview(Action("withdraw", reason, operation=operation_id), self.targets_of(operation_id))
        progress = chosen.run()
        changed = [("It changed after the preview.", progress.ineligible)] * bool(progress.ineligible)
        return Withdrawal(progress.queued, [*chosen.refusals, *changed], progress.operation_id)

    def erase(
        self, correlation_id: object, saga: Named | None = None, reason: str | None = None, *, dry_run: bool = False
    ) -> ActionResult:
        """As an instance's own `erase`, but it also finds a pruned one."""
        found, wanted = self.find_many([correlation_id], saga, with_pruned=True), to_id(correlation_id)
        if found.ambiguous:
            raise AmbiguousError(wanted, found.ambiguous[wanted])
        if not found.targets:
            with self._session.reading() as snapshot:
                raise not_found(snapshot, wanted, _known(snapshot, saga))
        return act_on_one(self._session, Action("erase", reason), found.targets[0], dry_run=dry_run)

    def act_on_group(self, action: Action, group: str, *, dry_run: bool = False) -> ActionResult:
        """Takes an action on a failure group as such. For one on its rows, preview those."""
        return act_on_group(self._session, action, group, dry_run=dry_run)

    def mute(self, group: str, duration: Duration | None, reason: str | None = None) -> ActionResult:
        """Keeps a failure group out of `health` for so long. None ends its mute."""
        return self.act_on_group(Action("mute", reason, duration=duration), group)

    def add_note(self, group: str, text: str) -> ActionResult:
        """Leaves a note on a failure group."""
        return self.act_on_group(Action("note", text), group)

    def copy(
        self,
        to: DatabaseArgument,
        reason: str | None = None,
        *,
        dry_run: bool = False,
        on_progress: OnProgress | None = None,
    ) -> CopyResult:
        """Copies the ledger as it is at one moment, unmasked, into an empty one. If it raises, no copy is left."""
        return copy_ledger(self._session, to, reason, dry_run, on_progress)

    def act(self, action: Action, saga: Named | Service, *, dry_run: bool = False) -> ActionResult:
        """Takes an action on a whole saga."""
        return act_on_saga(self._session, action, saga, dry_run=dry_run)

    def pause(self, saga: Named | Service, reason: str | None = None, *, dry_run: bool = False) -> ActionResult:
        """Holds a saga's steps and timers, and keeps accepting its events. Or holds the work that uses a service."""
        return self.act(Action("pause", reason), saga, dry_run=dry_run)

    def unpause(
        self, saga: Named | Service, reason: str | None = None, *, shift_deadlines: bool = False, dry_run: bool = False
    ) -> ActionResult:
        """Lets a saga run again. The result's `warnings` count the instances that then time out at once.

        For a service it ends the pause, or else marks one that is down as up.
        """
        return self.act(Action("unpause", reason, shift_deadlines=shift_deadlines), saga, dry_run=dry_run)

    def retire(self, saga: Named, reason: str | None = None, *, dry_run: bool = False) -> ActionResult:
        """Ends the routing of events to a saga, process manager or policy whose code is gone for good."""
        return self.act(Action("retire", reason), saga, dry_run=dry_run)
