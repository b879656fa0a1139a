"""Reads a file of events: checks all of it first, and keeps it in chunks on disk until it is stored."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, TextIO, TypeAlias

from sagaops.cli.act.exported_rows import ExportedRows, is_exported_row
from sagaops.cli.act.json_values import JsonSplitter, JsonValue
from sagaops.cli.inputs import opened, parse_json
from sagaops.cli.output.progress import progress_bar
from sagaops.cli.output.streams import Stream
from sagaops_engine.errors import InputError, suggestion

if TYPE_CHECKING:
    from sagaops_engine.operating import EventChecker

FileEvent: TypeAlias = tuple[str, Any, Any, Any]

CHUNK_EVENTS, _CHUNK_CHARACTERS = 2000, 2**21
_KEYS = ("event", "payload", "event_id", "headers")
_SHAPE = 'Each event is {"event": "...", "payload": {...}}.'
_NAMES_KEPT = 20


class CheckedEvents:
    """The events of a file that their consumers accept, kept on disk in chunks."""

    def __init__(self, checker: "EventChecker", spool: IO[bytes]) -> None:
        self._checker, self._spool = checker, spool
        self._offsets: list[int] = []
        self._export = ExportedRows()
        self._has_unrouted = False
        self.count = 0
        self.left_out = 0
        """The rows of an export that are no event, or repeat one for another consumer."""
        self.recipients: Counter[str] = Counter()

    def chunks(self, skip: int) -> Iterator[list[FileEvent]]:
        """Yields them in the order of publishing, without the first `skip`. An export goes oldest first."""
        direction = -1 if self._export.is_newest_first else 1
        for offset in self._offsets[::direction]:
            self._spool.seek(offset)
            chunk = pickle.load(self._spool)[::direction]
            if skip < len(chunk):
                yield chunk[skip:]
            skip = max(0, skip - len(chunk))

    def unrouted(self, skip: int) -> tuple[int, list[str]]:
        """How many events that nothing handles come after the first `skip`, and some of their names."""
        count, names = 0, set[str]()
        for chunk in self.chunks(skip) if self._has_unrouted else ():
            unhandled = [event[0] for event in chunk if event[0] not in self._checker.handled]
            count, names = count + len(unhandled), {*sorted(names.union(unhandled))[:_NAMES_KEPT]}
        return count, sorted(names)

    def read(self, file: TextIO, tell: Callable[[int], None]) -> None:
        chunk: list[FileEvent] = []
        characters = last_line = 0
        for number, value in enumerate(JsonSplitter(file), 1):
            place = f"Line {value.line}" + (f", item {number}," if value.line == last_line else "")
            if event := self._checked(place, value):
                chunk.append(event)
            else:
                self.left_out += 1
            characters, last_line = characters + len(value.text), value.line
            if len(chunk) == CHUNK_EVENTS or characters > _CHUNK_CHARACTERS:
                self._keep(chunk)
                tell(characters)
                chunk, characters = [], 0
        self._keep(chunk)

    def _keep(self, chunk: list[FileEvent]) -> None:
        try:
            self._offsets.append(self._spool.tell())
            pickle.dump(chunk, self._spool)
            self._spool.flush()
        except OSError as error:
            with suppress(OSError):  # Left open, it would raise again when it is closed.
                self._spool.close()
            raise InputError(
                f"The checked events cannot be kept in {tempfile.gettempdir()}: {error.strerror}.\n"
                "Nothing was stored. Make room there, or set TMPDIR to another folder."
            ) from None

    def _checked(self, place: str, value: JsonValue) -> FileEvent | None:
        try:
            record = parse_json(value.text, _SHAPE, value.line)
            if not isinstance(record, dict):
                raise InputError(f"is not a JSON object. {_SHAPE}")
            event = self._export.event_of(record) if is_exported_row(record) else _to_event(record)
        except InputError as error:
            raise _bad_line(f"{place} {error}") from None
        if event is None:
            return None
        try:
            recipients = self._checker.recipients(*event)
        except InputError as error:
            raise _bad_line(f"{place.rstrip(',')}: {error}") from None
        self.count += 1
        self.recipients.update(recipients)
        self._has_unrouted |= event[0] not in self._checker.handled
        return event


@contextmanager
def checked_events(checker: "EventChecker", name: str, stderr: Stream) -> Iterator[CheckedEvents]:
    with tempfile.TemporaryFile() as spool:
        events, read = CheckedEvents(checker, spool), 0
        with opened(name) as file, progress_bar(stderr, "Checking", _size(name)) as show:

            def tell(characters: int) -> None:
                nonlocal read
                read += characters
                show(read, f"{events.count:,} events")

            events.read(file, tell)
        yield events


def _size(name: str) -> int | None:
    return None if name == "-" else os.stat(name).st_size or None  # noqa: PTH116


def _bad_line(problem: str) -> InputError:
    return InputError(f"{problem.rstrip('.')}.\nNothing was stored. Fix that line, and publish the file again.")


def _to_event(value: dict[str, Any]) -> FileEvent:
    for key in value:
        if key not in _KEYS:
            raise InputError(f"has the unknown key {key!r:.40}. {suggestion(key.lower(), _KEYS)}")
    for key in _KEYS[:2]:
        if key not in value:
            raise InputError(f"has no {key!r}. {_SHAPE}")
    return value["event"], value["payload"], value.get("event_id"), value.get("headers")
