"""Reads instances and rows for display. Their errors, reasons and notes come masked, unless a function says not."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import func, or_, select

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.restarts import holds_its_name
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.decisions.services.rows import awaited_service
from sagaops_engine.store import children
from sagaops_engine.store.batches import Lookup
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating.arrivals import cursor_of
from sagaops_engine.store.operating.hiding import Sources, hide_secrets
from sagaops_engine.store.operating.planning import unindexed
from sagaops_engine.store.operating.row_search import IS_SHOWN, KEY, caused_by, of_owner
from sagaops_engine.store.operating.searching import Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.records import INSTANCE_COLUMNS, OPEN_ROW_COLUMNS, ROW_COLUMNS, to_instance, to_row
from sagaops_engine.store.schema import HAS_ENTRY_KEY, instances, ledger
from sagaops_engine.values.times import Micros

_NEWEST_ROWS, _NEWEST_NOTICES = 100, 10
_kind = unindexed(ledger.c.kind)


class StoredInstance(Struct):
    """An instance without its open rows. It has no id if no worker has looked at it."""

    instance: Instance
    created_at: Micros
    cursor: int
    failing: Row | None = None
    awaited_service: str | None = None


class StoredRow(Struct):
    """A row, and where its instance stands."""

    row: Row
    is_leased: bool
    state: str | None

    @property
    def cursor(self) -> int:
        return self.row.id or 0


class _ReadStatements:
    def __init__(self, database: Database) -> None:
        # The concatenations keep planners to the key, and away from the partial indexes.
        held_up = "(t.failure || '' IS NOT NULL OR t.service || '' IS NOT NULL) AND t.settled_at IS NULL"
        self.held_up = Lookup(database, ledger, KEY, OPEN_ROW_COLUMNS, also=held_up)
        self.marked = Lookup(database, ledger, KEY, ROW_COLUMNS, also="t.attention || '' IS NOT NULL")
        self.by_instance = Lookup(database, ledger, KEY, ROW_COLUMNS)
        self.entry_steps = Lookup(database, ledger, KEY, ("cause_id", "id"), also=HAS_ENTRY_KEY)
        self.by_id = Lookup(database, ledger, ["id"], ROW_COLUMNS)
        self.dated_instances = Lookup(database, instances, KEY, (*INSTANCE_COLUMNS, "created_at"))
        is_shown = f"t.status <> '{Status.PRUNED}'"
        self.row_keys = Lookup(database, ledger, ["id"], ("id", *KEY), also=is_shown)
        self.owners = Lookup(database, ledger, ["correlation_id"], KEY, also=is_shown)
        self.pruned = Lookup(database, instances, ["correlation_id"], KEY, also="t.pruned_at IS NOT NULL")


def read_instances(snapshot: Snapshot, *tests: Test) -> list[StoredInstance]:
    query = select(*instances.c[INSTANCE_COLUMNS], instances.c.created_at).where(*tests)
    return _to_stored(snapshot, snapshot.all(query))


def stored_with_keys(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> dict[InstanceKey, StoredInstance]:
    """Pruned ones too, but none that so far has only rows."""
    found = _to_stored(snapshot, snapshot.database.cached(_ReadStatements).dated_instances(snapshot.connection, keys))
    return {(each.instance.saga, each.instance.correlation_id): each for each in found}


def _to_stored(snapshot: Snapshot, records: Sequence[Sequence[Any]]) -> list[StoredInstance]:
    """Each record has the INSTANCE_COLUMNS, and then `created_at`."""
    dated = [(to_instance(values[:-1]), values[-1]) for values in records]
    found = [StoredInstance(instance, created_at, instance.id or 0) for instance, created_at in dated]
    suspects = {
        (each.instance.saga, each.instance.correlation_id): each
        for each in found
        if _may_be_held_up(snapshot, each.instance)
    }
    if suspects:
        for row in map(to_row, snapshot.database.cached(_ReadStatements).held_up(snapshot.connection, list(suspects))):
            stored = suspects[row.saga, row.correlation_id]
            stored.awaited_service = awaited_service(row) or stored.awaited_service
            if row.failure:
                stored.failing = row
    hide_secrets(snapshot, [each.failing for each in found if each.failing], [each.instance for each in found])
    return found


def _may_be_held_up(snapshot: Snapshot, instance: Instance) -> bool:
    return bool(instance.failure_status or snapshot.outline(instance.saga).services)


def unseen(snapshot: Snapshot, cursor: int, saga: str, correlation_id: str, since: Micros) -> StoredInstance:
    return StoredInstance(Instance(saga, correlation_id, snapshot.outline(saga).kind, active_at=since), since, cursor)


def instances_with_keys(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> dict[InstanceKey, Instance]:
    """Without their rows, and not masked, since an action may save them."""
    return children.stored(snapshot.database, snapshot.connection, keys)


def instances_called(snapshot: Snapshot, correlation_id: str) -> list[StoredInstance]:
    """Of every kind, pruned ones too, and those that so far have only rows."""
    found = read_instances(snapshot, instances.c.correlation_id == correlation_id)
    known = [each.instance.saga for each in found]
    saga = unindexed(ledger.c.saga)
    only_rows = select(saga, func.min(ledger.c.recorded_at)).where(ledger.c.correlation_id == correlation_id)
    for name, since in snapshot.all(only_rows.where(IS_SHOWN, saga.not_in(known)).group_by(saga)):
        found.append(unseen(snapshot, cursor_of(snapshot, name, correlation_id), name, correlation_id, since))
    return sorted(found, key=lambda each: each.instance.saga)


def read_rows(snapshot: Snapshot, *tests: Test, sources: Sources | None = None) -> list[StoredRow]:
    """Oldest first."""
    owner = (of_owner(instances.c.running_key), of_owner(instances.c.state))
    query = select(*(ledger.c[name] for name in ROW_COLUMNS), *owner).where(IS_SHOWN, *tests)
    stored = [StoredRow(to_row(values[:-2]), values[-2] == values.key, values[-1]) for values in snapshot.all(query)]
    hide_secrets(snapshot, [each.row for each in stored], sources=sources)
    return sorted(stored, key=lambda each: each.cursor)


def _rows_of(saga: str, correlation_id: str) -> Test:
    return (ledger.c.correlation_id == correlation_id) & (ledger.c.saga == saga)


def _newest_ids(snapshot: Snapshot, its: Test, test: Test, limit: int) -> Sequence[int]:
    return snapshot.column(select(ledger.c.id).where(its, test).order_by(unindexed(ledger.c.id).desc()).limit(limit))


def history(
    snapshot: Snapshot, saga: str, correlation_id: str, limit: int | None = None, sources: Sources | None = None
) -> list[StoredRow]:
    """All of an instance's rows. With a `limit`, so many of the newest, and any older that are open or marked.

    Only a few of those are notices, or the reports of many children would push out all that the parent did itself.
    """
    its = _rows_of(saga, correlation_id)
    if limit is None or count_rows(snapshot, saga, correlation_id, limit + 1) <= limit:
        return read_rows(snapshot, its, sources=sources)
    is_set = [unindexed(column).is_not(None) for column in ledger.c["target", "failure", "attention"]]
    is_routine_notice = (_kind == Kind.NOTICE) & ~or_(*is_set)
    is_unresolved = or_(unindexed(ledger.c.settled_at).is_(None), *is_set[1:])
    parts = {
        ~is_routine_notice: limit,
        is_routine_notice: min(limit, _NEWEST_NOTICES),
        is_unresolved & ~is_routine_notice: limit,
        is_set[1]: limit,
    }
    ids = {each for test, most in parts.items() for each in _newest_ids(snapshot, its, test, most)}
    return read_rows(snapshot, ledger.c.id.in_(ids), sources=sources)


def count_rows(snapshot: Snapshot, saga: str, correlation_id: str, limit: int | None = None) -> int:
    return snapshot.count(select(ledger.c.id).where(_rows_of(saga, correlation_id), IS_SHOWN).limit(limit))


def open_rows(snapshot: Snapshot, saga: str, correlation_id: str) -> list[StoredRow]:
    return read_rows(snapshot, _rows_of(saga, correlation_id), ledger.c.settled_at.is_(None))


def rows_with_ids(snapshot: Snapshot, ids: Sequence[int]) -> list[StoredRow]:
    return read_rows(snapshot, ledger.c.id.in_(ids))


def bare_rows(snapshot: Snapshot, ids: Sequence[int]) -> dict[int | None, Row]:
    """Not masked, since an action may save them. To show their text, use `shown_rows`."""
    by_id = snapshot.database.cached(_ReadStatements).by_id
    return {row.id: row for row in map(to_row, by_id(snapshot.connection, [(each,) for each in ids]))} if ids else {}


def bare_row(snapshot: Snapshot, row_id: int | None) -> Row | None:
    return bare_rows(snapshot, [row_id] if row_id else []).get(row_id)


def bare_rows_of(snapshot: Snapshot, keys: Sequence[InstanceKey], *, with_pruned: bool = False) -> list[Row]:
    """All the rows of some instances, oldest first."""
    found = map(
        to_row, snapshot.database.cached(_ReadStatements).by_instance(snapshot.connection, keys) if keys else ()
    )
    return sorted((row for row in found if with_pruned or row.status != Status.PRUNED), key=attrgetter("id"))


def id_of_event(snapshot: Snapshot, event: Row) -> int | None:
    """Of an event that has just been stored."""
    its = _rows_of(event.saga, event.correlation_id)
    row_id: int | None = snapshot.scalar(
        select(ledger.c.id).where(its, ledger.c.key == event.key, ledger.c.settled_at.is_(None))
    )
    if row_id is None:  # Its key belongs to an earlier run, so it was stored under the newest of its own.
        rows = bare_rows_of(snapshot, [(event.saga, event.correlation_id)])
        return max((row.id or 0 for row in rows if row.name == event.name and holds_its_name(row)), default=None)
    return row_id


def shown_rows(snapshot: Snapshot, ids: Sequence[int]) -> dict[int | None, Row]:
    rows = bare_rows(snapshot, ids)
    hide_secrets(snapshot, rows.values())
    return rows


def marked_rows(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> list[Row]:
    """The instances' rows that wait for `ack`."""
    rows = [*map(to_row, snapshot.database.cached(_ReadStatements).marked(snapshot.connection, keys))] if keys else []
    hide_secrets(snapshot, rows)
    return rows


