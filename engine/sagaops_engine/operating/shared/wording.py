"""Lists, counts and times in sentences."""

from collections.abc import Iterable

from sagaops_engine.values.times import SECOND, Micros, to_datetime

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def listed(words: Iterable[str], last: str = "and") -> str:
    *others, final = [*words] or ["nothing"]
    return f"{', '.join(others)} {last} {final}" if others else final


def span(duration: Micros) -> str:
    """Its largest unit, and the next one if that is not zero."""
    seconds = abs(duration) // SECOND
    parts: list[str] = []
    for unit, size in _UNITS:
        amount, seconds = divmod(seconds, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "under 1 s"


def exact_span(duration: Micros) -> str:
    """As an option such as `--by` takes it."""
    whole = (f"{duration // (size * SECOND)}{unit[0]}" for unit, size in _UNITS if duration % (size * SECOND) == 0)
    return next(whole, f"{duration / SECOND:.6f}".rstrip("0") + "s")


def moment(time: Micros, now: Micros) -> str:
    distance = f"{span(now - time)} ago" if time <= now else f"in {span(time - now)}"
    return f"{to_datetime(time):%Y-%m-%d %H:%M:%S} UTC ({distance})"
