"""Reads and writes the text of a filter. `checking` gives it its meaning."""

import re
from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from sagaops_engine.errors import InputError
from sagaops_engine.values.text import UNSTORABLE_CHARACTER
from sagaops_engine.values.times import LONGEST_SECONDS, SECOND, Micros

MAX_LENGTH, MAX_VALUES = 10_000, 200

HEAD = re.compile(r"(?P<negated>[-!])?(?:(?P<field>[^\s:\"',]+):(?P<comparison>[<>]=?|=)?)?")
_VALUE = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,"'][^\s,]*)""", re.DOTALL)
_BARE = re.compile(r"""[^\s,"'<>=][^\s,]*""")
_SPACE = re.compile(r"\s*")
_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(ms|s|min|m|h|d|w)"
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "min": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= {"d": 86400 * SECOND, "w": 7 * 86400 * SECOND}


class FilterError(InputError):
    """A filter cannot be used. `start` and `end` mark the mistake in its text, and are None if it was not typed."""

    def __init__(self, message: str, start: int | None = None, end: int | None = None) -> None:
        super().__init__(message)
        self.start, self.end = start, end


class Word(Struct, frozen=True):
    text: str
    start: int | None = None
    end: int | None = None

    def error(self, message: str) -> FilterError:
        return FilterError(message, self.start, self.end)


class Clause(Struct, frozen=True):
    """`-field:>value,value` as it was written."""

    field: Word
    values: tuple[Word, ...]
    comparison: str = ""
    negated: bool = False

    def unplaced(self) -> "Clause":
        return replace(self, field=Word(self.field.text), values=tuple(Word(value.text) for value in self.values))


def parse(text: str) -> list[Clause]:
    if not isinstance(text, str) or not text.strip():
        raise FilterError("The filter is empty. Write one such as is:suspended, or leave it out.", 0, 0)
    if len(text) > MAX_LENGTH:
        raise FilterError(f"A filter has at most {MAX_LENGTH:,} characters.", MAX_LENGTH, len(text))
    clauses, position = [], 0
    while (position := _match(_SPACE, text, position).end()) < len(text):
        clause, position = _clause(text, position)
        clauses.append(clause)
    if sum(len(clause.values) for clause in clauses) > MAX_VALUES:
        raise FilterError(f"A filter has at most {MAX_VALUES} values. Give many ids as ids.", 0, len(text))
    return clauses


def _match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    found = pattern.match(text, position)
    assert found, "the pattern matches the empty string"
    return found


def _clause(text: str, start: int) -> tuple[Clause, int]:
    head = _match(HEAD, text, start)
    values = [_value(text, start, head.end())]
    while text.startswith(",", end := values[-1].end or 0):
        values.append(_value(text, start, end + 1))
    if text[end : end + 1].strip():
        raise FilterError("A space or a comma must follow a closing quote.", end, end + 1)
    field = Word(head["field"], *head.span("field")) if head["field"] else Word("id", start, end)
    if not head["field"] and text[head.end()] not in "\"'":
        _refuse_lookalike(values[0])
    return Clause(field, tuple(values), head["comparison"] or "", bool(head["negated"])), end


def _refuse_lookalike(word: Word) -> None:
    """A bare word is the start of an id. These would silently match nothing."""
    if word.text.lower() in ("and", "or", "not"):
        raise word.error("All terms must hold. A comma means or (state:a,b), and a minus means not (-state:a).")
    if found := re.fullmatch(r"([A-Za-z_][\w.]*)(=|[<>]=?)(.+)", word.text):
        meant = f"{found[1]}:{found[2].strip('=') and found[2]}{found[3]}"
        raise word.error(f"A colon follows a field. Did you mean {meant!r}? For an id, put it in quotes.")


def _value(text: str, clause_start: int, position: int) -> Word:
    found = _VALUE.match(text, position)
    if found is None and text[position : position + 1] in ('"', "'"):
        raise FilterError("This quote is never closed.", position, len(text))
    if found is None:
        raise FilterError(f"A value must follow {text[clause_start:position]!r}.", clause_start, position)
    value = re.sub(r"\\(.)", r"\1", found[1], flags=re.DOTALL) if found[1] is not None else found[2] or found[3] or ""
    return Word(value, *found.span())


def clause_for(field: str, values: Iterable[object]) -> Clause:
    """`field` may start with a minus, and may end with a colon and a comparison, as in `age:>`."""
    head = HEAD.fullmatch(field if ":" in field else field + ":")
    words = tuple(Word(str(value)) for value in values)
    if head is None or not head["field"] or not 0 < len(words) <= MAX_VALUES:
        raise FilterError(f"{field!r} must be a field, with 1 to {MAX_VALUES} values.")
    return Clause(Word(head["field"]), words, head["comparison"] or "", bool(head["negated"]))


def require_storable(word: Word) -> None:
    if UNSTORABLE_CHARACTER.search(word.text):
        raise word.error("A filter cannot hold NUL or a lone surrogate.")


def quote(value: str) -> str:
    return value if _BARE.fullmatch(value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def to_text(clauses: Iterable[Clause]) -> str:
    return " ".join(
        f"{'-' * each.negated}{each.field.text}:{each.comparison}{','.join(quote(v.text) for v in each.values)}"
        for each in clauses
    )


def parse_duration(text: str) -> float:
    """The seconds in a text such as `90s`, `1.5h` or `1d12h`."""
    return to_duration(text) / SECOND


def to_duration(text: str) -> Micros:
    if len(text) > 200 or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise InputError(f"{text!r:.40} is not a duration. Write a number and a unit (ms, s, m, h, d, w), as in 2h30m.")
    total = sum(Decimal(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if total > LONGEST_SECONDS * SECOND:
        raise InputError(f"{text!r:.40} is longer than 1,000 years.")
    return int(total)