def row_keys(snapshot: Snapshot, ids: Sequence[int]) -> Sequence[tuple[int, str, str]]:
    """Id, saga and correlation id."""
    return snapshot.database.cached(_ReadStatements).row_keys(snapshot.connection, [(each,) for each in ids])


def with_rows(snapshot: Snapshot, stored: StoredInstance) -> tuple[Instance, list[Row]]:
    """The instance with its open rows attached, and the rows that explain it, oldest first.

    Those are the newest, and of a long history's others only the few that can still matter.
    """
    instance = stored.instance
    key = instance.saga, instance.correlation_id
    its, outline = _rows_of(*key), snapshot.outline(instance.saga)
    tests = [its]
    if count_rows(snapshot, *key, _NEWEST_ROWS + 1) > _NEWEST_ROWS:
        is_start = ledger.c.source.is_(None) & ledger.c.target.is_not(None)
        undoes = _kind.in_((Kind.COMPENSATION, Kind.REQUEST))
        matters = or_(
            unindexed(ledger.c.id).in_(_newest_ids(snapshot, its, _kind != Kind.NOTICE, _NEWEST_ROWS)),
            unindexed(ledger.c.id).in_(_newest_ids(snapshot, its, is_start | undoes, _NEWEST_ROWS)),
            unindexed(ledger.c.settled_at).is_(None),
            unindexed(ledger.c.attention).is_not(None),
            unindexed(ledger.c.key).in_(outline.steps_for),  # An event that runs once is keyed by its name.
        )
        tests.append(matters)
    rows = [stored.row for stored in read_rows(snapshot, *tests)]
    for row in rows:
        if row.settled_at is None:
            instance.attach(row)
    return instance, rows


