"""The first view: what needs attention, and how everything is running."""

from functools import partial

from rich.padding import Padding
from textual.app import ComposeResult

from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.selection import Selection, of_place
from sagaops.tui.acting.verbs import verbs_for
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.keys import Hint
from sagaops.tui.pages.attention import UNGROUPED
from sagaops.tui.pages.overview import OverviewData, draw_overview, read_overview_data
from sagaops.tui.places import waiting_for
from sagaops.tui.views.base import UNKNOWN, View
from sagaops.tui.widgets.sheet import Sheet
from sagaops_engine.operating import FailureGroup, Operator, Overview, ServiceStatus


class OverviewView(View):
    NAME, TITLE = "overview", "Overview"
    PURPOSE = "What needs attention, and how things run"
    HELP = """What needs attention comes first. On a failure group, Enter shows its cause. When that is fixed, r and
        Ctrl-Y resume the whole group. On a service, P pauses it and U lets it go on. Every other number opens the rows
        behind it."""
    KEYS = keys.OVERVIEW

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self.sheet = Sheet(classes="main")
        self._data: OverviewData | None = None
        self._groups: list[FailureGroup] | None = None
        self._grouping = BackgroundRunner(self)

    def compose(self) -> ComposeResult:
        yield self.sheet

    def reload(self, *, now: bool = False) -> None:
        super().reload(now=now)
        if now or self._grouping.is_due:
            self._grouping.ask(self.operator.failures, self._take_groups)

    def read(self) -> None:
        self.runner.ask(partial(read_overview_data, self.operator), self._take)

    def _take(self, data: OverviewData) -> None:
        self._data = data
        self.draw_verdict()

    def _take_groups(self, groups: list[FailureGroup]) -> None:
        if groups != self._groups:
            self._groups = groups
            self.draw_verdict()

    def draw_verdict(self) -> None:
        if self.is_stale:  # The whole page is a verdict: on failures, workers and lag.
            self.sheet.show(lambda _: Padding(UNKNOWN, 1))
        elif self._data:
            is_first = self.sheet.place == UNGROUPED and self._groups is not None
            self.sheet.show(partial(draw_overview, self._data, self._groups), anew=is_first)
            self.changed()

    @property
    def overview(self) -> Overview | None:
        return self._data.overview if self._data else None

    @property
    def selected(self) -> FailureGroup | ServiceStatus | None:
        place, services = self.sheet.place, self._data.overview.services if self._data else []
        if place and place.view == "failures":
            return next((each for each in self._groups or () if each.id == place.key), None)
        return next((each for each in services if place == waiting_for(each.name)), None)

    def hints(self, can_go_back: bool) -> list[Hint]:
        purpose = "see the cause" if isinstance(self.selected, FailureGroup) else "open"
        opening = [Hint("enter", purpose), Hint("↑↓", "move")] * bool(self.sheet.place)
        return [*opening, *self.verb_hints(verbs_for(self.selected)), Hint("/", "find an instance")]

    def selection(self) -> Selection | str:
        counted = None if self.selected else of_place(self.operator, self.sheet.place)
        return self.sheet.cursor_warning() or counted or super().selection()
