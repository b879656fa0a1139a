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
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store import loading
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.saving import save
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import Micros

_NO_INSTANCE = "It has no row that a worker has tried or parked."


class InstanceAction(TargetAction):
    """A dry run makes the same changes in memory, and only leaves out the saving."""

    @abstractmethod
    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance, settled: Row | None) -> Verdict:
        """Changes the instance, or raises NotApplicable. `settled` is the target's row, if it was read."""

    def decide(
        self, session: OperatorSession, snapshot: Snapshot, targets: Sequence[Target], for_real: bool
    ) -> list[Verdict]:
        instances = _load(snapshot, targets, lock=for_real, create=self.comes == "before_row")
        settled = reading.bare_rows(snapshot, self.settled_row_ids(targets))
        verdicts, changed, obstacle_to = [], {}, cache(partial(obstacle, snapshot))
        for target in targets:
            try:
                if (instance := instances.get((target.saga, target.correlation_id))) is None:
                    raise NotApplicable(_NO_INSTANCE if target.correlation_id else "It belongs to no instance.")
                verdict = self.intervene(snapshot, target, instance, settled.get(target.row_id))
                self.check_with_code(session, instance)
                verdict.obstacle = obstacle_to(instance.saga) if verdict.queued else None
                changed[instance] = True
            except NotApplicable as refusal:
                verdict = Verdict(target, refusal=str(refusal))
            verdicts.append(verdict)
        if for_real and any(verdict.needs_reason for verdict in verdicts):
            self.require_reason()
        if for_real and changed:
            save(session.database, snapshot.connection, list(changed), snapshot.now)
        return verdicts

    def check_with_code(self, session: OperatorSession, instance: Instance) -> None:
        """Raises NotApplicable if the session has the application's code, and that refuses the changed instance."""

    def settled_row_ids(self, targets: Sequence[Target]) -> list[int]:
        """An instance is loaded with its open rows. These are read as well."""
        return []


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
        return instance.run_first[0] if instance.run_first else None

    def row_meant(self, instance: Instance, row_id: int | None, settled: Row | None) -> Row | None:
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

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance, settled: Row | None) -> Verdict:
        if (row := self.row_meant(instance, target.row_id, settled)) is None:
            raise NotApplicable(self.no_row)
        if row.status == Status.IN_DOUBT and not self.takes_doubts:
            raise NotApplicable(f"{row.name} is in doubt. Answer that with resolve.")
        if refusal := self.refusal(instance, row, snapshot.now):
            raise NotApplicable(refusal)
        condition = require_unchanged(target, self.condition(row))
        effect, warnings = self.forecast(snapshot, instance, row)
        self.apply(instance, row, snapshot.now)
        return Verdict(
            target, None, condition, row, effect, warnings, queued=bool(instance.open_rows) or not instance.finished_at
        )


def require_unfinished(instance: Instance) -> None:
    if instance.finished_at is not None:
        raise NotApplicable(f"It has finished as {instance.state}." if instance.state else "It has finished.")


def require_no_forced_work(instance: Instance) -> None:
    if instance.must_finish:
        work = "rolling back" if instance.is_rolling_back else "running the commands of its REFUSED leg"
        raise NotApplicable(f"It is {work}, and takes only resume, skip and resolve.")


def require_unchanged(target: Target, condition: str) -> str:
    if target.expected not in (None, condition):
        raise NotApplicable("It has changed since the preview.")
    return condition


def _load(
    snapshot: Snapshot, targets: Sequence[Target], *, lock: bool, create: bool
) -> dict[loading.InstanceKey, Instance]:
    """With `create`, it includes the instances that no worker has looked at yet."""
    keys = [*dict.fromkeys((target.saga, target.correlation_id) for target in targets if target.correlation_id)]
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
