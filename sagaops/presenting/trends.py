"""A count over time, in one line of text."""

from collections.abc import Sequence
from math import ceil

_LEVELS = "·▁▂▃▄▅▆▇"


def trend_line(counts: Sequence[int]) -> str:
    """One character for each count, against the highest. Only zero is a dot."""
    highest = max(counts, default=0) or 1
    return "".join(_LEVELS[ceil((len(_LEVELS) - 1) * count / highest)] for count in counts)
