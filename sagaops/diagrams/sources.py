"""From an app's outlines, or from a ledger, to a diagram."""

from collections.abc import Mapping

from sagaops.diagrams.model import Diagram
from sagaops.diagrams.overlays import workflow_diagram
from sagaops.diagrams.system import system_diagram
from sagaops_engine.definitions.model import WORKFLOW_KINDS
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import NotFoundError, suggestion


def diagram_of(outlines: Mapping[str, Outline], name: str | None = None) -> Diagram:
    """One saga or process manager, or with no name the whole system."""
    return system_diagram(outlines.values()) if name is None else workflow_diagram(_outline(outlines, name))


def _outline(outlines: Mapping[str, Outline], name: str) -> Outline:
    if name not in outlines:
        workflows = (each.name for each in outlines.values() if each.kind in WORKFLOW_KINDS)
        raise NotFoundError(f"There is no saga {name!r}. {suggestion(name, workflows)}")
    return outlines[name]
