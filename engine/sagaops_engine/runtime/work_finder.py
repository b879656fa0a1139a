"""The reading half of a claim: which queues have work, and which of their instances to lock."""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.routes import Routes
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.runtime.fairness import FairShare, Room
from sagaops_engine.runtime.memory import MemoryBudget
from sagaops_engine.store import claims, queues, versions
from sagaops_engine.store.conditions import Conditions, read_conditions
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.queues import Queue, Taker
from sagaops_engine.values.times import SECOND, Micros


class WorkFinder:
    """Finds work for one worker, which runs the definitions in `fingerprints`."""

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        fingerprints: Mapping[str, str],
        taker: Taker,
        memory: MemoryBudget,
    ) -> None:
        self._database, self._catalog, self._fingerprints, self._memory = database, catalog, fingerprints, memory
        self.taker = taker
        self.local_sagas: set[str] = set()
        """The definitions that have been seen to run `local` commands."""
        starts = {(name, catalog.definitions[name].start_event or "") for name in fingerprints}
        self._fair_share, self._local_fair_share = FairShare(starts), FairShare(starts)
        self._routes: Routes | None = None

    def follow_routes(self, connection: Connection, conditions: Conditions) -> Routes:
        routes = versions.known_routes(self._database, connection, conditions.routing_stamp)
        if routes is not self._routes:
            signatures = {name: routes.signature(name, each) for name, each in self._fingerprints.items()}
            self.taker, self._routes = self.taker._replace(signatures=signatures), routes
        return routes

    def look(self, connection: Connection, *, leased_too: bool) -> tuple[Conditions, dict[Queue, Micros]]:
        """Reads the ledger's conditions, and when each queue's first row is due, in one round trip."""
        taker = self.taker
        wait_for_queues = self.send_for_queues(connection, leased_too=leased_too)
        conditions = read_conditions(self._database, connection, taker.worker)
        self.follow_routes(connection, conditions)
        if self.taker != taker:  # A deploy has changed what this code passes over.
            wait_for_queues = self.send_for_queues(connection, leased_too=leased_too)
        return conditions, wait_for_queues()

    def send_for_queues(self, connection: Connection, *, leased_too: bool) -> Callable[[], dict[Queue, Micros]]:
        return queues.send_for_queues(self._database, connection, self.taker, leased_too=leased_too)

    def seconds_until_due(self, *, leased_too: bool, room: Room | None) -> float | None:
        with self._database.autocommit() as connection:
            conditions, first_due = self.look(connection, leased_too=leased_too)
        times = [at for queue, at in first_due.items() if room is None or self._has_room(room, queue)]
        return (min(times) - conditions.now) / SECOND if times else None

    def lock_due(
        self, connection: Connection, due: Mapping[Queue, Micros], now: Micros, limit: int | Room
    ) -> tuple[list[Instance], bool]:
        """The instances that it could lock, with their open rows, and whether more may be due."""
        found: list[claims.Found] = []
        may_be_more = False
        for fair_share, its_queues, wanted in self._shares(due, limit):
            room = min(wanted, self._memory.claim_limit)
            if self.taker.cascade_id is not None:
                found += claims.lock_in_cascade(self._database, connection, self.taker, now, room)
                may_be_more = len(found) == room
            elif its_queues and room:
                plan = fair_share.plan(its_queues, room)
                rows = claims.lock_in_queues(self._database, connection, self.taker, plan, now, room)
                may_be_more |= fair_share.note(plan, rows, room)
                found += rows

        def new_instance(key: InstanceKey) -> Instance:
            return Instance(*key, self._catalog.definitions[key[0]].kind, active_at=now)

        batch = claims.load_locked(self._database, connection, self._memory.affordable(found), new_instance)
        return batch, may_be_more or self._memory.has_left_some

    def _has_room(self, room: Room, queue: Queue) -> bool:
        return (room.local if queue.saga in self.local_sagas else room.steps) > 0

    def _shares(
        self, due: Mapping[Queue, Micros], limit: int | Room
    ) -> list[tuple[FairShare, Mapping[Queue, Micros], int]]:
        """Steps and `local` commands fill different slots, so each kind has its own queues, limit and turns."""
        if not isinstance(limit, Room):
            return [(self._fair_share, due, limit)]
        local = {queue: at for queue, at in due.items() if queue.saga in self.local_sagas}
        others = {queue: at for queue, at in due.items() if queue not in local}
        return [(self._fair_share, others, limit.steps), (self._local_fair_share, local, limit.local)]
