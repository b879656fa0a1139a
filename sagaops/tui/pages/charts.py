"""Bars and sparklines."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from sagaops.tui.styled_text import LINE

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_HEADROOM = 2


class Sparkline:
    """Fills its width, newest on the right. Anything above zero shows, and zero is a faint base line."""

    def __init__(self, values: Sequence[int], style: str, height: int = 1) -> None:
        self._values, self._style, self._height = values, style, height

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        values, width = self._values, options.max_width
        starts = [len(values) * x // width for x in range(width + 1)]
        columns = [max(values[start : max(end, start + 1)]) for start, end in pairwise(starts)]
        top = 8 * self._height - _HEADROOM
        levels = [ceil(top * value / (max(values) or 1)) for value in columns]
        for row in reversed(range(self._height)):
            yield Text.assemble(*(self._cell(level, row) for level in levels), no_wrap=True)

    def _cell(self, level: int, row: int) -> tuple[str, str]:
        return ("▁", LINE) if level == row == 0 else (_EIGHTHS[max(0, min(8, level - 8 * row))], self._style)


class Bar:
    """Shares of a whole, side by side on a faint track. A share above zero gets at least one cell."""

    def __init__(self, shares: Sequence[tuple[int, str]], whole: int) -> None:
        self._shares, self._whole = shares, whole or 1

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        parts = [("━" * ceil(width * share / self._whole), style) for share, style in self._shares]
        yield Text.assemble(*parts, ("─" * width, LINE), no_wrap=True, overflow="crop")
