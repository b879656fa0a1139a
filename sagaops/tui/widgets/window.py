"""The few rows of a list that are in memory, and the cursor among them."""

from bisect import insort
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeAlias, TypeVar

Item = TypeVar("Item")
Cell: TypeAlias = tuple[str, str]
"""Text that is safe to show, and its style."""


@dataclass(frozen=True, slots=True)
class Entry(Generic[Item]):
    key: Hashable
    rank: int
    """Rises down the list."""
    item: Item
    cells: tuple[Cell, ...]
    gone: bool = False
    """It has left the list, and is kept only while the cursor is on it."""


@dataclass(frozen=True)
class Stretch(Generic[Item]):
    entries: list[Entry[Item]] = field(default_factory=list)
    more_above: bool = False
    more_below: bool = False

    def index_of(self, key: Hashable) -> int | None:
        return next((index for index, entry in enumerate(self.entries) if entry.key == key), None)

    def keep(self, entry: Entry[Item]) -> None:
        insort(self.entries, replace(entry, gone=True), key=lambda each: each.rank)

    def spans(self, rank: int) -> bool:
        if not self.entries:
            return True
        is_above, is_below = rank < self.entries[0].rank, rank > self.entries[-1].rank
        return not ((is_above and self.more_above) or (is_below and self.more_below))


class RowWindow(Generic[Item]):
    def __init__(self) -> None:
        self.stretch: Stretch[Item] = Stretch()
        self.index = self.top = 0
        self.height = 1

    @property
    def entries(self) -> list[Entry[Item]]:
        return self.stretch.entries

    @property
    def selected(self) -> Entry[Item] | None:
        return self.entries[self.index] if self.entries else None

    @property
    def reach(self) -> int:
        """How many rows to hold on each side of the cursor."""
        return 2 * self.height + 20

    @property
    def runs_short(self) -> bool:
        above, below = self.index, len(self.entries) - 1 - self.index
        margin = self.height + 5
        return (self.stretch.more_above and above < margin) or (self.stretch.more_below and below < margin)

    def move_to(self, index: int) -> None:
        self.index = max(0, min(index, len(self.entries) - 1))
        top = min(max(self.top, self.index - self.height + 1), self.index)
        self.top = max(0, min(top, len(self.entries) - self.height))

    def land(self, stretch: Stretch[Item], index: int) -> None:
        self.stretch, self.top = stretch, index - self.height // 2
        self.move_to(index)

    def renew(self, stretch: Stretch[Item]) -> None:
        """The cursor stays on its row and on its line of the screen. A stretch that it has outrun is ignored."""
        selected, line = self.selected, self.index - self.top
        if selected is None:
            self.land(stretch, 0)
            return
        if stretch.index_of(selected.key) is None:
            if not stretch.spans(selected.rank):
                return
            stretch.keep(selected)
        index = stretch.index_of(selected.key) or 0
        self.stretch, self.top = stretch, index - line
        self.move_to(index)
