"""The public base class of sagas: the engine's, with diagrams."""

from typing import Any

from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.saga import BaseSaga, ContextT


class Saga(BaseSaga[ContextT], abstract=True):
    """A long-running workflow. A subclass is checked when it is defined, unless it says `abstract=True`."""

    @classmethod
    def to_mermaid(cls) -> str:
        """Its states, moves and compensations as a Mermaid flowchart."""
        return _diagram_source(cls, "mermaid")

    @classmethod
    def to_dot(cls) -> str:
        """The same diagram in DOT, for Graphviz."""
        return _diagram_source(cls, "dot")


def _diagram_source(saga_class: type[Saga[Any]], format: str) -> str:
    from sagaops.diagrams import render, workflow_diagram  # It loads Rich.

    (outline,) = Catalog([saga_class]).outlines.values()
    return render(workflow_diagram(outline), format).decode()
