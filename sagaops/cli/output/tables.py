"""Aligned columns, a line to a row. A terminal's table is fitted to its width; a piped one is never cut."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic, TypeVar

from sagaops.cli.output.streams import Stream, StyledPart, split
from sagaops.display import visible
from sagaops.presenting.passwords import without_passwords

Item = TypeVar("Item")

_GAP, _NARROWEST = 2, 8
_MEASURED_ROWS = 250
_LONGEST_NOTE = 1000


@dataclass(frozen=True)
class OutputColumn(Generic[Item]):
    title: str
    cell: Callable[[Item], StyledPart | int | None]
    """A whole number is set to the right."""
    shrinks_to: int | None = None
    """Free text, which loses its passwords and is cut to this width before a column goes. Nothing else is cut."""
    spare: int = 0
    """A narrow terminal leaves out the columns with the highest of these first, and never one with zero."""
    always: bool = False
    """Shown even if it is empty in the first rows."""


class OutputTable(Generic[Item]):
    """Writes aligned rows. The first rows set the widths, and a longer value later pushes its line out."""

    def __init__(
        self, stream: Stream, columns: Sequence[OutputColumn[Item]], sample: Sequence[Item], whole: bool
    ) -> None:
        self._stream, self._widths, self._numeric = stream, dict[OutputColumn[Item], int](), set[OutputColumn[Item]]()
        for column in columns:
            cells = [column.cell(item) for item in sample]
            widths = [_width(_shown(column, cell)[0]) for cell in cells]
            if any(widths) or column.always or not (whole and stream.is_terminal):
                self._widths[column] = max([len(column.title), *widths])
            if any(isinstance(cell, int) for cell in cells):
                self._numeric.add(column)
        if stream.width:
            self._fit(stream.width)

    def _fit(self, room: int) -> None:
        widths = self._widths
        least = {column: min(width, column.shrinks_to or width) for column, width in widths.items()}
        for column in sorted((column for column in widths if column.spare), key=lambda column: -column.spare):
            if _total(least.values()) > room:
                del widths[column], least[column]
        if _total(least.values()) > room:
            least |= {column: min(least[column], _NARROWEST) for column in least if column.shrinks_to}
        while _total(widths.values()) > room and (wide := [each for each in widths if widths[each] > least[each]]):
            widths[max(wide, key=widths.__getitem__)] -= 1

    def heading(self) -> None:
        self._line([(column.title, "strong") for column in self._widths])

    def row(self, item: Item) -> None:
        self._line([_shown(column, column.cell(item)) for column in self._widths])

    def _line(self, cells: list[tuple[str, str]]) -> None:
        parts: list[StyledPart] = []
        owed = 0
        for (column, width), (text, tone) in zip(self._widths.items(), cells, strict=True):
            if column.shrinks_to and self._stream.is_terminal:
                text = cut(text, width)
            padding = max(0, width - _width(text))
            before, after = (padding, 0) if column in self._numeric else (0, padding)
            owed += before
            if text:
                parts += [" " * owed, (text, tone)]
                owed = 0
            owed += after + _GAP
        self._stream.line(*parts)


def write_table(stream: Stream, columns: Sequence[OutputColumn[Item]], items: Iterable[Item]) -> bool:
    """Returns False, and writes nothing, if there are no items."""
    rest = iter(items)
    if sample := list(islice(rest, _MEASURED_ROWS)):
        table = OutputTable(stream, columns, sample, whole=len(sample) < _MEASURED_ROWS)
        table.heading()
        for item in chain(sample, rest):
            table.row(item)
    return bool(sample)


def cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, max(1, width - 1)).rstrip() + "…"


def _shown(column: OutputColumn[Item], cell: StyledPart | int | None) -> tuple[str, str]:
    text, tone = split(f"{cell:,}" if isinstance(cell, int) else cell or "")
    return visible(without_passwords(text), limit=_LONGEST_NOTE) if column.shrinks_to else visible(text), tone


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _total(widths: Iterable[int]) -> int:
    return sum(width + _GAP for width in widths) - _GAP
