"""A word, a sign and a tone for each status and condition, so that nothing is told by colour alone."""

from typing import Final, Literal, NamedTuple, TypeAlias

from sagaops.display import visible

Tone: TypeAlias = Literal["good", "busy", "warning", "bad", "undone", "quiet"]

_TONES: Final[dict[Tone, tuple[str, ...]]] = {
    "good": ("processed", "finished", "recovered", "accepted", "delivered", "done", "committed", "up"),
    "busy": ("running", "rolling_back", "pending", "queued", "recovering"),
    "warning": (
        "stalled",
        "retrying",
        "refused",
        "late",
        "conflict",
        "unrouted",
        "paused",
        "warning",
        "too_late",
        "to_check",
    ),
    "undone": ("rolled_back", "unwound"),
    "bad": ("failed", "failing", "failed_again", "suspended", "in_doubt", "stranded", "error", "down"),
}
_TONE_OF: Final = {word: tone for tone, words in _TONES.items() for word in words}
_SIGNS: Final[dict[Tone, str]] = {"good": "✓", "busy": "›", "warning": "!", "bad": "✗", "undone": "↩", "quiet": "·"}


class Label(NamedTuple):
    words: str
    sign: str
    tone: Tone


def label(status: str) -> Label:
    """For a row's status, an instance's condition or an action's outcome."""
    tone = _TONE_OF.get(status, "quiet")
    return Label(status.replace("_", " "), _SIGNS[tone], tone)


def shown_id(correlation_id: str) -> str:
    """In quotes if it has spaces at either end, which a table would hide."""
    text = visible(correlation_id)
    return text if text == text.strip() else f'"{text}"'
