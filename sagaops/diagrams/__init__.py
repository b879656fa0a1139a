"""Diagrams of sagas, process managers and whole systems, made from outlines and so from the ledger alone."""

from sagaops.diagrams.dot import to_dot, to_image
from sagaops.diagrams.drawing import STYLES, Drawing
from sagaops.diagrams.formats import FORMATS, Format, draw, render
from sagaops.diagrams.mermaid import to_mermaid
from sagaops.diagrams.model import Diagram
from sagaops.diagrams.overlays import Counts, PathMove, Trail, workflow_diagram
from sagaops.diagrams.sources import counted_diagram, diagram_of, instance_diagram
from sagaops.diagrams.system import system_diagram

__all__ = [
    "FORMATS",
    "STYLES",
    "Counts",
    "Diagram",
    "Drawing",
    "Format",
    "PathMove",
    "Trail",
    "counted_diagram",
    "diagram_of",
    "draw",
    "instance_diagram",
    "render",
    "system_diagram",
    "to_dot",
    "to_image",
    "to_mermaid",
    "workflow_diagram",
]