class Effects:
    """Finds the rows that others have caused. It lists an instance's entry steps once, however long its loop is."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._listed: set[InstanceKey] = set()
        self._entry_steps: dict[int | None, list[int]] = {}
        """By cause."""

    def of(self, causes: Mapping[int, InstanceKey], limit: int) -> list[StoredRow]:
        snapshot, new = self._snapshot, sorted({*causes.values()} - self._listed)
        self._listed.update(new)
        for cause_id, row_id in snapshot.database.cached(_ReadStatements).entry_steps(snapshot.connection, new):
            self._entry_steps.setdefault(cause_id, []).append(row_id)
        ids = [row_id for cause_id in causes for row_id in self._entry_steps.get(cause_id, ())]
        ids += snapshot.column(select(ledger.c.id).where(caused_by([*causes])).limit(limit))
        return rows_with_ids(snapshot, ids[:limit])


def sagas_with_ids(snapshot: Snapshot, ids: Sequence[str], *, with_pruned: bool = False) -> dict[str, list[str]]:
    """For each correlation id, the definitions that have an instance or rows with it, and have not pruned it."""
    statements, batch = snapshot.database.cached(_ReadStatements), [(each,) for each in ids]
    pruned = {tuple(key) for key in statements.pruned(snapshot.connection, batch)}
    found: dict[str, list[str]] = {}
    owners = {tuple(key) for key in statements.owners(snapshot.connection, batch)}
    for saga, correlation_id in sorted(owners | pruned if with_pruned else owners - pruned):
        found.setdefault(correlation_id, []).append(saga)
    return found
