"""Finds a marked method that is missing from its saga. The saga would otherwise skip that step without a word."""

import inspect
from collections.abc import Iterator
from contextlib import suppress

from sagaops_engine.definitions.decorators import StepMark, marked_in_body, marks_of
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import DefinitionError


def require_no_lost_steps(saga: type) -> None:
    classes = saga.__mro__[:-1]
    present = {id(mark) for each in classes for member in vars(each).values() for mark in marks_of(member)}
    for owner in classes:
        for method in (*marked_in_body(owner), *_wrapped_methods(owner)):
            if not present.issuperset(map(id, marks_of(method))):
                raise DefinitionError(
                    f"{saga.__name__}.{getattr(method, '__name__', method)}: the class has lost this marked method. "
                    "If something else in the class has its name, rename one. "
                    "If a decorator above the mark replaces it, give that decorator functools.wraps."
                )
    _require_no_clash(saga)


def require_no_late_steps(saga: type, compiled: Outline) -> None:
    """A saga is compiled by its class statement, so it lacks a method that a class decorator or an assignment adds."""
    known = {*(step.name for step in (*compiled.steps, *compiled.late_steps.values())), *compiled.compensations}
    for name, member in vars(saga).items():
        if name not in known and marks_of(member):
            raise DefinitionError(
                f"{saga.__name__}.{name}: it was added after the class was defined. Put it in the class, or in a base."
            )


def _wrapped_methods(owner: type) -> Iterator[object]:
    """What the class's functions close over. This finds a method that was marked elsewhere and then wrapped."""
    for member in vars(owner).values():
        for cell in (member.__closure__ or ()) if inspect.isfunction(member) else ():
            with suppress(ValueError):  # The variable is not set yet.
                if type(cell.cell_contents) is type(member):
                    yield cell.cell_contents


def _require_no_clash(saga: type) -> None:
    """A subclass may override a method. Two unrelated bases that use one name for different events are a slip."""
    first_use: dict[str, tuple[type, set[str]]] = {}
    for owner in saga.__mro__:
        for name, events in _events_served(owner).items():
            winner, kept = first_use.setdefault(name, (owner, events))
            is_settled = any(name in vars(each) and {winner, owner} <= set(each.__mro__) for each in saga.__mro__)
            if events - kept and not is_settled:
                raise DefinitionError(
                    f"{saga.__name__}.{name}: {winner.__name__}.{name} hides {owner.__name__}.{name}, "
                    f"which serves {min(events - kept)!r}. Rename one."
                )


def _events_served(owner: type) -> dict[str, set[str]]:
    """By method of this very class: the events that it handles, or whose steps it undoes."""
    served: dict[str, set[str]] = {}
    for name, member in vars(owner).items():
        for mark in marks_of(member):
            if isinstance(mark, StepMark):
                for method in filter(vars(owner).__contains__, (name, str(mark.compensate))):
                    served.setdefault(method, set()).add(str(mark.event))
    return served
