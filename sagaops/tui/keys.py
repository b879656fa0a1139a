"""A key and what it does, for the footer and the help."""

from typing import NamedTuple

_NAMES = {"esc": "escape", "←→": "right", "↑↓": "down", "[ ]": "]"}


class Hint(NamedTuple):
    key: str
    meaning: str
    while_typing: bool = False

    @property
    def pressed(self) -> str:
        """The key that a click on the hint stands for."""
        return _NAMES.get(self.key, self.key)
