"""How two contexts differ, in words."""

from typing import Any

from sagaops_engine.store.batches import to_json
from sagaops_engine.values.context_edits import differences, path_text, value_at
from sagaops_engine.values.documents import MISSING

_LONGEST_VALUE = 200


def context_changes(old: Any, new: Any) -> list[str]:
    """One for each value that differs. The caller masks both first."""
    return [
        f"{path_text(path)}: {_shown(value_at(old, path))} → {_shown(value)}" for path, value in differences(old, new)
    ]


def _shown(value: Any) -> str:
    text = "(absent)" if value is MISSING else to_json(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
