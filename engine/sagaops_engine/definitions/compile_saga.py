"""Turns a saga class into a Definition, and finds the mistakes in it."""

import inspect
from collections.abc import Collection
from typing import Any

from sagaops_engine.definitions.checks import accepts, declaring, one_or_many, to_correlation_rule, to_renamed, to_state
from sagaops_engine.definitions.context_types import context_type_of
from sagaops_engine.definitions.correlation import Alias, Correlation, CorrelationFunction, CorrelationRule
from sagaops_engine.definitions.decorators import CompensationMark, StepMark, marks_of, own_time_limit
from sagaops_engine.definitions.definition import Definition, Method
from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.lost_steps import require_no_lost_steps
from sagaops_engine.definitions.model import ANY, CHILDREN, ENTRY, FAIL, DefinitionKind
from sagaops_engine.definitions.outline import Step, Timeout
from sagaops_engine.definitions.retry import COMPENSATION_RETRIES, STEP_RETRIES, Retries, to_retries
from sagaops_engine.definitions.service import limits_of, to_service
from sagaops_engine.definitions.step_analysis import Verbs
from sagaops_engine.errors import suggestion
from sagaops_engine.values.text import to_name
from sagaops_engine.values.times import to_micros, to_seconds

_NO_START = 'it has no start. Mark one method with @start_with("event")'


def compile_saga(saga: Any, reserved_names: Collection[str]) -> Definition:
    require_no_lost_steps(saga)
    with declaring(saga.__name__):
        return _Compiler(saga, reserved_names).definition()


def _inherited_marks(saga: type, name: str) -> tuple[StepMark | CompensationMark, ...]:
    """An override with no decorator keeps its place in the saga, which would otherwise lose a state unnoticed."""
    return next(filter(None, (marks_of(vars(base).get(name)) for base in saga.__mro__)), ())


def _without_fail(retries: Retries, what: str) -> Retries:
    if any(policy.then is FAIL for policy in retries):
        raise ValueError(f"{what} cannot take then=FAIL, since there is nothing that it could roll back. Remove it")
    return retries


