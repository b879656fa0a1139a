"""The real store, with faults at the edges of its transactions and a witness who reads the tables after each."""

import sqlite3
from collections import namedtuple
from contextlib import contextmanager
from typing import NamedTuple

import psycopg

from sagaops import LedgerUnavailableError
from sagaops_engine.store.address import Address
from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import metadata
from tests.simulation.names import SERVICE
from tests.simulation.world import SECOND, Activity, Crash


class StoredRow(
    namedtuple(
        "Row",
        "id saga correlation_id key kind name status reason attention failure passed_over_by "
        "due_at stalls_at settled_at sequence source target payload recorded_at event_id shelf service attempts "
        "cause_id",
    )
):
    @property
    def instance(self):
        return self.saga, self.correlation_id

    @property
    def is_open(self):
        return self.settled_at is None


StoredInstance = namedtuple(
    "Instance",
    "saga correlation_id state worker lease version finished_at pruned_at context deadline running_key "
    "active_at failure_status indexed_state indexed_active_at",
)


class Tables(NamedTuple):
    rows: dict
    instances: dict
    workers: frozenset
    paused: frozenset
    is_service_down: bool = False


class Transaction(NamedTuple):
    number: int
    time: int
    activity: Activity
    before: Tables
    after: Tables
    rows: list
    """Each row that changed, as it was and as it is. None stands for absence."""
    instances: list


EMPTY = Tables({}, {}, frozenset(), frozenset())
_QUERIES = (
    f"SELECT {', '.join(StoredRow._fields)} FROM sagaops_ledger",
    f"SELECT {', '.join(StoredInstance._fields).replace('lease', 'lease_token')} FROM sagaops_instances",
    "SELECT id, 'worker' FROM sagaops_workers UNION ALL SELECT saga, 'pause' FROM sagaops_pauses WHERE until IS NULL "
    "UNION ALL SELECT name, 'down' FROM sagaops_services WHERE state LIKE '%\"down_since\"%'",
)


class SimulatedLedger(Database):
    """One serves many seeds in turn, because compiling its statements costs more than a seed does."""

    def __init__(self, url):
        super().__init__(Address.parse(url, None), clock=lambda: self.world.seconds)
        self.migrate()
        path = self.address.path
        self._witness = sqlite3.connect(path, isolation_level=None) if path else psycopg.connect(url, autocommit=True)
        self._witness.execute("CREATE TABLE effects (run INTEGER)")

    def close(self):
        self._witness.close()
        super().close()

    def begin(self, world):
        self.world, self.tables, self._raw, self.dead = world, EMPTY, (set(), set()), set()
        for table in (*metadata.tables, "effects"):
            self._witness.execute(f"DELETE FROM {table}")
        if self.address.path:
            self._witness.execute("DELETE FROM sqlite_sequence")
        else:
            self._witness.execute("SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'")
            self._witness.execute(f"VACUUM {', '.join(metadata.tables)}")

    def local_effects(self):
        return [run for (run,) in self._witness.execute("SELECT run FROM effects")]

    def write(self, **options):
        return self._at_risk(super().write(**options))

    def autocommit(self, *, writes=False):
        transaction = super().autocommit(writes=writes)
        return self._at_risk(transaction) if writes else transaction

    @contextmanager
    def _at_risk(self, transaction):
        world, fault, moment = self.world, None, None
        if world.activity.actor in self.dead:
            raise Crash
        if world.happens(world.weather.crashing):
            fault = Crash()
        elif world.happens(world.weather.erring):
            fault = LedgerUnavailableError("The connection broke.")
        if fault:
            world.faults["crashes" if isinstance(fault, Crash) else "broken connections"] += 1
            moment = world.chance.choice(("before it begins", "before it commits", "once it has committed"))
        try:
            if moment == "before it begins":
                raise fault
            with transaction as connection:
                yield connection
                if moment == "before it commits":
                    raise fault
            if fault:
                raise fault
        except Crash:
            self.dead.add(world.activity.actor)
            raise
        finally:
            self._observe(has_committed=moment in (None, "once it has committed"))

    def _observe(self, has_committed):
        world, before = self.world, self.tables
        rows, instances, others = (set(self._witness.execute(query).fetchall()) for query in _QUERIES)
        all_rows, changed_rows = _updated(before.rows, self._raw[0], rows, StoredRow, lambda row: row[0])
        all_instances, changed = _updated(before.instances, self._raw[1], instances, StoredInstance, lambda i: i[:2])
        workers = frozenset(name for name, kind in others if kind == "worker")
        # A service's pause is stored under its name with a prefix.
        paused = frozenset(name.rpartition("\x1f")[2] for name, kind in others if kind == "pause")
        self.tables, self._raw = (
            Tables(all_rows, all_instances, workers, paused, (SERVICE, "down") in others),
            (rows, instances),
        )
        if has_committed or changed_rows or changed:
            changed_rows.sort(key=lambda pair: (pair[1] and pair[1].sequence) or 0)
            when = (len(world.transactions), round(world.seconds * SECOND))
            world.transactions.append(Transaction(*when, world.activity, before, self.tables, changed_rows, changed))


def _updated(known, old, new, record, key):
    if old == new:
        return known, []
    changes = dict.fromkeys(map(key, old - new)) | {key(values): record(*values) for values in new - old}
    merged = {each: value for each, value in sorted((known | changes).items()) if value}
    return merged, [(known.get(each), changes[each]) for each in sorted(changes)]
