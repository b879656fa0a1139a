"""Reads JSON that someone typed, in the same way on the command line and in the console's forms."""

import json
from collections import Counter
from decimal import Decimal, DecimalException
from typing import Any, NoReturn

from sagaops_engine.errors import InputError


def _exact_float(text: str) -> float:
    number = float(text)
    try:
        if repr(number) == text or Decimal(repr(number)) == Decimal(text):
            return number
    except DecimalException:
        pass
    raise InputError(f"has the number {text:.40}, which would be stored as {number!r}. Write it as a string.")


def _refuse_constant(name: str) -> NoReturn:
    raise InputError(f"has {name}, which JSON cannot hold. Write null or a string.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"has the key {key!r:.40} twice, and one value would be lost. Remove one.")
    return values


exact_json = json.JSONDecoder(
    parse_float=_exact_float, parse_constant=_refuse_constant, object_pairs_hook=_without_repeats
)
"""It refuses what would be lost. An InputError's message follows the name of the JSON text."""
