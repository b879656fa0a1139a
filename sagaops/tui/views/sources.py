"""Where a list's rows come from. Everything here runs off the UI thread."""

from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from typing import Generic, Literal, NamedTuple, TypeAlias

from sagaops.tui.ink import MUTED, prose
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.window import Cell, Entry, Item, Stretch
from sagaops_engine.errors import NotFoundError
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.paging import Page

Landing: TypeAlias = Literal["wanted", "first", "last"]


class Source(Generic[Item]):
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
    operator: Operator, source: Source[Item], at: Item | None, landing: Landing | None, reach: int
) -> Reading[Item]:
    anchor = source.wanted() if landing == "wanted" else None if landing else at
    if anchor is not None:
        page = source.around(anchor, reach)
    else:
        page = source.page(reach, newer_than=0 if landing == "last" else None)
    now = operator.now()

    def entry(item: Item) -> Entry[Item]:
        return Entry(source.key(item), source.rank(item), item, source.cells(item, now))

    stretch = Stretch([entry(item) for item in page.items], page.has_newer, page.has_older)
    index = None if anchor is None else stretch.index_of(source.key(anchor))
    if anchor is not None and index is None and not landing:
        with suppress(NotFoundError):
            anchor = source.reread(anchor)
        stretch.keep(entry(anchor))
    return Reading(stretch, None if not landing else len(page.items) - 1 if landing == "last" else index or 0)


def read_description(source: Source[Item], item: Item) -> Description:
    try:
        return source.describe(item)
    except NotFoundError as error:
        return Description("", {"Gone": prose(str(error), MUTED)})
