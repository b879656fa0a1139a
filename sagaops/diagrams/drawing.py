"""Styled lines for a terminal, and the fitting of text into them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final

from rich.text import Text

from sagaops.display import visible

STYLES: Final[Mapping[str, str]] = {
    "line": "dim",
    "state": "bold",
    "end": "green",
    "event": "",
    "note": "dim",
    "jump": "cyan",
    "timeout": "yellow",
    "fail": "red",
    "undo": "magenta",
    "count": "bold cyan",
    "path": "bold green",
    "suspended": "bold red",
    "stalled": "bold yellow",
}
"""Rich styles, by role."""

MIN_WIDTH: Final = 40


@dataclass
class Drawing:
    lines: list[Text] = field(default_factory=list)
    regions: dict[str | None, range] = field(default_factory=dict)
    """The lines of each state, where None is before the start. In a system, those of each workflow."""

    @property
    def plain(self) -> str:
        return "".join(f"{line.plain}\n" for line in self.lines)

    def __rich__(self) -> Text:
        return Text("\n", no_wrap=True).join(self.lines)


@dataclass(frozen=True)
class Pen:
    styles: Mapping[str, str]

    def __call__(self, text: str, role: str = "event") -> Text:
        return Text.assemble((visible(text), self.styles[role]))


def cut(text: Text, width: int) -> Text:
    shortened = text.copy()
    shortened.truncate(max(width, 1), overflow="ellipsis")
    return shortened


def packed(pieces: Iterable[Text], width: int, gap: str = " ", indent: str = "  ") -> Iterator[Text]:
    """As few lines as hold the pieces whole, the later ones indented. Only a piece wider than a line is cut."""
    line: Text | None = None
    for piece in filter(None, pieces):
        if line is None:
            line = cut(piece, width)
        elif line.cell_len + len(gap) + piece.cell_len <= width:
            line = Text.assemble(line, gap, piece)
        else:
            yield line
            line = cut(Text.assemble(indent, piece), width)
    if line is not None:
        yield line
