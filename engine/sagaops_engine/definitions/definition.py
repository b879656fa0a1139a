"""An outline together with the application's code. Sagas, process managers, policies and commands compile to it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from msgspec.structs import replace

from sagaops_engine.definitions.commands import Dispatch, Leg
from sagaops_engine.definitions.context_types import ContextType, has_started
from sagaops_engine.definitions.correlation import CorrelationFunction
from sagaops_engine.definitions.functions import Function, Source
from sagaops_engine.definitions.model import FAIL
from sagaops_engine.definitions.outline import Outline, Step
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.definitions.service import Service
from sagaops_engine.definitions.step_analysis import Verbs, verbs_of
from sagaops_engine.values import contexts
from sagaops_engine.values.documents import Document

RowQuery: TypeAlias = Callable[[Any, Document], Iterable[Any]]


@dataclass(frozen=True)
class Method:
    """The code of a saga's step or compensation, and how it is run."""

    function: Function
    retries: Retries
    time_limit: float | None = None
    """In seconds. None leaves it to the app."""
    service: Service | None = None


class Definition(Outline, frozen=True, eq=False, kw_only=True):
    """An outline together with the user's code.

    Its own `verbs` are blank, because reading them is slow and needs the whole module imported: see `outline`.
    """

    source: Source
    saga_class: Callable[..., Any] | None = None
    context_type: ContextType | None = None
    """None if the context is a plain dict."""
    correlation_functions: Mapping[str, CorrelationFunction] = {}
    """By event, where a function finds the id."""
    step_methods: Mapping[Step, Method] = {}
    compensation_methods: Mapping[str, Method] = {}
    legs: Mapping[Step, Leg] = {}
    trigger_dispatch: Dispatch | None = None
    row_query: RowQuery | None = None
    """A policy's `for_each`."""

    __hash__ = object.__hash__

    @cached_property
    def outline(self) -> Outline:
        """The part that the ledger stores, with the verbs that each method uses."""
        structure = {name: getattr(self, name) for name in Outline.__struct_fields__}
        if self.saga_class:
            structure["steps"] = tuple(map(self._with_verbs, self.steps))
            structure["late_steps"] = {event: self._with_verbs(step) for event, step in self.late_steps.items()}
            structure["compensations"] = {name: self._verbs(m) for name, m in self.compensation_methods.items()}
        return Outline(**structure)

    def load_context(self, text: str, types: str | None, visited: Iterable[str]) -> Any:
        """A stored context as this saga's steps see it. `visited` is from the instance's progress."""
        if self.context_type is None:
            return contexts.decode(text, types)
        return self.context_type.load(text, types, has_started=has_started(visited)).value

    def source_of(self, step: Step) -> Source:
        return self.step_methods[step].function.source if self.saga_class else self.legs[step].declared_at

    def _with_verbs(self, step: Step) -> Step:
        method = self.step_methods[step]
        verbs, gives_up = self._verbs(method), any(policy.then is FAIL for policy in method.retries)
        return replace(step, verbs=replace(verbs, fails=verbs.fails or gives_up))

    def _verbs(self, method: Method) -> Verbs:
        return verbs_of(method.function.call, self.saga_class)
