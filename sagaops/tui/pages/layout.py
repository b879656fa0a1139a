"""Small arrangements that the pages share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from sagaops.diagrams.drawing import packed
from sagaops.tui.styled_text import KEY, MUTED, one_line, prose, words

VIEW_ALL = "Press v to view all."

Facts: TypeAlias = Mapping[str, Text | str | None]


def grid(rows: Iterable[Sequence[RenderableType]], *, gap: int = 2, right: Sequence[int] = ()) -> Table:
    """The last column takes the room that the others leave."""
    listed = list(rows)
    table = Table.grid(padding=(0, gap, 0, 0), expand=True)
    count = len(listed[0]) if listed else 0
    for number in range(count):
        if number == count - 1:
            table.add_column(ratio=1, overflow="fold")
        else:
            table.add_column(no_wrap=True, max_width=42, justify="right" if number in right else "left")
    for row in listed:
        table.add_row(*row)
    return table


def facts(known: Facts) -> Table:
    """Lays out names and values, without the empty ones."""
    return grid(
        (Text(name, MUTED), words(value) if isinstance(value, str) else value) for name, value in known.items() if value
    )


def hanging(bullet: Text, body: RenderableType) -> Table:
    return grid([(bullet, body)], gap=1)


def spaced(*parts: RenderableType | None) -> Group:
    """Stacks the parts that are given, with a blank line between them."""
    return Group(*[each for part in parts if part is not None for each in (Text(), part)][1:])


def together(parts: Iterable[RenderableType]) -> Group | None:
    listed = list(parts)
    return Group(*listed) if listed else None


def note_lines(notes: Iterable[object]) -> Group | None:
    return together(hanging(Text("Note:", "magenta"), prose(str(note), limit=2200)) for note in notes)


def command_line(command: str, limit: int = 600) -> Table:
    return hanging(Text("$", MUTED), words(command, "cyan", limit))


def key_line(key: str, advice: str) -> Table:
    return hanging(Text.assemble(("[", MUTED), (key, KEY), ("]", MUTED)), prose(advice))


def and_more(hidden: int, way_to_them: str = VIEW_ALL) -> list[Text]:
    return [Text(f"… and {hidden:,} more. {way_to_them}", MUTED)] if hidden > 0 else []


class WrappedRow:
    """Pieces side by side, on as many lines as they need. No piece is broken."""

    def __init__(self, pieces: Iterable[Text], gap: int = 3) -> None:
        self._pieces, self._gap = list(pieces), " " * gap

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from map(one_line, packed(self._pieces, options.max_width, self._gap, indent=""))


class Filled:
    """A page, and then whatever `filler` makes of the lines that are left."""

    def __init__(self, page: RenderableType, height: int, filler: Callable[[int], RenderableType | None]) -> None:
        self._page, self._height, self._filler = page, height, filler

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._page, options, new_lines=True)
        yield from (segment for line in lines for segment in line)
        if (filling := self._filler(self._height - len(lines))) is not None:
            yield filling
