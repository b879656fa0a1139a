"""The first view: what needs attention, and how everything is running."""

from functools import partial

from rich.padding import Padding
from textual.app import ComposeResult

from sagaops.tui import keys
from sagaops.tui.acting.commands import Redirect
from sagaops.tui.acting.selection import Selection, of_failure_group, of_place
from sagaops.tui.acting.verbs import verbs_for_group
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.copying import copyable_for
from sagaops.tui.keys import Hint
from sagaops.tui.pages.attention import UNGROUPED
from sagaops.tui.pages.overview import OverviewData, draw_overview, read_overview_data
from sagaops.tui.views.base import UNKNOWN, Copyable, View
from sagaops.tui.widgets.sheet import Sheet, reading
from sagaops_engine.operating import FailureGroup, Operator, Overview


class OverviewView(View):
    NAME, TITLE = "overview", "Overview"
    PURPOSE = "What needs attention, and how things run"
    HELP = """What needs attention comes first, with the largest failure group under the cursor. Enter shows its cause.
        When that is fixed, r and Ctrl-Y resume the whole group. Every other number opens the rows behind it too."""
    KEYS = keys.OVERVIEW

    def __init__(self, operator: Operator, to_this_ledger: Redirect) -> None:
        super().__init__(operator, to_this_ledger)
        self.sheet = Sheet(classes="main")
        self._data: OverviewData | None = None
        self._groups: list[FailureGroup] | None = None
        self._grouping = BackgroundRunner(self)

    def compose(self) -> ComposeResult:
        yield self.sheet

    def on_mount(self) -> None:
        self.sheet.show(reading)

    def reload(self, *, now: bool = False) -> None:
        super().reload(now=now)
        if now or self._grouping.rested:
            self._grouping.ask(self.operator.failures, self._take_groups)

    def read(self) -> None:
        self.runner.ask(partial(read_overview_data, self.operator), self._take)

    def _take(self, data: OverviewData) -> None:
        self._data = data
        self._draw()

    def _take_groups(self, groups: list[FailureGroup]) -> None:
        if groups != self._groups:
            self._groups = groups
            self._draw()

    def draw_verdict(self) -> None:
        self._draw()

    def _draw(self) -> None:
        if self.is_stale:  # The whole page is a verdict: on trouble, workers and lag.
            self.sheet.show(lambda _: Padding(UNKNOWN, 1))
        elif self._data:
            is_first = self.sheet.place == UNGROUPED and self._groups is not None
            self.sheet.show(partial(draw_overview, self._data, self._groups), anew=is_first)
            self.changed()

    def on_sheet_cursor_moved(self) -> None:
        self.changed()

    @property
    def _group(self) -> FailureGroup | None:
        place, groups = self.sheet.place, self._groups or []
        return next((each for each in groups if place and (place.view, place.key) == ("failures", each.id)), None)

    @property
    def overview(self) -> Overview | None:
        return self._data.overview if self._data else None

    def copyable(self) -> Copyable | None:
        return copyable_for(self._group)

    def hints(self, can_go_back: bool) -> list[Hint]:
        group = self._group
        opening = [Hint("enter", "see the cause" if group else "open"), Hint("↑↓", "move")] * bool(self.sheet.place)
        return [*opening, *self.verb_hints(verbs_for_group(group) if group else ()), Hint("/", "find an instance")]

    def selection(self) -> Selection | str:
        if cursor_warning := self.sheet.cursor_warning():
            return cursor_warning
        if group := self._group:
            return of_failure_group(self.operator, group)
        return of_place(self.operator, self.sheet.place) or super().selection()
