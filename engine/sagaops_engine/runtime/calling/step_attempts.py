"""One attempt at a saga's step or compensation: the engine's side of each verb."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from types import CodeType
from typing import Any, NoReturn

from sagaops_engine.decisions.children import MAX_CHILDREN
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Done, GaveUp, NewChild, Plans, RowOutcome, Scheduled
from sagaops_engine.decisions.publications import staged_id
from sagaops_engine.decisions.recipients import child_start, published
from sagaops_engine.decisions.rows import Kind
from sagaops_engine.definitions.context_types import has_started
from sagaops_engine.definitions.saga import Child
from sagaops_engine.errors import TransitionError, UnstorableError, suggestion
from sagaops_engine.runtime.calling.attempts import RunningAttempt
from sagaops_engine.runtime.calling.tracebacks import raised
from sagaops_engine.values import contexts, documents
from sagaops_engine.values.text import storable, to_id, to_name
from sagaops_engine.values.times import Duration, Micros, from_datetime, to_datetime, to_micros, to_seconds

_LONGEST_LITERAL = 100


class _StepStopped(BaseException):
    """Not an Exception, so that a step's own handlers let it pass."""


class StepAttempt(RunningAttempt):
    _target: str | None = None
    _failure: str | None = None
    _literal_failure = ""
    _plans: Plans | None = None
    _saga: Any = None

    def start(self) -> Any:
        job = self.job
        assert job.function and job.definition.saga_class
        row, self._instance = job.row, job.instance
        if row.kind == Kind.EVENT and job.instance.finished_at is not None and not row.detail.late:
            self._instance = Instance(row.saga, row.correlation_id, job.instance.kind)  # A new run begins with nothing.
        self.correlation_id, self.state, self.attempt = row.correlation_id, self._instance.state, job.attempts + 1
        self._saga = saga = job.definition.saga_class()
        saga._run, saga.context = self, self._load_context()
        if self.deps is not None and not hasattr(type(saga), "deps"):  # A saga's own `deps` is left alone.
            vars(saga).setdefault("deps", self.deps)
        if row.kind == Kind.EVENT or row.kind == Kind.SCHEDULED:
            return job.function.call(saga, job.function.payload(row.payload or "{}"))
        if row.kind == Kind.CHILDREN:
            return job.function.call(saga, [self._as_child(each) for each in job.children])
        return job.function.call(saga)

    def end(self, error: BaseException | None) -> RowOutcome:
        outcome = super().end(error)
        # The saga refers to this attempt. Left as a cycle, its context would stay in memory until the next collection.
        self._saga = None
        return outcome

    @property
    def now(self) -> datetime:
        return to_datetime(self.job.clock())

    def transition_to(self, state: str) -> None:
        with self._verb_lock:
            self._require_step("transition_to")
            self._target = str.__str__(state) if isinstance(state, str) else repr(state)

    def fail(self, reason: object) -> NoReturn:
        with self._verb_lock:
            self._require_step("fail")
            self._failure = "failed" if reason is None else storable(str(reason))
            self._literal_failure = _literal_part(self._failure, _code_that_called_fail())
            self.has_given_up = True
        raise _StepStopped

    def publish(self, event: str, payload: object, headers: object) -> None:
        with self._verb_lock:
            self.require_running("publish")
            row = self.job.row
            event_id = staged_id(row, len(self._publications))
            self._stage(published(self._catalog, event, payload, event_id, row), headers)

    def stay(self) -> None:
        with self._planning("stay") as plans:
            if self.state is None:
                raise ValueError("the start is in no state that it could stay in")
            self._target, plans.stays = None, True

    def schedule(self, event: str, payload: object, at: datetime | None, after: Duration | None) -> None:
        with self._planning("schedule") as plans:
            text = documents.encode({} if payload is None else payload)
            plans.schedule[self._schedulable(event)] = Scheduled(self._time(at, after), text)

    def unschedule(self, event: str) -> None:
        with self._planning("unschedule") as plans:
            plans.schedule[self._schedulable(event)] = None

    def set_deadline(self, at: datetime | None, after: Duration | None) -> None:
        with self._planning("set_deadline") as plans:
            plans.deadline = self._time(at, after)

    def alias(self, name: str, value: object) -> None:
        with self._planning("alias") as plans:
            plans.aliases.append((to_name(name, "an alias's name"), to_id(value)))

    def start_child(self, saga: type, payload: object, required: bool) -> None:
        with self._planning("start_child") as plans:
            child = self._catalog.definitions.get(getattr(saga, "__name__", ""))
            if child is None or child.saga_class is None:
                raise ValueError(f"{getattr(saga, '__name__', saga)!r} is no saga of this app. Add its class to sagas=")
            if self._instance.progress.children + len(plans.children) >= MAX_CHILDREN:
                raise ValueError(f"an instance can have {MAX_CHILDREN:,} children. Give each child several items")
            start = child_start(child, payload, self.job.row, len(plans.children))
            if (key := (start.saga, start.correlation_id)) in plans.children:
                raise ValueError(f"this step has started {start.saga} {start.correlation_id!r} already")
            plans.children[key] = NewChild(start, bool(required))

    def _load_context(self) -> Any:
        instance, context_type = self._instance, self.job.definition.context_type
        text, types = instance.context, instance.progress.context_types
        if context_type is None:
            return contexts.decode(text, types)
        self._has_started = has_started(instance.progress.visited)
        context, self._unknown_keys = context_type.load(text, types, has_started=self._has_started)
        return context

    def _stored_context(self) -> contexts.StoredContext:
        context_type = self.job.definition.context_type
        if context_type is None:
            return contexts.encode(self._saga.context)
        commits_start = self.state is None and self._failure is None
        return context_type.store(
            self._saga.context, self._unknown_keys, has_started=self._has_started or commits_start
        )

    def _require_step(self, verb: str) -> None:
        self.require_running(verb)
        if self.job.row.kind == Kind.COMPENSATION:
            raise TransitionError(f"A compensation cannot call {verb}. Raise to have it tried again.")
        if self.job.row.detail.late:
            raise TransitionError(f"A when_late step cannot call {verb}. It can only publish.")

    @contextmanager
    def _planning(self, verb: str) -> Iterator[Plans]:
        """Another try would make the same mistake, so a bad argument fails the step at once."""
        with self._verb_lock:
            self._require_step(verb)
            self._plans = self._plans or Plans()
            try:
                yield self._plans
            except UnstorableError:
                raise
            except ValueError as error:
                raise TransitionError(f"{verb}: {str(error).rstrip('.')}.".replace("?.", "?")) from None

    def _time(self, at: datetime | None, after: Duration | None) -> Micros:
        if (at is None) == (after is None):
            raise ValueError("give either at= or after=")
        if after is not None:
            seconds = after.total_seconds() if isinstance(after, timedelta) else after
            is_past = isinstance(seconds, int | float) and seconds < 0
            return self.job.clock() + (0 if is_past else to_micros(to_seconds(after)))
        if not isinstance(at, datetime) or at.utcoffset() is None:
            raise ValueError(f"at= takes a datetime with a time zone, such as self.now plus something, not {at!r}")
        return from_datetime(at)

    def _schedulable(self, event: str) -> str:
        definition = self.job.definition
        events = definition.steps_for.keys() - {definition.start_event}
        if not isinstance(event, str) or event not in events:
            raise ValueError(f"{definition.name} has no @during step for {event!r}. {suggestion(event, events)}")
        return str.__str__(event)

    def _as_child(self, child: Instance) -> Child:
        text, progress = child.context, child.progress
        if definition := self._catalog.definitions.get(child.saga):
            context = definition.load_context(text, progress.context_types, progress.visited)
        else:
            context = contexts.decode(text, progress.context_types)
        return Child(child.saga, child.correlation_id, child.state or "", context)

    def _outcome(self, error: BaseException | None) -> RowOutcome:
        if error is not None and self._failure is None:
            return raised(error, self.job.retries)
        try:
            context = self._stored_context()
        except Exception as unstorable:
            return raised(unstorable.with_traceback(None), ())
        if self._failure is not None:
            return GaveUp(context, self._failure, self._literal_failure)
        return Done(self._publications, context, self._target, plans=self._plans)


def _code_that_called_fail() -> CodeType:
    """Above this frame are `StepAttempt.fail` and `Saga.fail`."""
    frame, _ = next(islice(traceback.walk_stack(inspect.currentframe()), 3, None))
    return frame.f_code


def _literal_part(reason: str, code: CodeType) -> str:
    """The longest start of a reason that is a literal in the code. The rest may be anybody's data."""
    literals = (each for each in code.co_consts if isinstance(each, str) and reason.startswith(each))
    start = max(literals, key=len, default="")[:_LONGEST_LITERAL]
    return start if start in ("", reason) else f"{start}…"
