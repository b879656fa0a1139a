"""Reads a number that someone typed, in the same way on the command line and in the console's forms."""

from decimal import Decimal, DecimalException

from sagaops_engine.errors import InputError


def exact_float(text: str) -> float:
    """An error's message follows the name of the JSON text."""
    number = float(text)
    try:
        if repr(number) == text or Decimal(repr(number)) == Decimal(text):
            return number
    except DecimalException:
        pass
    raise InputError(f"has the number {text:.40}, which would be stored as {number!r}. Write it as a string.")
