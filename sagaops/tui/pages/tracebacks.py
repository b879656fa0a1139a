"""Stored errors, highlighted."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from sagaops.display import visible
from sagaops.presenting.passwords import without_passwords
from sagaops.presenting.times import relative
from sagaops.tui.pages.layout import grid, hanging, spaced
from sagaops.tui.styled_text import MUTED, one_line, prose, words
from sagaops_engine.operating import LedgerRow, Try

_LONGEST = 12_000
_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
"""They would point at nothing once the line above is wrapped."""
_LONG_PATH = re.compile(r'^( +File ")[^"\n]+((?:/[^/"\n]+){3}")', re.MULTILINE)


def error_line(error_type: str, message: str) -> RenderableType:
    return hanging(
        Text("✗", "bold red"), Text.assemble(words(error_type, "bold red"), ": ", prose(message, "bold", 500))
    )


def traceback_of(row: LedgerRow) -> RenderableType:
    last = (error_line(each.error_type, each.message) for each in row.tries[-1:])
    return spaced(*last, highlighted(row.error) if row.error else None)


@lru_cache(maxsize=32)
def highlighted(traceback: str) -> Group:
    """A line that is too long wraps under its own start."""
    from rich.syntax import Syntax  # Pygments takes 40 ms to load.

    shown = visible(without_passwords(traceback[: _LONGEST + 1000]), multiline=True, limit=_LONGEST).rstrip()
    shown = _LONG_PATH.sub(r"\1…\2", _CARETS.sub("", shown))
    text = Syntax("", "pytb", theme="ansi_dark", background_color="default").highlight(shown)
    coloured = Text(text.plain, spans=[span for span in text.spans if not getattr(span.style, "bgcolor", None)])
    return Group(*map(_indented, coloured.split()))


def _indented(line: Text) -> RenderableType:
    depth = len(line.plain) - len(line.plain.lstrip())
    return Padding(line[depth:], (0, 0, 0, min(depth, 40)))


def attempts(tries: Sequence[Try], now: datetime) -> RenderableType:
    lines = []
    for each in tries:
        error = prose(f"{each.error_type}: {each.message}", limit=200) + words(f"  on {each.worker}", MUTED)
        lines.append((words(relative(each.at, now), MUTED), one_line(error)))
    return grid(lines, right=[0])
