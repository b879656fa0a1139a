"""The parts of a page about one thing: facts, headings and documents."""

from collections.abc import Iterable, Mapping

from sagaops.cli.output.records import to_json
from sagaops.cli.output.streams import Stream, StyledPart, split
from sagaops.display import visible

_LONGEST_VALUE, _MOST_LINES = 2000, 60


def facts(stream: Stream, values: Mapping[str, StyledPart | None]) -> None:
    """A name and a value to a line. Empty values are left out."""
    given = {name: split(value) for name, value in values.items() if value}
    width = max(map(len, given), default=0) + 2
    for name, (text, tone) in given.items():
        stream.prose(text, tone, (name.ljust(width), "quiet"), limit=_LONGEST_VALUE)


def notes(stream: Stream, left: Iterable[object]) -> None:
    for note in left:
        stream.prose(str(note), "", ("Note: ", "busy"))


def heading(stream: Stream, title: str) -> None:
    stream.line()
    stream.line((title, "strong"))


def document(stream: Stream, value: object, indent: int = 2) -> None:
    """JSON, on one line if it fits. A terminal gets only the start of a large one."""
    lines = [to_json(value, ascii_only=False)]
    if len(lines[0]) + indent > (stream.width or 100):
        lines = to_json(value, 2, ascii_only=False).split("\n")
    shown = [visible(line, limit=_LONGEST_VALUE) for line in lines[:_MOST_LINES]] if stream.is_terminal else lines
    for line in shown:
        stream.line(" " * indent, line)
    if len(shown) < len(lines):
        stream.line(" " * indent, (f"… and {len(lines) - len(shown):,} more lines. --json has them all.", "quiet"))
