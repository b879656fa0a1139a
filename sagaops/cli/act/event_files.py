"""Reads a file of events: checks all of it first, and keeps it in chunks on disk until it is stored."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, TextIO, TypeAlias

from sagaops.cli.inputs import LONGEST_JSON, opened, parse_json
from sagaops.cli.output.progress import progress_bar
from sagaops.cli.output.streams import Stream
from sagaops_engine.errors import InputError, suggestion

if TYPE_CHECKING:
    from sagaops_engine.app import App

Event: TypeAlias = tuple[str, Any, Any]

CHUNK_EVENTS, _CHUNK_CHARACTERS = 2000, 2**21
_KEYS = ("event", "payload", "event_id")
_SHAPE = 'Each line is one {"event": "...", "payload": {...}}.'
_NAMES_KEPT = 20


@dataclass
class Chunk:
    events: list[Event] = field(default_factory=list)
    last_line: int = 0
    characters: int = 0


class CheckedEvents:
    """Events that the app accepts."""

    def __init__(self, app: "App", spool: IO[bytes]) -> None:
        self._app, self._spool = app, spool
        self.count = self.unrouted = 0
        self.unrouted_names: list[str] = []
        self.recipients: Counter[str] = Counter()

    def chunks(self) -> Iterator[Chunk]:
        self._spool.seek(0)
        read = 0
        while read < self.count:
            chunk = pickle.load(self._spool)
            read += len(chunk.events)
            yield chunk

    def read(self, file: TextIO, tell: Callable[[int], None]) -> None:
        chunk = Chunk()
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_JSON + 1), ""), 1):
            if line.isspace():
                continue
            chunk.events.append(self._checked(number, line))
            chunk.last_line, chunk.characters = number, chunk.characters + len(line)
            if len(chunk.events) == CHUNK_EVENTS or chunk.characters > _CHUNK_CHARACTERS:
                self._keep(chunk)
                tell(chunk.characters)
                chunk = Chunk()
        self._keep(chunk)

    def _keep(self, chunk: Chunk) -> None:
        try:
            pickle.dump(chunk, self._spool)
            self._spool.flush()
        except OSError as error:
            with suppress(OSError):  # Left open, it would raise again when it is closed.
                self._spool.close()
            raise InputError(
                f"The checked events cannot be kept in {tempfile.gettempdir()}: {error.strerror}.\n"
                "Nothing was stored. Make room there, or set TMPDIR to another folder."
            ) from None

    def _checked(self, number: int, line: str) -> Event:
        try:
            event = _to_event(parse_json(line.removeprefix("\ufeff").removesuffix("\n"), _SHAPE))
        except InputError as error:
            raise _bad_line(f"Line {number} {error}") from None
        try:
            recipients = self._app.recipients(*event)
        except InputError as error:
            raise _bad_line(f"Line {number}: {error}") from None
        self.count += 1
        self.recipients.update(recipients)
        if event[0] not in self._app.catalog.recipients:
            self.unrouted += 1
            if event[0] not in self.unrouted_names and len(self.unrouted_names) < _NAMES_KEPT:
                self.unrouted_names.append(event[0])
        return event


@contextmanager
def checked_events(app: "App", name: str, stderr: Stream) -> Iterator[CheckedEvents]:
    with tempfile.TemporaryFile() as spool:
        events, read = CheckedEvents(app, spool), 0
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
    return InputError(f"{problem.rstrip('.')}.\nNothing was stored. Mend that line, and publish the file again.")


def _to_event(value: object) -> Event:
    if not isinstance(value, dict):
        raise InputError(f"is not a JSON object. {_SHAPE}")
    for key in value:
        if key not in _KEYS:
            raise InputError(f"has the unknown key {key!r:.40}. {suggestion(key.lower(), _KEYS)}")
    for key in _KEYS[:2]:
        if key not in value:
            raise InputError(f"has no {key!r}. {_SHAPE}")
    return value["event"], value["payload"], value.get("event_id")
