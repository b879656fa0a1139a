"""`app.wait`: one thread polls the ledger for all who wait in a process.

Workers send no notification: on PostgreSQL that takes a global lock at each commit, whether or not anyone waits.
"""

import asyncio
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress

from sagaops_engine.decisions.instances import FailureStatus, Instance
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import DefinitionError, InputError, LedgerUnavailableError, SagaopsError, suggestion
from sagaops_engine.operating.queries.records import SagaInstance, to_saga_instances
from sagaops_engine.operating.shared.session import OperatorSession, checked_seconds, known_name, name_of
from sagaops_engine.runtime.calling.attempts import current_attempt
from sagaops_engine.store import watching
from sagaops_engine.store.database import Database
from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.reading import StoredInstance
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.text import to_id
from sagaops_engine.values.times import Duration, Micros

DEFAULT_TIMEOUT = 30
Until = str | Iterable[str] | None

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.01
_PAUSE_IN_OUTAGE = 0.1
_LAST_LOOK_SECONDS = 1
"""How long after its timeout a caller still waits for a database that neither answers nor fails."""


class _Waiter:
    """One call of `wait`."""

    def __init__(self, saga: str | type, correlation_id: object, until: Until, timeout: Duration | None) -> None:
        self.key = self.saga, self.correlation_id = name_of(saga), to_id(correlation_id)
        self.until = _to_states(until)
        self.timeout = math.inf if timeout is None else checked_seconds(timeout, "timeout")
        self.began_at = time.monotonic()
        self.answer: Future[SagaInstance] = Future()
        self.first_look_at: Micros | None = None
        """By the ledger's clock. Its saga and its states are checked at that look."""
        self.seen = watching.Seen()
        self.news = "The database has not answered."
        """What a timeout says of the instance."""

    @property
    def time_limit(self) -> float | None:
        limit = self.timeout + _LAST_LOOK_SECONDS
        return limit if limit < threading.TIMEOUT_MAX else None

    def give(self, answer: SagaInstance | BaseException) -> None:
        with suppress(InvalidStateError):  # It has been cancelled, or has its answer.
            if isinstance(answer, BaseException):
                self.answer.set_exception(answer)
            else:
                self.answer.set_result(answer)

    def timeout_error(self) -> TimeoutError:
        goal = f"reach {' or '.join(map(repr, self.until))}" if self.until else "finish"
        return TimeoutError(
            f"{self.saga} {self.correlation_id!r} did not {goal} within {self.timeout:g} seconds. {self.news}"
        )


def _to_states(until: Until) -> tuple[str, ...]:
    if until is None:
        return ()
    states = tuple(until) if isinstance(until, Iterable) and not isinstance(until, str) else (until,)
    if not all(isinstance(state, str) for state in states):
        raise InputError(f"until is a state or a list of states, not {until!r:.60}.")
    return tuple(map(str.__str__, states))


