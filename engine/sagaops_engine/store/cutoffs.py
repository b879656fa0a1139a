"""How long ago an instance must have finished to be pruned."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, case, func, select

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.store import versions
from sagaops_engine.store.schema import instances
from sagaops_engine.values.times import Micros


class Cutoffs:
    """For each definition, the time before which a finished instance may be pruned.

    With `own`, `retention` holds only for the definitions of those names. The rest keep what their apps stored.
    """

    def __init__(self, connection: Connection, now: Micros, retention: Micros, own: Collection[str] | None) -> None:
        periods = {} if own is None else versions.stored_retentions(connection) | dict.fromkeys(own, retention)
        self._by_saga = {name: now - period for name, period in periods.items()}
        self.earliest = min(self._by_saga.values(), default=now - retention)
        """It holds for whatever belongs to no definition."""

    def is_old(self, instance: Instance) -> bool:
        cutoff = self._by_saga.get(instance.saga, self.earliest)
        return instance.pruned_at is None and instance.finished_at is not None and instance.finished_at <= cutoff

    @property
    def are_old(self) -> ColumnElement[bool]:
        finished_at, latest = instances.c.finished_at, max(self._by_saga.values(), default=self.earliest)
        own = case(self._by_saga, value=instances.c.saga, else_=self.earliest) if self._by_saga else self.earliest
        # A child can still be undone until its topmost ancestor has finished.
        root = instances.alias("root")
        is_open = root.c.id == instances.c.root_id, func.coalesce(root.c.finished_at, 0) == 0
        open_root = select(root.c.id).where(*is_open).correlate(instances).scalar_subquery()
        is_free = instances.c.root_id.is_(None) | open_root.is_(None)
        return instances.c.pruned_at.is_(None) & (finished_at <= latest) & (finished_at <= own) & is_free
