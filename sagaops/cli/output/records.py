"""Results for programs: strict JSON in ASCII, and CSV that no spreadsheet will run."""

import csv
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from sagaops.cli.output.streams import Stream
from sagaops.display import visible
from sagaops.presenting.passwords import without_passwords

Record: TypeAlias = Mapping[str, Any]

_FREE_TEXT = frozenset(("error", "message", "summary", "traceback", "text", "detail", "reason", "note", "halted"))
_FORMULA_SIGNS = ("=", "+", "-", "@")


def record_of(item: Any, fields: Iterable[str] | None = None) -> dict[str, Any]:
    """The named fields of a dict, struct or dataclass, or else all of them. Free text loses its passwords."""
    if isinstance(item, dict):
        values = {name: item[name] for name in fields or item}
    else:
        names = fields or getattr(item, "__struct_fields__", None) or [each.name for each in dataclasses.fields(item)]
        values = {name: getattr(item, name) for name in names}
    for name in _FREE_TEXT.intersection(values):
        if isinstance(values[name], str):
            values[name] = without_passwords(values[name])
    return values


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else record_of(value)


def to_json(value: object, indent: int | None = None, *, ascii_only: bool = True) -> str:
    return json.dumps(value, default=_plain, allow_nan=False, indent=indent, ensure_ascii=ascii_only)


def write_json_array(stream: Stream, records: Iterable[Record]) -> None:
    """A record to a line. If reading fails the array stays open, so that no parser takes a part for the whole."""
    opening = "[\n"
    for record in records:
        stream.write(opening + to_json(record))
        opening = ",\n"
    stream.write("\n]\n" if opening == ",\n" else "[]\n")


def write_json_lines(stream: Stream, records: Iterable[Record]) -> None:
    for record in records:
        stream.write(to_json(record) + "\n")


def write_csv(stream: Stream, fields: Sequence[str], records: Iterable[Record]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([_cell(record[name]) for name in fields] for record in records)


def _cell(value: object) -> str:
    if isinstance(value, datetime | timedelta):
        value = _plain(value)
    if not isinstance(value, str):
        return "" if value is None else to_json(value)
    text = visible(value)
    return "'" + text if text.lstrip().startswith(_FORMULA_SIGNS) else text
