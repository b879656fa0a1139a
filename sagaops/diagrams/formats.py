"""A diagram in any format."""

from collections.abc import Mapping
from typing import Final

from sagaops.diagrams.dot import to_dot, to_image
from sagaops.diagrams.drawing import MIN_WIDTH, STYLES, Drawing, Pen
from sagaops.diagrams.mermaid import to_mermaid
from sagaops.diagrams.model import Diagram
from sagaops.diagrams.text_system import SystemListing
from sagaops.diagrams.text_workflow import Column
from sagaops_engine.errors import InputError, suggestion

FORMATS: Final = ("mermaid", "dot", "svg", "png", "text")


def draw(diagram: Diagram, width: int = 100, styles: Mapping[str, str] | None = None) -> Drawing:
    """For a terminal of `width` columns. `styles` replaces some of STYLES."""
    layout = SystemListing if diagram.is_system else Column
    return layout(diagram, max(width, MIN_WIDTH), Pen({**STYLES, **(styles or {})})).draw()


def render(diagram: Diagram, format: str = "mermaid", width: int = 100) -> bytes:
    """The contents of a file in that format."""
    match format:
        case "mermaid":
            return to_mermaid(diagram).encode()
        case "dot":
            return to_dot(diagram).encode()
        case "text":
            return draw(diagram, width).plain.encode()
        case "svg" | "png":
            return to_image(diagram, format)
    raise InputError(f"There is no diagram format {format!r}. {suggestion(format, FORMATS)}")
