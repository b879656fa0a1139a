"""Finds saga classes that the application has imported and given to no App, so that their events go unrouted."""

import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from sagaops_engine.checking.findings import Finding, FindingKind, warning
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.saga import BaseSaga

registered_sagas: "WeakSet[type]" = WeakSet()
"""The sagas of every App in this process. One program may have several apps, each with its own."""


def registration_findings(catalog: Catalog) -> Iterator[Finding]:
    for saga in _subclasses(BaseSaga):
        family = (saga, *_subclasses(saga))
        is_used = any(each in registered_sagas or each.__name__ in catalog.definitions for each in family)
        is_concrete = "definition" in vars(saga)
        if is_concrete and not is_used and _is_the_applications(saga):
            yield warning(
                FindingKind.UNREGISTERED_SAGA,
                saga.__name__,
                f"{saga.__name__} is imported and not registered, so it never runs. Add it to App(sagas=[…]).",
                saga.definition.source,
            )


def _subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _is_the_applications(saga: type) -> bool:
    """Not one that a function makes, a test's or a demo's: those would come and go with the order of tests."""
    parts = saga.__module__.split(".")
    is_of_tests = any(part in ("tests", "conftest") or part.startswith("test_") for part in parts)
    is_importable = getattr(sys.modules.get(saga.__module__), saga.__qualname__, None) is saga
    return is_importable and not is_of_tests and parts[0] != "sagaops"
