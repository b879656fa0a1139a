"""Times for people."""

from datetime import datetime

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def brief(seconds: float) -> str:
    """`45s`, `3m12s`, `14m`, `2h5m`, `40d`: as a filter spells it, with a second unit while the first is small."""
    whole = int(abs(seconds))
    for (unit, size), (smaller, its_size) in zip(_UNITS, _UNITS[1:], strict=False):  # noqa: RUF007
        if whole >= size:
            amount, rest = whole // size, whole % size // its_size
            return f"{amount}{unit}{rest}{smaller}" if rest and amount < 10 else f"{amount}{unit}"
    return f"{whole}s"


def step_time(seconds: float) -> str:
    """`<1ms`, `45ms`, `1.2s`, `3m12s`: two digits, which is as exact as a percentile is."""
    if seconds < 0.001:
        return "<1ms"
    if seconds < 0.995:
        return f"{float(f'{1000 * seconds:.2g}'):g}ms"
    return f"{seconds:.2g}s" if seconds < 60 else brief(seconds)


def age(time: datetime | None, now: datetime) -> str:
    return "" if time is None else brief(max(0, (now - time).total_seconds()))


def relative(time: datetime | None, now: datetime) -> str:
    """`3m ago` or `in 2h`."""
    if time is None:
        return ""
    seconds = (now - time).total_seconds()
    return f"{brief(seconds)} ago" if seconds > -1 else f"in {brief(seconds)}"


def stamp(time: datetime) -> str:
    """ISO 8601 to the second, with the offset."""
    return time.isoformat(timespec="seconds")


def dated(time: datetime | None, now: datetime) -> str:
    return "" if time is None else f"{stamp(time)} ({relative(time, now)})"
