"""Lets the rows that wait for a service run, as far as its limits allow. It has no threads.

It works in transactions of its own, which hold one service's lock. A worker that finds the lock taken goes on with its
other work, and neither claims nor commits ever ask for it.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.services import rows as service_rows
from sagaops_engine.decisions.services.limits import (
    Permit,
    Timing,
    note_admitted,
    opens_at,
    room_for_backlog,
    start_times,
)
from sagaops_engine.decisions.services.state import ServiceCall, ServiceState, next_review_at, review, under_way
from sagaops_engine.definitions.service import Service
from sagaops_engine.errors import ServiceUnavailableError
from sagaops_engine.runtime.jobs import Job
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.store import loading, services
from sagaops_engine.store.saving import save
from sagaops_engine.store.services import StoredService, WaitingRow
from sagaops_engine.values.times import SECOND, Micros

_MILLISECOND = SECOND // 1000
_AHEAD, _MARGIN, _TOLERANCE = 100 * _MILLISECOND, 50 * _MILLISECOND, 30 * _MILLISECOND
"""A call may begin up to the tolerance late. The rest of the margin is left for its way to the service."""
_FURTHEST_AHEAD = 500 * _MILLISECOND
_ROUNDS_AT_FULL_PRECISION = 5
_BUSY_INSTANCE_PAUSE = 50 * _MILLISECOND
_PROBE_CANDIDATES = 50
_DISPATCH_SECONDS, _DISPATCH_POLL_SECONDS = 5.0, 0.01


class ServiceTimes(NamedTuple):
    """When a service next needs a review, and can next admit a row: in seconds from now, or infinity for never."""

    service: Service
    review_in: float
    admit_in: float
    is_flowing: bool
    """Work waits that only the limits hold back."""


class Admission(NamedTuple):
    jobs: list[Job]
    has_changed: bool


class Admitter:
    """Reviews how each service's calls ended, and leases the waiting rows that it can take."""

    def __init__(self, session: WorkerSession) -> None:
        self._session, self._database, catalog = session, session.database, session.catalog
        self._sagas: dict[Service, list[str]] = {}
        for saga in session.fingerprints if catalog.services else ():
            for name in catalog.outlines[saga].services:
                self._sagas.setdefault(catalog.services[name], []).append(saga)
        self._is_clock_real = session.settings.clock is None
        self._latency: Micros = 5 * _MILLISECOND
        """How long its recent transactions have taken."""
        self._worst_latency: Micros = 0
        """It fades. A worker that was lately held up admits further ahead, so that the next stall loses no turn."""
        self._permits: deque[Permit] = deque(maxlen=32)
        self._late_rounds = 0

    @property
    def has_services(self) -> bool:
        return bool(self._sagas)

    def look(self) -> list[ServiceTimes]:
        """It takes no lock, and one round trip unless work waits."""
        if not self._sagas:
            return []
        database = self._database
        with database.autocommit() as connection:
            answers = [services.send_for_service(database, connection, each.name) for each in self._sagas]
            env = self._session.read_environment(connection)
            found = [(service, answer()) for service, answer in zip(self._sagas, answers, strict=True)]
            times = [self._times_of(connection, service, stored, env) for service, stored in found]
        for service, stored in found:
            if not stored.exists:
                services.create(database, service.name)
        return times

    def seconds_until_due(self) -> float | None:
        """As the session's, but a service's next call, probe or review counts too."""
        times = [min(each.review_in, each.admit_in) for each in self.look()]
        claim_in = self._session.seconds_until_due()
        first = min([math.inf if claim_in is None else claim_in, *times])
        return None if first == math.inf else first

    def admit(self, service: Service, limit: int) -> Admission:
        """Reviews the calls that have ended, and leases up to `limit` instances."""
        database, timing = self._database, self._timing()
        with self._session.leasing() as (connection, lease):
            if not services.lock(database, connection, service.name):
                return Admission([], False)
            answer = services.send_for_service(database, connection, service.name)
            env, stored = self._session.read_environment(connection, to_lease=True), answer()
            state, running = _reviewed(stored, env.now), under_way(stored.calls)
            self._apply_verdicts(connection, service, state, env)
            if state.ramp and not service.concurrency and state.ramp.needs_count(env.now):
                backlog = services.count_all_waiting(database, connection, service.name)
                state.ramp.note_backlog(backlog, env.now, state.wait_until)
            room = 0 if _is_paused(service, env) else room_for_backlog(state, service, len(running), limit)
            times = start_times(state, service, len(running), room, env.now, timing)
            rows = self._next_rows(connection, service, state, len(times), env) if times else []
            rows = self._session.memory.fitting(rows)
            env.permits = {row.id: Permit(service) for row in rows}
            batch = self._lock_waiting(connection, rows)
            jobs = lease(batch, env, False)
            permitted = sorted((job for job in jobs if job.permit), key=lambda job: job.row.id or 0)
            calls = [self._start(job, state, at, timing) for job, at in zip(permitted, times, strict=False)]
            ended = set(stored.calls) - set(running)
            if has_changed := bool(ended or calls or state != stored.state):
                services.write(database, connection, service.name, state, ended, calls)
        took = self._session.now() - env.now
        self._latency, self._worst_latency = (3 * self._latency + took) // 4, max(took, self._worst_latency * 63 // 64)
        _log_change(service, stored.state, state)
        return Admission(jobs, has_changed or bool(batch))

    def wait_for_permit(self, job: Job, service: Service) -> None:
        """For the caller of `dispatch`, which holds its row's lease already. Raises ServiceUnavailableError."""
        give_up_at = time.monotonic() + (_DISPATCH_SECONDS if self._is_clock_real else 0)
        self.look()  # It creates the service's record.
        while not self._try_for_permit(job, service):
            if time.monotonic() >= give_up_at:
                raise ServiceUnavailableError(f"{service.name} can take no call now, so {job.row.name} did not run.")
            time.sleep(_DISPATCH_POLL_SECONDS)

    def _try_for_permit(self, job: Job, service: Service) -> bool:
        # Further ahead than workers look, so that their backlog does not take every turn.
        database, timing = self._database, self._timing()._replace(ahead=SECOND * self._is_clock_real)
        with database.write() as connection:
            services.lock(database, connection, service.name, wait=True)
            env = self._session.read_environment(connection)
            stored = services.send_for_service(database, connection, service.name)()
            state, running = _reviewed(stored, env.now), under_way(stored.calls)
            times = start_times(state, service, len(running), 1, env.now, timing)
            is_down = state.down_since is not None and (job.row.detail.once or not times)
            if is_down or _is_paused(service, env):
                why = "down" if is_down else "paused"
                raise ServiceUnavailableError(f"{service.name} is {why}, so {job.row.name} did not run.")
            if times:
                job.permit = Permit(service)
                call = self._start(job, state, times[0], timing)
                services.write(database, connection, service.name, state, set(stored.calls) - set(running), [call])
        if times:
            _log_change(service, stored.state, state)
        return bool(times)

    def _times_of(
        self, connection: Connection, service: Service, stored: StoredService, env: Environment
    ) -> ServiceTimes:
        state, running = _reviewed(stored, env.now), under_way(stored.calls)
        is_idle = not (running or stored.is_work_waiting)
        is_outdated = state != stored.state or len(running) < len(stored.calls)
        review_at = env.now if is_outdated else next_review_at(state, is_idle)
        is_wanted = stored.is_work_waiting and not _is_paused(service, env)
        is_wanted = is_wanted and bool(self._waiting(connection, service, state, 1, env))
        has_room = is_wanted and room_for_backlog(state, service, len(running), 1)
        admit_at = opens_at(state, service, len(running), self._timing()) if has_room else None
        is_flowing = is_wanted and self._is_clock_real and state.down_since is None and state.wait_until <= env.now
        review_in, admit_in = (math.inf if at is None else (at - env.now) / SECOND for at in (review_at, admit_at))
        return ServiceTimes(service, review_in, admit_in, is_flowing)

    def _waiting(
        self,
        connection: Connection,
        service: Service,
        state: ServiceState,
        limit: int,
        env: Environment,
        *,
        newest_first: bool = False,
    ) -> list[WaitingRow]:
        """The first rows that this worker could run. No `once` command is used to find out whether a call fails."""
        kinds = (False, True) if state.down_since is None else (False,)
        sagas = [saga for saga in self._sagas[service] if not env.is_paused(saga)]
        queues = [(service_rows.queue_name(service.name, once=once), saga) for once in kinds for saga in sagas]
        return services.read_waiting(self._database, connection, queues, limit, newest_first=newest_first)[:limit]

    def _next_rows(
        self, connection: Connection, service: Service, state: ServiceState, limit: int, env: Environment
    ) -> list[WaitingRow]:
        if state.down_since is None:
            return self._waiting(connection, service, state, limit, env)
        found = self._waiting(connection, service, state, _PROBE_CANDIDATES, env, newest_first=state.probes_newest)
        rows = services.read_rows(self._database, connection, [each.id for each in found])
        probe = service_rows.pick_probe(rows) if rows else None
        return [each for each in found if probe and each.id == probe.id]

    def _lock_waiting(self, connection: Connection, rows: Sequence[WaitingRow]) -> list[Instance]:
        """Leaves out those that an operator or a claim has, or has had, meanwhile."""
        ids = {row.instance_id for row in rows}
        loaded = loading.load(self._database, connection, ids, wait=False, whole=False)
        return [each for each in loaded if each.worker is None and any(row.service for row in each.run_first)]

    def _start(self, job: Job, state: ServiceState, starts_at: Micros, timing: Timing) -> ServiceCall:
        permit, row_id = job.permit, job.row.id or 0
        assert permit
        permit.starts_at = starts_at
        if permit.service.per_second and self._is_clock_real:
            # A worker that is never on time would otherwise make no call at all.
            permit.expires_at = starts_at + (_TOLERANCE << max(0, self._late_rounds - _ROUNDS_AT_FULL_PRECISION))
            self._permits.append(permit)
        note_admitted(state, permit.service, row_id, starts_at, timing)
        return ServiceCall(row_id, job.lease_token, job.instance.id or 0, starts_at)

    def _apply_verdicts(self, connection: Connection, service: Service, state: ServiceState, env: Environment) -> None:
        """Those whose instances are locked or leased are kept for later."""
        if not (state.excused or state.blamed) or env.now < state.apply_at:
            return
        database, outage = self._database, state.last_down_since
        ids = {each.instance_id for each in (*state.excused.values(), *state.blamed.values())}
        loaded = loading.load(database, connection, ids, wait=False, whole=False)
        free = {each.id: each for each in loaded if each.worker is None}
        busy = services.existing_instances(database, connection, ids - free.keys())
        for suspect in state.blamed.values():
            if suspect.instance_id in free and suspect.row_id not in state.excused:
                service_rows.blame(free[suspect.instance_id], suspect, env.now)
        for suspect in state.excused.values():
            if suspect.instance_id in free:
                service_rows.excuse(free[suspect.instance_id], suspect, service.name, outage, env.now)
        state.excused = {row_id: each for row_id, each in state.excused.items() if each.instance_id in busy}
        state.blamed = {row_id: each for row_id, each in state.blamed.items() if each.instance_id in busy}
        state.apply_at = env.now + _BUSY_INSTANCE_PAUSE if busy else 0
        if changed := [each for each in free.values() if each.changes.rows]:
            save(database, connection, changed, env.now)

    def _timing(self) -> Timing:
        if not self._is_clock_real:
            return Timing()
        if known := [each for each in self._permits if each.was_on_time is not None]:
            self._late_rounds = 0 if any(each.was_on_time for each in known) else min(self._late_rounds + 1, 16)
            self._permits = deque((each for each in self._permits if each.was_on_time is None), maxlen=32)
        lead = min(self._latency, SECOND) + (2 * _MILLISECOND << min(self._late_rounds, _ROUNDS_AT_FULL_PRECISION))
        return Timing(lead, min(_AHEAD + 4 * self._worst_latency, _FURTHEST_AHEAD), _MARGIN)


def _reviewed(stored: StoredService, now: Micros) -> ServiceState:
    state = deepcopy(stored.state)
    review(state, stored.calls, stored.is_work_waiting, now)
    return state


def _is_paused(service: Service, env: Environment) -> bool:
    return env.is_paused(service_rows.pause_name(service.name))


def _log_change(service: Service, before: ServiceState, after: ServiceState) -> None:
    if before.down_since is None and after.down_since is not None:
        log.warning("The service %s is down. Its work waits, and goes on once a probe succeeds.", service.name)
    elif before.down_since is not None and after.down_since is None:
        log.warning("The service %s is up again. Its work returns gradually.", service.name)