class Waiters:
    """All who wait on one ledger in this process. Its thread runs only while there are any."""

    before_waiting: Callable[[], None] | None = None
    """For the test harness, which has no worker, to run what is due."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._session = OperatorSession(database, Masker(()), catalog, None)
        self._reset()
        _all_waiters.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[_Waiter, None] = {}
        self._is_polling = False

    def wait(self, saga: str | type, correlation_id: object, until: Until, timeout: Duration | None) -> SagaInstance:
        with self._waiter(saga, correlation_id, until, timeout) as waiter:
            try:
                waiter.answer.exception(waiter.time_limit)
            except TimeoutError:
                waiter.give(waiter.timeout_error())
            return waiter.answer.result()

    async def wait_async(
        self, saga: str | type, correlation_id: object, until: Until, timeout: Duration | None
    ) -> SagaInstance:
        with self._waiter(saga, correlation_id, until, timeout) as waiter:
            try:
                async with asyncio.timeout(waiter.time_limit) as limit:
                    return await asyncio.wrap_future(waiter.answer)
            except TimeoutError:
                if limit.expired():
                    raise waiter.timeout_error() from None
                raise

    @contextmanager
    def _waiter(
        self, saga: str | type, correlation_id: object, until: Until, timeout: Duration | None
    ) -> Iterator[_Waiter]:
        if (attempt := current_attempt.get()) is not None:
            raise DefinitionError(
                f"{attempt.job.row.name} cannot call app.wait, as it would hold a worker that the other instance "
                "may need. Have that instance publish an event, and wait for it with @during."
            )
        waiter = _Waiter(saga, correlation_id, until, timeout)
        if self.before_waiting:
            self.before_waiting()
        try:
            with self._lock:
                self._waiting[waiter] = None
                if not self._is_polling:
                    threading.Thread(target=self._poll, name="sagaops-waiters", daemon=True).start()
                    self._is_polling = True
            yield waiter
        finally:
            with self._lock:
                self._waiting.pop(waiter, None)

    def _poll(self) -> None:
        while waiters := self._unanswered():
            began_at = time.monotonic()
            try:
                self._look(waiters)
            except LedgerUnavailableError as error:
                pause = _PAUSE_IN_OUTAGE
                for waiter in waiters:
                    waiter.news, waiter.seen = str(error), watching.Seen()
            except Exception as error:
                pause = _SHORTEST_PAUSE
                for waiter in waiters:
                    waiter.give(error)
            else:
                # An answer is most likely soon after a wait has begun. With many waiters a look takes longer, and
                # then half of the time is left to the application.
                now = time.monotonic()
                pause = min(max(_SHORTEST_PAUSE, (now - waiters[-1].began_at) / 100, now - began_at), _LONGEST_PAUSE)
            for waiter in waiters:
                if waiter.began_at + waiter.timeout <= began_at:
                    waiter.give(waiter.timeout_error())
            time.sleep(pause)

    def _unanswered(self) -> list[_Waiter]:
        """Oldest first. If there are none, the thread must end, as the next waiter starts another."""
        with self._lock:
            waiters = [waiter for waiter in self._waiting if not waiter.answer.done()]
            self._is_polling = bool(waiters)
        return waiters

    def _look(self, waiters: list[_Waiter]) -> None:
        """One statement if nothing has happened, and a handful however much has."""
        due = [waiter for waiter in waiters if waiter.first_look_at is None]
        # Of several waiters for one instance, the oldest may have seen the least.
        if seen := {waiter.key: waiter.seen for waiter in reversed(waiters) if waiter.first_look_at is not None}:
            changed = watching.changed_instances(self._session.database, seen)
            changed.update(waiter.key for waiter in due)
            due = [waiter for waiter in waiters if waiter.key in changed]
        if due:
            with self._session.reading() as snapshot:
                ended = dict(self._ended_waits(snapshot, due))
                answers = to_saga_instances(self._session, snapshot, list(ended.values()))
            for (waiter, stored), answer in zip(ended.items(), answers, strict=True):
                if stored.instance.pruned_at is not None:
                    answer.context = None  # An empty one would look like a result.
                waiter.give(answer)

    def _ended_waits(self, snapshot: Snapshot, waiters: list[_Waiter]) -> Iterator[tuple[_Waiter, StoredInstance]]:
        for waiter in waiters:
            if waiter.first_look_at is None:
                try:
                    _require_states(waiter, self._versions(snapshot, known_name(snapshot, waiter.saga)))
                except SagaopsError as error:
                    waiter.give(error)
        waiters = [waiter for waiter in waiters if not waiter.answer.done()]
        found = reading.stored_with_keys(snapshot, list({waiter.key for waiter in waiters}))
        instances = [stored.instance for stored in found.values()]
        suspended, starting_again = _suspended(snapshot, instances), self._with_new_start(snapshot, instances)
        unaddressed_since = self._unaddressed_starts(snapshot, {waiter.saga for waiter in waiters})
        for waiter in waiters:
            if waiter.first_look_at is None:
                waiter.first_look_at = snapshot.now
            waiter.news = "It has not started."
            if (stored := found.get(waiter.key)) is None:
                continue
            instance = stored.instance
            waiter.seen = watching.Seen(instance.version, instance.state or "")
            if instance.state:
                waiter.news = f"It is in {instance.state!r}."
            is_there = instance.finished_at is not None or _has_reached(snapshot, instance, waiter.until)
            # A start that has no id yet may be for this instance. Later ones do not count, or a stream of
            # them would keep every waiter for ever.
            may_start = unaddressed_since.get(waiter.saga, math.inf) <= waiter.first_look_at
            if waiter.key in suspended or (is_there and not (may_start or waiter.key in starting_again)):
                yield waiter, stored
            elif is_there:
                standing = "has finished" if instance.finished_at is not None else f"is in {instance.state!r}"
                waiter.news = f"It {standing}, but a worker has yet to take up a new start for it."
                waiter.seen = watching.Seen()  # That start may turn out to be for another instance.

    def _versions(self, snapshot: Snapshot, saga: str) -> list[Outline]:
        own = snapshot.catalog.outlines.get(saga)
        return [*snapshot.versions.get(saga, ()), *([own] if own else [])]

    def _unaddressed_starts(self, snapshot: Snapshot, sagas: set[str]) -> dict[str, Micros]:
        starts = {
            (saga, outline.start_event)
            for saga in sagas
            for outline in self._versions(snapshot, saga)
            if outline.again and outline.start_event
        }
        return watching.unaddressed_since(snapshot.database, snapshot.connection, starts)

    def _with_new_start(self, snapshot: Snapshot, instances: Sequence[Instance]) -> set[InstanceKey]:
        """A start that is pending for an unfinished one opens a new run if the rows before it end this one."""
        starts = {
            (each.saga, each.correlation_id, outline.start_event)
            for each in instances
            for outline in self._versions(snapshot, each.saga)
            if outline.start_event and (outline.again or each.finished_at is not None)
        }
        return watching.with_open_event(snapshot.database, snapshot.connection, starts)


def _suspended(snapshot: Snapshot, instances: Sequence[Instance]) -> set[InstanceKey]:
    """Without those that have a rollback queued. A resume ends the suspension in its own transaction."""
    keys = {(each.saga, each.correlation_id) for each in instances if each.failure_status == FailureStatus.SUSPENDED}
    return keys - watching.with_queued_request(snapshot.database, snapshot.connection, keys)


def _require_states(waiter: _Waiter, versions: list[Outline]) -> None:
    known = {*RESERVED_STATES, *(state for outline in versions for state in outline.states)}
    for state in waiter.until:
        if state not in known:
            raise InputError(f"{waiter.saga} has no state {state!r:.60}. {suggestion(state, known)}")


def _has_reached(snapshot: Snapshot, instance: Instance, until: tuple[str, ...]) -> bool:
    visited = {snapshot.current_name(instance.saga, state) for state in instance.progress.visited}
    return any(snapshot.current_name(instance.saga, state) in visited for state in until)


_all_waiters: "weakref.WeakSet[Waiters]" = weakref.WeakSet()


def _forget_parents_waiters() -> None:
    """A forked child has neither their threads nor the one that polls, and may have inherited a held lock."""
    for waiters in list(_all_waiters):
        waiters._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_waiters)
