"""Splits a file into its JSON values, in flat memory: one a line, spread over lines, or the items of an array."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from sagaops.cli.inputs import LONGEST_JSON
from sagaops_engine.errors import InputError

_BLOCK = 2**16
_SPACE = re.compile(r"[\s\ufeff]*")
_scanner = json.JSONDecoder(parse_float=str, parse_int=str)
"""It only finds where a value ends. `parse_json` does the checks."""


class JsonValue(NamedTuple):
    line: int
    text: str


class JsonSplitter:
    """Iterates over a file's JSON values as text. Its errors begin with the line's number."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._position, self._line = file, "", 0, 1

    def __iter__(self) -> Iterator[JsonValue]:
        while sign := self._next_sign():
            if sign == "[":
                yield from self._items()
            else:
                yield self._value()

    def _items(self) -> Iterator[JsonValue]:
        first_line, is_first = self._line, True
        self._position += 1
        while (sign := self._next_sign()) != "]":
            if not sign:
                raise InputError(f"Line {first_line} opens an array that is never closed. Was the file cut short?")
            if not is_first:
                if sign != ",":
                    raise InputError(f"Line {self._line} is not JSON: a comma must come between an array's items.")
                self._position += 1
            if self._next_sign() not in ("]", ""):
                yield self._value()
            is_first = False
        self._position += 1

    def _next_sign(self) -> str:
        """Passes white space, and returns the character after it, or nothing at the file's end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._advance(space.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _value(self) -> JsonValue:
        while True:
            try:
                _, end = _scanner.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # It may only be incomplete. Each read doubles what is held, so the retries add up to linear time.
                if len(self._text) - self._position <= LONGEST_JSON and self._read_more():
                    continue
                end = self._end_of_bad_value(error)
            except RecursionError:
                end = len(self._text)
            value = JsonValue(self._line, self._text[self._position : end])
            self._advance(end)
            return value

    def _end_of_bad_value(self, error: json.JSONDecodeError) -> int:
        """Takes enough for `parse_json` to meet the mistake, and to say what it is."""
        line_end = self._text.find("\n", error.pos)
        end = len(self._text) if line_end < 0 else line_end
        # An open string is reported at its start, and may be one that is too long. Else the mistake is right here.
        return end if self._text.startswith('"', error.pos) and "string" in error.msg else min(end, error.pos + 100)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        if more := self._file.read(max(_BLOCK, len(self._text) - self._position)):
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)
