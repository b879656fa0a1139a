"""Standard output and standard error. All text is made visible here, and none is ever read as markup."""

import io
import os
import textwrap
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Final, TextIO, TypeAlias

from sagaops.display import visible
from sagaops.presenting.labels import label
from sagaops.presenting.passwords import without_passwords

if TYPE_CHECKING:
    from rich.console import Console

StyledPart: TypeAlias = str | tuple[str, str]
"""Text, or text and its tone."""

_STYLES: Final = {
    "good": "green",
    "busy": "cyan",
    "warning": "yellow",
    "bad": "bold red",
    "undone": "magenta",
    "quiet": "dim",
    "strong": "bold",
    "command": "bold cyan",
}
_WIDEST_PROSE = 110


def toned(status: str) -> StyledPart:
    words, _, tone = label(status)
    return words, tone


def split(part: StyledPart) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part


class Stream:
    """An output stream. A reader that goes away, as `head` does, only sets `is_closed`, and the exit code stands."""

    def __init__(self, file: TextIO) -> None:
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors="backslashreplace")
        self.file, self.is_terminal, self.is_closed = file, file.isatty(), False

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        plain = bool(os.environ.get("NO_COLOR"))
        return Console(
            file=self.file, markup=False, emoji=False, highlight=False, color_system=None if plain else "auto"
        )

    @property
    def width(self) -> int | None:
        """The terminal's width, or None if this is not a terminal."""
        return self.console.width if self.is_terminal else None

    def write(self, text: str) -> None:
        """Writes text that is already escaped."""
        self._send(self.file.write, text)

    def write_bytes(self, data: bytes) -> None:
        if not hasattr(self.file, "buffer"):  # A StringIO, as from Django's `call_command`.
            self.write(data.decode())
            return
        self.flush()
        self._send(self.file.buffer.write, data)

    def flush(self) -> None:
        self._send(self.file.flush)

    def _send(self, method: Callable[..., object], *data: str | bytes) -> None:
        try:
            method(*data)
        except BrokenPipeError:
            self.is_closed = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def line(self, *parts: StyledPart) -> None:
        """Writes one line. It is never wrapped, so it can be copied whole."""
        safe = [(visible(text), tone) for text, tone in map(split, parts)]
        if self.is_terminal:
            from rich.text import Text

            self.console.print(Text.assemble(*((text, _STYLES.get(tone, "")) for text, tone in safe)), soft_wrap=True)
        else:
            self.write("".join(text for text, _ in safe) + "\n")

    def text(self, text: str, indent: int = 0) -> None:
        """Lines that keep their breaks. A traceback's markers are left out where the line above them has wrapped."""
        wrapped = False
        for line in without_passwords(text).rstrip("\n").split("\n"):
            if not wrapped or line.strip(" ^~"):
                self.line(" " * indent, line)
            wrapped = self.width is not None and indent + len(line) > self.width

    def prose(self, text: str, tone: str = "", *lead: StyledPart, limit: int | None = None) -> None:
        """Sentences, wrapped on a terminal to hang under the end of `lead`."""
        text, margin = visible(without_passwords(text), limit=limit), sum(len(split(part)[0]) for part in lead)
        room = self.width and max(20, min(self.width, _WIDEST_PROSE) - margin)
        lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) if room else [text]
        for number, line in enumerate(lines):
            self.line(*([" " * margin] if number else lead), (line, tone))

    def command(self, command: str, purpose: str = "") -> None:
        """A command to run next, alone on its line."""
        if purpose:
            self.prose(purpose.rstrip(".:") + ":")
        self.line("  ", (command, "command"))

    def warning(self, text: str) -> None:
        self.prose(text, "", ("Warning: ", "warning"))

    def refusal(self, text: str) -> None:
        self.prose(text, "", ("Refused: ", "bad"))

    def error(self, message: str) -> None:
        first, *others = message.split("\n")
        self.prose(first, "", ("Error: ", "bad"))
        for other in others:
            self.prose(other, "", " " * len("Error: "))


class ErrorStream(Stream):
    """Standard error, whose lines follow the results that were written before them."""

    def __init__(self, file: TextIO, results: Stream) -> None:
        super().__init__(file)
        self._results = results

    def line(self, *parts: StyledPart) -> None:
        self._results.flush()
        if not self._results.is_closed:
            super().line(*parts)
            self.flush()
