"""Diagrams of sagas, process managers and whole systems, made from outlines and so from the ledger alone."""

from sagaops.diagrams.formats import FORMATS, draw, render
from sagaops.diagrams.model import Diagram
from sagaops.diagrams.overlays import workflow_diagram
from sagaops.diagrams.sources import counted_diagram, diagram_of, instance_diagram

__all__ = [
    "FORMATS",
    "Diagram",
    "counted_diagram",
    "diagram_of",
    "draw",
    "instance_diagram",
    "render",
    "workflow_diagram",
]
