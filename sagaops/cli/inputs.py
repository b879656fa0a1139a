"""Reads what people give a command: JSON, durations and files. Nothing is changed silently on the way."""

import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final, TextIO

from sagaops.cli.exits import UsageError
from sagaops.presenting.typed_values import exact_json
from sagaops_engine import operating
from sagaops_engine.errors import InputError
from sagaops_engine.values.headers import checked as checked_headers
from sagaops_engine.values.text import UNSTORABLE_CHARACTER
from sagaops_engine.values.times import parse_timestamp

LONGEST_JSON: Final = 8 * 2**20
"""In characters: twice a payload's limit, since spaces and escapes are not stored."""


@contextmanager
def opened(name: str) -> Iterator[TextIO]:
    """A file, or standard input for `-`. Bytes that are not UTF-8 come through for `parse_json` to refuse."""
    try:
        source = sys.stdin.buffer if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    text = io.TextIOWrapper(source, encoding="utf-8-sig", errors="surrogateescape")
    try:
        yield text
    finally:
        text.detach() if name == "-" else text.close()


def headers(given: list[str] | None) -> dict[str, str]:
    """The values of `--header`."""
    pairs = [each.partition("=") for each in given or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise UsageError("--header takes NAME=VALUE, as in --header tenant=acme.")
    if repeated := [name for name, count in Counter(name for name, _, _ in pairs).items() if count > 1]:
        raise UsageError(f"--header gives {repeated[0]!r} twice.")
    return checked_headers({name: value for name, _, value in pairs})


def json_object(given: str, option: str) -> dict[str, Any]:
    """An option's value: a JSON object, or `@FILE` or `-` for where to read one."""
    if given == "-" or given.startswith("@"):
        with opened(given.removeprefix("@")) as file:
            given = file.read(LONGEST_JSON + 1)
    try:
        value = parse_json(given.removeprefix("\ufeff"))
    except InputError as error:
        raise InputError(f"{option} {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"""{option} must be a JSON object, as in {option} '{{"order_id": 42}}'.""")
    return value


def parse_json(text: str, shape: str = "Keys and strings take double quotes.", first_line: int = 1) -> Any:
    """Parses JSON without loss. An error's message follows the text's name, as in `Line 3 is not JSON`."""
    if len(text) > LONGEST_JSON:
        raise InputError("is longer than 8 MiB, and a payload has at most 4 MiB. Keep large data elsewhere.")
    if UNSTORABLE_CHARACTER.search(text):
        raise InputError("is not UTF-8 text. Save it again as UTF-8.")
    if not text.strip():
        raise InputError("is empty.")
    try:
        return exact_json.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        place = f"line {line}, column {error.colno}" if "\n" in text.strip() else f"column {error.pos + 1}"
        raise InputError(f"is not JSON: {error.msg.removesuffix(' at')} at {place}. {shape}") from None
    except RecursionError:
        raise InputError("is nested more than 100 levels deep. Flatten it.") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("has a number with more than 4,200 digits. Write it as a string.") from None


def with_unit(duration: str) -> str:
    """A bare number is seconds."""
    return duration + "s" if duration.replace(".", "", 1).isdecimal() else duration


def seconds(given: str, option: str, *, needs_unit: bool = False) -> float:
    """Reads a duration such as `90s` or `2h30m`. `needs_unit` is for where a bare 2 would seldom mean seconds."""
    try:
        return operating.parse_duration(given if needs_unit else with_unit(given))
    except InputError as error:
        raise UsageError(f"{option}: {error}") from None


def point_in_time(given: str, option: str) -> datetime | timedelta:
    """An age such as `2h`, or a timestamp such as `2026-03-01T09:30`, which is in UTC unless it has an offset."""
    try:
        return parse_timestamp(given) if "-" in given else timedelta(seconds=seconds(given, option))
    except (ValueError, UsageError):
        raise UsageError(
            f"{option} takes an age such as 2h, or a timestamp such as 2026-03-01T09:30Z, not {given!r:.40}."
        ) from None


def optional_point_in_time(given: str | None, option: str) -> datetime | timedelta | None:
    return None if given is None else point_in_time(given, option)