class _Compiler:
    def __init__(self, saga: Any, reserved_names: Collection[str]) -> None:
        self.saga = saga
        self.marked_steps: list[tuple[str, Function, StepMark]] = []
        self.compensations: dict[str, Method] = {}
        self.after_rollback: str | None = None
        self.timeouts: dict[str, Timeout] = {}
        self.correlation_functions: dict[str, CorrelationFunction] = {}
        for name in dict.fromkeys(name for base in reversed(saga.__mro__) for name in vars(base)):
            method = inspect.getattr_static(saga, name)
            for mark in _inherited_marks(saga, name) if method is not None else ():
                with self._declaring(name):
                    if name in reserved_names:
                        raise ValueError(f"it hides Saga.{name}. Give the method another name")
                    self._collect(name, method, mark)

    def definition(self) -> Definition:
        saga = self.saga
        if not self.marked_steps:
            raise ValueError(f"{_NO_START}, or declare a base class with (Saga, abstract=True)")
        if not accepts(saga):
            raise ValueError("the engine makes a saga with no arguments. Remove those of its __init__")
        if isinstance(saga.correlate_by, Alias):
            raise ValueError("its start cannot have an alias yet. Give the Alias to the steps that need it")
        if any(mark.correlate_by is None and mark.is_start for _, _, mark in self.marked_steps):
            to_correlation_rule(saga.correlate_by)  # Here, so that the error names the class and not one of its steps.
        if not saga.finish_with:
            raise ValueError('it has no end state. Set finish_with, for example to "completed"')
        self.ends = tuple(dict.fromkeys(map(to_state, one_or_many(saga.finish_with))))
        self.retries = to_retries(saga.retry_policy, STEP_RETRIES)
        start = self._start()
        self._order_states()
        self.revisit = self._revisited_states()
        methods: dict[Step, Method] = {}
        for name, function, mark in self.marked_steps:
            with self._declaring(name):
                step = self._late_step(name, mark) if mark.is_late else self._step(name, mark)
                _require_free(step, methods)
                retries = to_retries(mark.retry_policy, self.retries)
                methods[step] = Method(function, retries, own_time_limit(mark.time_limit), mark.uses)
        return Definition(
            name=to_name(saga.__name__, "a saga's name"),
            kind=DefinitionKind.SAGA,
            source=Source.of_caller(),
            correlate_by=saga.correlate_by if isinstance(saga.correlate_by, str) else None,
            correlation_functions=self.correlation_functions,
            start_event=str.__str__(start.event),
            again=bool(start.again),
            revisit=self.revisit,
            steps=tuple(step for step in methods if step.states),
            late_steps={step.event: step for step in methods if not step.states},
            states=self.states,
            chain=self.chain,
            end_states=self.ends,
            timeouts=self.timeouts,
            step_methods=methods,
            compensations=dict.fromkeys(self.compensations, Verbs()),
            compensation_methods=self.compensations,
            compensation_uses={name: each.service.name for name, each in self.compensations.items() if each.service},
            services=limits_of(each.service for each in (*methods.values(), *self.compensations.values())),
            after_rollback=self.after_rollback,
            renamed=to_renamed(saga.renamed, {*self.states, *self.compensations}),
            saga_class=saga,
            context_type=context_type_of(saga),
        )

    def _declaring(self, method: str) -> Any:
        return declaring(f"{self.saga.__name__}.{method}")

    def _collect(self, name: str, method: Any, mark: StepMark | CompensationMark) -> None:
        function = Function(method, self.saga)
        to_service(mark.uses)
        event = mark.event if isinstance(mark, StepMark) else ENTRY
        wanted = ("self",) if event == ENTRY else ("self", "children" if event == CHILDREN else "payload")
        if not accepts(method, *wanted):
            is_entry = isinstance(mark, StepMark) and event == ENTRY
            advice = ", as no event starts it. Keep what it needs in self.context" if is_entry else ""
            raise ValueError(f"its parameters must be ({', '.join(wanted)}){advice}")
        if isinstance(mark, StepMark):
            to_name(mark.event, "an event's name")
            self.marked_steps.append((name, function, mark))
            return
        if mark.runs_last:
            if self.after_rollback:
                raise ValueError(f"{self.after_rollback} is the @after_rollback method already. Keep one")
            self.after_rollback = name
        retries = _without_fail(to_retries(mark.retry_policy, COMPENSATION_RETRIES), "a compensation")
        self.compensations[name] = Method(function, retries, own_time_limit(mark.time_limit), mark.uses)

    def _start(self) -> StepMark:
        starts = [(name, mark) for name, _, mark in self.marked_steps if mark.is_start]
        if not starts:
            raise ValueError(_NO_START)
        if len(starts) > 1:
            raise ValueError(f"it has two starts, {starts[0][0]} and {starts[1][0]}. Make one of them @during")
        return starts[0][1]

    def _order_states(self) -> None:
        alone: list[str] = []
        together: list[str] = []
        for name, _, mark in self.marked_steps:
            with self._declaring(name):
                named = self._named_states(mark)
            (alone if len(named) == 1 else together).extend(named)
        self.chain = (*dict.fromkeys(alone), self.ends[0])
        self.waiting = tuple(dict.fromkeys(alone + together))
        self.states = (*self.waiting, *self.ends)

    def _named_states(self, mark: StepMark) -> tuple[str, ...]:
        if mark.is_start or mark.is_late or mark.states is ANY:
            return ()
        states = tuple(dict.fromkeys(map(to_state, one_or_many(mark.states))))
        if not states:
            raise ValueError("it names no state. Give @during a state, a list of states or ANY")
        if ended := set(states) & set(self.ends):
            is_entry = mark.event == ENTRY
            advice = "Give the step a state of its own, before the end" if is_entry else "Name a state that waits"
            raise ValueError(f"{ended.pop()!r} is an end state, in which nothing runs. {advice}")
        return states

    def _step(self, name: str, mark: StepMark) -> Step:
        named = self._named_states(mark)
        if mark.is_start and mark.repeats:
            raise ValueError("the start cannot repeat. Remove repeats=True, or say again=True to allow new runs")
        if mark.is_start and mark.event == CHILDREN:
            raise ValueError("the start has no children to wait for. Use @during(state, on=CHILDREN)")
        compensations = self.compensations.keys() - {self.after_rollback}
        if mark.compensate is not None and to_name(mark.compensate, "compensate") not in compensations:
            raise ValueError(
                f"there is no compensation {mark.compensate!r}. Mark a method of that name with @compensation. "
                + (suggestion(mark.compensate, compensations) if compensations else "")
            )
        if mark.timeout is not None or mark.on_timeout is not None:
            self._add_timeout(mark, named)
        if (mark.join or mark.event in (ENTRY, CHILDREN)) and not isinstance(mark.states, str):
            raise ValueError(f"{_kind_of(mark)} belongs to one state. Name it, with no list around it")
        if mark.join and (mark.repeats or mark.event == CHILDREN):
            raise ValueError("a join waits once for each of some events. Remove join=True, or use self.stay()")
        if mark.join and not any(other.join and other.states == mark.states for other in self._other_marks(mark)):
            raise ValueError(f"it is the only join step of {named[0]!r}. Give the others join=True too, or remove it")
        return Step(
            name=name,
            event=str.__str__(mark.event),
            states=(None,) if mark.is_start else named or self.waiting,
            target=self._default_target(mark, named),
            compensate=mark.compensate,
            repeats=mark.repeats,
            in_any_state=mark.states is ANY,
            join=bool(mark.join),
            correlate_by=self._correlation(mark),
            uses=mark.uses.name if mark.uses else None,
        )

    def _default_target(self, mark: StepMark, named: tuple[str, ...]) -> str | None:
        if mark.is_start:
            return self.chain[0]
        if not isinstance(mark.states, str) or mark.repeats:
            return None
        # A step for ANY does not count: it is there in case its event comes, and no state waits for that.
        if mark.event == ENTRY and any(named[0] in self._named_states(other) for other in self._other_marks(mark)):
            return None
        return self.chain[self.chain.index(named[0]) + 1]

    def _other_marks(self, mark: StepMark) -> list[StepMark]:
        return [other for _, _, other in self.marked_steps if other is not mark]

    def _correlation(self, mark: StepMark) -> Correlation | None:
        """The step's own rule, if it has one."""
        if mark.event in (ENTRY, CHILDREN):
            if mark.correlate_by is not None:
                raise ValueError("no outside event starts it, so it needs no correlate_by. Remove that")
            return None
        rule: CorrelationRule | Alias = self.saga.correlate_by if mark.correlate_by is None else mark.correlate_by
        if isinstance(rule, Alias):
            if mark.is_start:
                raise ValueError(
                    "the start cannot go by an alias, as only a running instance can bind one. Give a path"
                )
        elif callable(rule := to_correlation_rule(rule)):
            self.correlation_functions[str.__str__(mark.event)] = rule
        return None if mark.correlate_by is None else Correlation.of(rule)

    def _late_step(self, name: str, mark: StepMark) -> Step:
        events = {other.event for _, _, other in self.marked_steps if not other.is_late} - {ENTRY, CHILDREN}
        if mark.event not in events:
            raise ValueError(
                f"no other step has {mark.event!r}, so it cannot be late. {suggestion(mark.event, events)}"
            )
        _without_fail(to_retries(mark.retry_policy, ()), "a when_late step")
        return Step(name, str.__str__(mark.event), states=(), target=None, uses=mark.uses.name if mark.uses else None)

    def _revisited_states(self) -> tuple[str, ...]:
        given = self.saga.revisit
        states = () if callable(given) else tuple(dict.fromkeys(map(to_state, one_or_many(given))))  # Or a method.
        for state in states:
            if state in self.ends:
                raise ValueError(f"revisit names the end state {state!r}. For a new run, give the start again=True")
            if state not in self.waiting:
                raise ValueError(
                    f"revisit names {state!r}, which is no state that waits. {suggestion(state, self.waiting)}"
                )
        return states

    def _add_timeout(self, mark: StepMark, named: tuple[str, ...]) -> None:
        if mark.is_start:
            raise ValueError("the start cannot have a timeout, as nothing waits for it. Put it on a @during step")
        if len(named) != 1:
            raise ValueError("a step for several states has no timeout of its own. Put it on a step for one state")
        if mark.timeout is None:
            raise ValueError("it has on_timeout but no timeout. Add timeout=")
        if mark.on_timeout is None:
            raise ValueError("it has a timeout but no on_timeout. Add on_timeout=FAIL, or a state's name")
        state, others = named[0], set(self.states) - (set(named) - set(self.revisit))
        if mark.on_timeout is not FAIL and to_name(mark.on_timeout, "on_timeout") not in others:
            target = str(mark.on_timeout)
            advice = "To loop, name it in revisit" if target == state else suggestion(target, others)
            raise ValueError(f"on_timeout must be FAIL or another state, not {target!r}. {advice}")
        try:
            timeout = Timeout(to_seconds(mark.timeout), None if mark.on_timeout is FAIL else to_state(mark.on_timeout))
        except ValueError as error:
            raise ValueError(f"timeout {error}") from None
        if timeout.target in self.revisit and not to_micros(timeout.seconds):
            raise ValueError("a timeout of zero could go round a loop for ever. Make it longer, or use @on_entry")
        if state not in self.timeouts or timeout.seconds < self.timeouts[state].seconds:
            self.timeouts[state] = timeout


def _kind_of(mark: StepMark) -> str:
    return "a join step" if mark.join else "an entry step" if mark.event == ENTRY else "a CHILDREN step"


def _require_free(step: Step, earlier: Collection[Step]) -> None:
    """An event has one step and one `when_late` step. A state has one entry step and one CHILDREN step."""
    for other in earlier:
        if other.event != step.event or bool(other.states) != bool(step.states):
            continue
        if step.event not in (ENTRY, CHILDREN):
            advice = "Keep one step, and give it a list of states" if step.states else "Keep one"
            raise ValueError(f"{other.name} handles the event {step.event!r} already. {advice}")
        if other.states == step.states:
            kind = "entry" if step.event == ENTRY else "CHILDREN"
            raise ValueError(f"{other.name} is the {kind} step of {step.states[0]!r} already. Give one its own state")
