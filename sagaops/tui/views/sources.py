"""Where a list's rows come from. Everything here runs off the UI thread."""

from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from typing import Generic, Literal, NamedTuple, TypeAlias

from sagaops.tui.styled_text import MUTED, prose
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.window import Cell, Entry, Item, Stretch
from sagaops_engine.errors import NotFoundError
from sagaops_engine.operating import Operator, Page

Landing: TypeAlias = Literal["wanted", "first", "last"]


class ItemSource(Generic[Item]):
    """One list in the ledger. Its methods run on threads, so it never changes."""

    def key(self, item: Item) -> Hashable:
        return self.rank(item)

    def rank(self, item: Item) -> int:
        raise NotImplementedError

    def cells(self, item: Item, now: datetime) -> tuple[Cell, ...]:
        raise NotImplementedError

    def page(self, limit: int, *, older_than: int | None = None, newer_than: int | None = None) -> Page[Item]:
        raise NotImplementedError

    def around(self, anchor: Item, reach: int) -> Page[Item]:
        cursor = -self.rank(anchor)
        newer, older = self.page(reach, newer_than=cursor), self.page(reach, older_than=cursor + 1)
        return Page([*newer.items, *older.items], older.has_older, newer.has_newer)

    def wanted(self) -> Item | None:
        """Where the cursor starts, if not at the top."""
        return None

    def reread(self, item: Item) -> Item:
        return item

    def describe(self, item: Item) -> Description:
        raise NotImplementedError


class Reading(NamedTuple, Generic[Item]):
    stretch: Stretch[Item]
    lands_at: int | None


def read_stretch(
    operator: Operator, source: ItemSource[Item], at: Item | None, landing: Landing | None, reach: int
) -> Reading[Item]:
    now = operator.now()

    def entry(item: Item) -> Entry[Item]:
        return Entry(source.key(item), source.rank(item), item, source.cells(item, now))

    def stretch_of(page: Page[Item]) -> Stretch[Item]:
        return Stretch([entry(item) for item in page.items], page.has_newer, page.has_older)

    if landing == "last":
        stretch = stretch_of(source.page(reach, newer_than=0))
        return Reading(stretch, len(stretch.entries) - 1)
    anchor = source.wanted() if landing == "wanted" else None if landing else at
    if anchor is None:
        return Reading(stretch_of(source.page(reach)), 0 if landing else None)
    stretch, key = stretch_of(source.around(anchor, reach)), source.key(anchor)
    if landing:
        return Reading(stretch, stretch.index_of(key) or 0)
    if stretch.index_of(key) is None:
        rank = source.rank(anchor)
        with suppress(NotFoundError):
            anchor = source.reread(anchor)
        if source.rank(anchor) != rank:
            stretch = stretch_of(source.around(anchor, reach))
    if stretch.index_of(key) is None:
        stretch.keep(entry(anchor))
    return Reading(stretch, None)


def read_description(source: ItemSource[Item], item: Item) -> Description:
    try:
        return source.describe(item)
    except NotFoundError as error:
        return Description("", {"Gone": prose(str(error), MUTED)})
