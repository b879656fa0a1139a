"""The base classes of actions that load an instance, change it in memory and save it, as a worker does."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import ClassVar

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.operating.actions.base import Forecast, NotApplicable, TargetAction, Verdict
from sagaops_engine.operating.shared.blockers import obstacle
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target, instance_keys
from sagaops_engine.store import loading
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating import reading, writing
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.saving import save
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import Micros

CHANGED = "It has changed since the preview."


class InstanceAction(TargetAction):
    """A dry run makes the same changes in memory, and only leaves out the saving."""

    @abstractmethod
    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        """Changes the instance, or raises NotApplicable."""

    def without_instance(self, snapshot: Snapshot, target: Target, for_real: bool) -> Verdict:
        """For an event that is unrouted, or still waits for its id. It writes its own changes."""
        raise NotApplicable("It belongs to no instance.")

    def prepare(self, session: OperatorSession, targets: Sequence[Target]) -> None:
        if self.comes == "before_row" and session.database.dialect.has_row_locks:
            # Committed first. A claim that creates the same instance then conflicts only with this short transaction.
            with session.writing() as snapshot:
                writing.create_instances(snapshot, instance_keys(targets))

    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        instances = _load(snapshot, instance_keys(targets), lock=for_real, create=self.comes == "before_row")
        verdicts, changed, obstacle_to = [], {}, cache(partial(obstacle, snapshot))
        for target in targets:
            try:
                if not target.correlation_id:
                    verdict = self.without_instance(snapshot, target, for_real)
                elif instance := instances.get((target.saga, target.correlation_id)):
                    verdict = self.intervene(snapshot, target, instance)
                    verdict.obstacle = obstacle_to(instance.saga) if verdict.queued else None
                    changed[instance] = True
                else:
                    raise NotApplicable("It has no row that a worker has tried or parked.")
            except NotApplicable as refusal:
                verdict = Verdict(target, refusal=str(refusal))
            verdicts.append(verdict)
        if for_real and any(verdict.needs_reason for verdict in verdicts):
            self.require_reason()
        if for_real and changed:
            save(snapshot.database, snapshot.connection, list(changed), snapshot.now)
        return verdicts


class RowAction(InstanceAction):
    """An action on one row of an instance: the target's, or else `default_row`."""

    takes_doubts: ClassVar[bool] = False
    """Whether it applies to a command that is in doubt."""

    @property
    @abstractmethod
    def no_row(self) -> str:
        """The refusal for an instance with no row that the action fits."""

    @abstractmethod
    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None: ...

    @abstractmethod
    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast: ...

    @abstractmethod
    def apply(self, instance: Instance, row: Row, now: Micros) -> None: ...

    def default_row(self, instance: Instance) -> Row | None:
        return instance.head

    def row_meant(self, snapshot: Snapshot, instance: Instance, row_id: int | None) -> Row | None:
        if not instance.open_rows:  # A finished instance can have some: a straggler, or the start of its next run.
            require_unfinished(instance)
        if row_id is None:
            return self.default_row(instance)
        if row := next((row for row in instance.open_rows if row.id == row_id), None):
            return row
        raise NotApplicable("The row is already settled.")

    def condition(self, row: Row) -> str:
        """What must stay as a preview found it. A retry that fails in the same way changes nothing that matters."""
        return f"{row.id} {row.failure} {digest(row.payload or '', length=8)}"

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        if (row := self.row_meant(snapshot, instance, target.row_id)) is None:
            raise NotApplicable(self.no_row)
        if row.status == Status.IN_DOUBT and not self.takes_doubts:
            raise NotApplicable(f"{row.name} is in doubt. Answer that with resolve.")
        if refusal := self.refusal(instance, row, snapshot.now):
            raise NotApplicable(refusal)
        condition = require_unchanged(target, instance, self.condition(row))
        effect, warnings = self.forecast(snapshot, instance, row)
        self.apply(instance, row, snapshot.now)
        queued = bool(instance.open_rows) or not instance.finished_at
        return Verdict(target, None, condition, row, effect, warnings, queued)


def require_unfinished(instance: Instance) -> None:
    if instance.finished_at is not None:
        raise NotApplicable(f"It has finished as {instance.state}." if instance.state else "It has finished.")


def require_no_forced_work(instance: Instance) -> None:
    if instance.must_finish:
        work = "rolling back" if instance.is_rolling_back else "running the commands of its REFUSED leg"
        raise NotApplicable(f"It is {work}, and takes only resume, skip and resolve.")


def pinned(instance: Instance | None, condition: str = "") -> str:
    """What a preview pins. That includes the run, as a later one can look just like the one that was previewed."""
    return f"{instance.progress.run if instance else 0} {condition}"


def require_unchanged(target: Target, instance: Instance, condition: str = "") -> str:
    if target.expected not in (None, found := pinned(instance, condition)):
        raise NotApplicable(CHANGED)
    return found


def _load(snapshot: Snapshot, keys: list[InstanceKey], *, lock: bool, create: bool) -> dict[InstanceKey, Instance]:
    """With `create`, it includes the instances that no worker has looked at yet."""
    # Locks are taken in the order of ids, so those are found first.
    locks_rows = lock and snapshot.database.dialect.has_row_locks
    ids = loading.find_ids(snapshot.database, snapshot.connection, keys) if locks_rows else {}
    read = {} if locks_rows else reading.instances_with_keys(snapshot, keys)
    unseen = [
        Instance(saga, correlation_id, snapshot.outline(saga).kind, active_at=snapshot.now)
        for saga, correlation_id in keys
        if create and (saga, correlation_id) not in ids and (saga, correlation_id) not in read
    ]
    loaded = loading.load(snapshot.database, snapshot.connection, ids.values(), [*read.values(), *unseen])
    return {(instance.saga, instance.correlation_id): instance for instance in loaded}
