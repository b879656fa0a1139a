"""A conflict's differences, as lines for people."""

from typing import TYPE_CHECKING

from sagaops.display import visible

if TYPE_CHECKING:
    from sagaops_engine.operating import Conflict

_MOST_LINES, _LONGEST_VALUE = 20, 100


def difference_lines(conflict: "Conflict") -> list[str]:
    lines = [
        f"{visible(each.path, limit=_LONGEST_VALUE)}: {_value(each.first)} → {_value(each.conflicting)}"
        for each in conflict.differences[:_MOST_LINES]
    ]
    if left_out := len(conflict.differences) - len(lines):
        lines.append(f"… and {left_out:,} more")
    if conflict.differs_under_mask:
        lines.append("A masked value differs. --reveal shows it.")
    return lines or ["The payloads are equal."]


def _value(text: str | None) -> str:
    return "(absent)" if text is None else visible(text, limit=_LONGEST_VALUE)
