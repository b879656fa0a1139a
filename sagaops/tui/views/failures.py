"""Failures, grouped by their cause."""

from collections.abc import Hashable
from datetime import datetime

from msgspec.structs import replace
from textual.content import Content

from sagaops.presenting.times import relative
from sagaops.presenting.trends import trend_line
from sagaops.tui import keys
from sagaops.tui.keys import Hint
from sagaops.tui.pages.failure import describe_group, members_of, worst_of
from sagaops.tui.places import Go
from sagaops.tui.styled_text import MUTED, cell, status_words
from sagaops.tui.views.listing import ListingView
from sagaops.tui.views.sources import ItemSource
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.table import TableColumn
from sagaops.tui.widgets.window import Cell
from sagaops_engine.operating import FailureGroup, Operator, Page
from sagaops_engine.values.text import counted


class Groups(ItemSource[FailureGroup]):
    """The failure groups, which are few enough to read all at once."""

    def __init__(self, operator: Operator, wanted_id: str | None) -> None:
        self.operator, self._wanted_id = operator, wanted_id
        self._groups: list[FailureGroup] | None = None

    def _all(self) -> list[FailureGroup]:
        if self._groups is None:
            self._groups = self.operator.failures()
        return self._groups

    def key(self, item: FailureGroup) -> Hashable:
        return item.id

    def rank(self, item: FailureGroup) -> int:
        return -item.count

    def cells(self, item: FailureGroup, now: datetime) -> tuple[Cell, ...]:
        status = ("muted", MUTED) if item.mute and item.count else status_words(worst_of(item))
        note = "".join(f"[{each.text}] " for each in item.notes[-1:])
        return (
            (f"{item.count:,}", f"bold {status[1]}"),
            status,
            (trend_line(item.trend), status[1]),
            cell(item.saga, MUTED),
            cell(item.title),
            (relative(item.last_seen, now), MUTED),
            (item.id, MUTED),
            cell(f"{note}{item.error_type}: {item.message}"),
        )

    def page(self, limit: int, *, older_than: int | None = None, newer_than: int | None = None) -> Page[FailureGroup]:
        return Page(self._all(), False, False)

    def around(self, anchor: FailureGroup, reach: int) -> Page[FailureGroup]:
        return self.page(reach)

    def wanted(self) -> FailureGroup | None:
        return next((group for group in self._all() if group.id == self._wanted_id), None)

    def reread(self, item: FailureGroup) -> FailureGroup:
        return replace(item, count=0, failed=0, retrying=0, in_doubt=0, unwound=0)

    def describe(self, item: FailureGroup) -> Description:
        return describe_group(self.operator, item)


class FailuresView(ListingView[FailureGroup]):
    NAME, TITLE = "failures", "Failures"
    PURPOSE = "What is failing, grouped by cause"
    HELP = """Rows that fail in the same step, with the same error, at the same line make one group. The largest comes
        first. An action here applies to the whole group: fix the cause, then resume it. With a canary, a few go first
        and the rest follow only if those recover."""
    EMPTY = "✓ Nothing is failing.\nPress 4 for events that came too early or too late."
    KEYS = (keys.MEMBERS, *keys.LIST)
    COLUMNS = (
        TableColumn("ROWS", right=True),
        TableColumn("STATUS"),
        TableColumn("LAST HOUR"),
        TableColumn("SAGA", 28, needs=110),
        TableColumn("FAILS IN", 28),
        TableColumn("LAST SEEN", right=True, needs=124),
        TableColumn("GROUP", needs=150),
        TableColumn("ERROR", 0),
    )

    def source(self) -> Groups:
        return Groups(self.operator, self.place.key)

    def notes(self) -> list[Content | None]:
        entries = self.table.window.entries
        return [*super().notes(), Content(counted(sum(not entry.gone for entry in entries), "group"))]

    def own_hints(self) -> list[Hint]:
        return [Hint("enter", "members"), Hint("z", "zoom")] * (self.selected is not None)

    def action_choose(self) -> None:
        if group := self.selected:
            self.with_sagas(lambda sagas: self.post_message(Go(members_of(group, sagas))))
