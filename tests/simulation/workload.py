"""One seed's story: a storm of work and faults, then calm, clearing up, and a replay of every event."""

import math
from contextlib import suppress

from sagaops import LedgerUnavailableError
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.runtime.publisher import Publisher
from sagaops_engine.settings import Settings
from sagaops_engine.store import retention, versions
from tests.simulation import workers
from tests.simulation.application import build_release
from tests.simulation.corrections import Corrections
from tests.simulation.events import draw_events
from tests.simulation.filters import list_both_ways
from tests.simulation.names import SERVICE
from tests.simulation.operators import Operators
from tests.simulation.plans import EFFECTS
from tests.simulation.world import LEASE, RETENTION, SECOND, WEEK, Crash, Weather

MOST_ROUNDS = 600


class NeverSettles(Exception):
    pass


class Workload:
    def __init__(self, ledger, world):
        ledger.begin(world)
        self.ledger, self.world, self.chance = ledger, world, world.chance
        self.settings = Settings(
            lease=LEASE, retention=RETENTION, stall_after=3, max_depth=3, time_limit=math.inf, clock=world.clock
        )
        self.release = self.old_release = build_release(world, is_new=False)
        self.is_deployed = self._has_tried_deploy = False
        self.publishers = [Publisher(ledger, code, self.settings) for code in (self.release, Catalog())]
        self.operators = Operators(ledger)
        self.corrections = Corrections(self.operators) if world.plan.workflows else None
        self.unsent, self.sent, self.workers, self._busy = draw_events(world), {}, [], []
        self._headcount = self.chance.randint(1, 3)

    def run(self):
        storm, self.world.weather = self.world.weather, Weather()
        self.publishers[0].store_outlines()
        self.world.weather = storm
        # A workflow does much without any event from outside.
        for _ in range(self.chance.randint(5, 10) * (len(self.unsent) + 6 * len(self.world.plan.workflows))):
            self._move()
        if len(self.world.transactions) % 4 == 1:  # It takes a quarter as long as a seed, so most are spared it.
            self.world.listings += list_both_ways(self.operators.api, self.ledger.tables)
        for phase in (self._calm, self._clear_up, self._replay):
            self.world.marks[phase.__name__.strip("_")] = len(self.world.transactions)
            phase()

    def _move(self):
        world, weather = self.world, self.world.weather
        world.seconds += 0.001
        moves = {
            self._work: 70,
            self._publish: 10,
            self._publish_again: 2,
            self._wait: 5,
            self._dispatch: 1,
            self._prune: 0.7,
            self._change_the_service: 1.2 * bool(world.plan.service),
            self._freeze: 4 * weather.freezing,
            self._lose_a_worker: 20 * weather.crashing + weather.deploying,
            self._deploy: 3 * weather.deploying,
            self.operators.look: 5 * weather.meddling,
            self.operators.act: 5 * weather.meddling,
            self.operators.remark_on_a_failure: 1.5 * weather.meddling,
            self._pause: 1.5 * weather.meddling + 3 * bool(self.ledger.tables.paused),
        }
        if self.corrections:
            moves[self.corrections.make_one] = 4 * weather.meddling
            moves[self.corrections.withdraw] = 8 * weather.meddling * bool(self.operators.withdrawable)
        with suppress(Crash):
            self.chance.choices(list(moves), list(moves.values()))[0]()

    def _change_the_service(self):
        self.world.is_service_out = not self.world.is_service_out

    def _meanwhile(self):
        for _ in range(self.chance.randint(0, 3) if len(self._busy) < 3 else 0):
            self._move()

    def _hire(self):
        self.workers = [worker for worker in self.workers if worker.is_alive]
        while len(self.workers) < self._headcount:
            release = self.old_release if self.world.happens(self.world.weather.deploying / 2) else self.release
            self.workers.append(workers.SimulatedWorker(self.ledger, release, self.settings, self._meanwhile))

    def _free_workers(self):
        self._hire()
        return [worker for worker in self.workers if worker.is_awake and worker not in self._busy]

    def _occupy(self, worker, move):
        self._busy.append(worker)
        try:
            move()
        finally:
            self._busy.remove(worker)

    def _work(self):
        if not (free := self._free_workers()):
            return
        worker = self.chance.choice(free)
        moves = (
            [lambda: worker.claim(self.chance.randint(1, 4))] * 4 * (self._has_free_work() or self.world.happens(0.1))
        )
        moves += [worker.perform] * (12 * bool(worker.jobs)) + [worker.withdraw] * bool(worker.jobs)
        moves += [worker.sweep] * (self.is_deployed and self.world.happens(0.2))
        moves += [lambda: worker.commit(self.chance.choice((None, None, 1)))] * (8 * bool(worker.results))
        if moves:
            self._occupy(worker, self.chance.choice(moves))

    def _has_free_work(self):
        """Spares the seed most of the claims that would find nothing."""
        tables, now = self.ledger.tables, self.world.seconds * SECOND
        held = {key for key, instance in tables.instances.items() if instance.worker in tables.workers}
        wanted = (row for row in tables.rows.values() if row.service or (row.due_at and row.due_at <= now))
        return any(row.instance not in held for row in wanted)

    def _freeze(self):
        """As SIGSTOP does. The worker comes back with all that it held."""
        self._hire()
        holding = [worker for worker in self.workers if worker.jobs or worker.results]
        if candidates := [worker for worker in holding if worker not in self._busy]:
            self.chance.choice(candidates).frozen_until = self.world.seconds + self.chance.uniform(1, 5) * LEASE
            self._wait()

    def _lose_a_worker(self):
        if free := self._free_workers():
            worker = self.chance.choice(free)
            self._occupy(worker, self.chance.choice((worker.stop, worker.die)))

    def _wait(self, seconds=None):
        self.world.seconds += seconds or self.chance.choice((0.5, 2, 6, 6, 25))
        self._hire()
        if self._beat():
            self.world.seconds += LEASE / 4
            self._beat()

    def _beat(self):
        """A heartbeat matters only while some lease is held, so the seed is spared the others."""
        holders = {instance.worker for instance in self.ledger.tables.instances.values()} - {None}
        awake = [worker for worker in self.workers if worker.is_awake]
        is_watch_needed = not holders <= {worker.session.id for worker in awake}
        for worker in awake:
            if worker.session.id in holders or (is_watch_needed and worker is awake[0]):
                with suppress(Crash):
                    worker.beat()
        return is_watch_needed and awake and awake[0].watch.has_suspects

    def _deploy(self):
        """From now on publishers and workers of both releases come and go."""
        if not self.is_deployed:
            release = build_release(self.world, is_new=True)
            self._has_tried_deploy = True
            with suppress(LedgerUnavailableError), self.world.acting(f"deploy {self.world.seconds}", "deploy"):
                versions.store_outlines(self.ledger, release.outlines.values(), RETENTION, as_current=True)
                self.release, self.is_deployed = release, True
                self.publishers.append(Publisher(self.ledger, release, self.settings))
                self._headcount += 1
                self.workers.append(workers.SimulatedWorker(self.ledger, release, self.settings, self._meanwhile))

    def _sendable(self):
        return [event for event in self.unsent if self.is_deployed or not event.name.endswith(("novelty", "widened"))]

    def _publish(self, count=None):
        """An event stays unsent until its publisher has had an answer."""
        batch = self._sendable()[: count or self.chance.choice((1, 1, 1, 3))]
        if batch and self._send(batch):
            self.unsent = [event for event in self.unsent if event not in batch]

    def _publish_again(self):
        if self.sent:
            event = self.chance.choice(list(self.sent))
            self._send([event._replace(token="altered") if self.world.happens(0.2) else event])

    def _send(self, events):
        world = self.world
        publisher = self.chance.choice(self.publishers)
        given = [(event.name, {"id": event.id, "token": event.token}, event.event_id) for event in events]
        with suppress(LedgerUnavailableError), world.acting(f"publisher {world.seconds}", "publish"):
            receipts = publisher.publish(publisher.check_many(given))
            world.receipts += [(event, receipts, len(world.transactions) - 1) for event in events]
            self.sent |= dict.fromkeys(event for event in events if event.token != "altered")
            return True
        return False

    def _dispatch(self):
        plan, effect, id = self.world.plan, self.chance.choice(EFFECTS), str(self.chance.randrange(2))
        events = [event for name in plan.consumers for event in plan.events_of(name) if not event.endswith("novelty")]
        arguments = {"id": id, "tag": "dispatched", "emits": self.chance.choice(events), "token": "-"}
        for _ in range(self.chance.randint(1, 2)):
            with suppress(Crash):
                workers.dispatch(self.ledger, self.release, self.settings, effect, arguments, f"{self.world.seconds}")

    def _prune(self):
        with suppress(LedgerUnavailableError), self.world.acting(f"pruner {self.world.seconds}", "prune"):
            sum(retention.prune(self.ledger, RETENTION * SECOND))

    def _pause(self):
        known = [name for name in self.world.plan.consumers if name in self.release.definitions]
        known += [SERVICE] * len(known) * bool(self.world.plan.service)
        self.operators.toggle_pause(self.chance.choice(sorted(self.ledger.tables.paused) or known))

    def _calm(self):
        """Faults end. Workers of the last release live on, so that a lease which one has forgotten stays stuck."""
        self.world.weather, self.world.is_service_out = Weather(), False
        self.world.seconds += 0.001
        if self._has_tried_deploy:
            self._deploy()
        self._hire()
        for worker in self.workers:
            worker.frozen_until = 0
            if worker.catalog is not self.release:
                worker.stop()
        for name in sorted(self.ledger.tables.paused):
            self.operators.toggle_pause(name)
        self._publish(len(self.unsent))
        if self.is_deployed:  # Or the replay would be news to a saga of the second release.
            self._send(list(self.sent))
        self._settle()
        self.world.seconds += self.settings.stall_after
        self.operators.read_the_lists()

    def _settle(self):
        for _ in range(MOST_ROUNDS):
            self.world.seconds += 0.001
            self._hire()
            for worker in self.workers:
                worker.finish_held_work()
            times = [due_at / SECOND - self.world.seconds for due_at in self._due_times()]
            seconds = min([*times, self.workers[0].seconds_until_admission()])
            if seconds == math.inf:
                # With only `once` commands to probe it with, it takes an operator to find the service back.
                is_awaited = any(row.service for row in self.ledger.tables.rows.values())
                if not (is_awaited and self.operators.declare_the_service_back()):
                    return
            elif not any([worker.claim(10) for worker in self.workers]):  # noqa: C419 - each must get its turn
                self._wait(max(seconds, 0) + 0.01 + LEASE * self._is_leased())
        raise NeverSettles

    def _due_times(self):
        """Of the rows that the last release has not passed over."""
        fingerprints = self.release.fingerprints
        rows = self.ledger.tables.rows.values()
        return [row.due_at for row in rows if row.due_at and fingerprints[row.saga] not in (row.passed_over_by or "")]

    def _is_leased(self):
        return any(instance.worker for instance in self.ledger.tables.instances.values())

    def _clear_up(self):
        for _ in range(MOST_ROUNDS // 10):
            if self.world.complaints or not self.operators.stuck():
                break
            self.world.seconds += self.settings.stall_after
            self.operators.follow_advice()
            self._settle()
        if any(row.is_open and not row.correlation_id for row in self.ledger.tables.rows.values()):
            self.world.seconds += WEEK  # For the events whose alias nobody has bound.
            self.workers[0].sweep()

    def _replay(self):
        """An event with no event_id is left out if its alias has changed hands, since it is news to the last holder."""
        bound = {(run.verbs.alias, run.instance) for run in self.world.runs if run.verbs}
        events = [event for event in self.sent if event.event_id or sum(alias == event.id for alias, _ in bound) < 2]
        self._send(events)
        self._settle()
        self.operators.acknowledge_everything()
        if self.corrections:
            self.corrections.erase_one()
        self.world.seconds += RETENTION + 1
        self._prune()
        self._send(events)
        self._settle()
