"""What happened in the last hour, day, week or month."""

from datetime import timedelta
from functools import partial

from textual.app import ComposeResult
from textual.content import Content

from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.keys import Hint
from sagaops.tui.pages.report import draw_report
from sagaops.tui.places import Place
from sagaops.tui.views.base import View
from sagaops.tui.widgets.sheet import Sheet
from sagaops.tui.widgets.titles import tabs
from sagaops_engine.operating import Operator, Report
from sagaops_engine.values import program

_PERIODS = {"Last hour": 60, "6 hours": 6 * 60, "Day": 24 * 60, "Week": 7 * 24 * 60, "30 days": 30 * 24 * 60}
"""In minutes."""


class ReportView(View):
    NAME, TITLE = "report", "Report"
    PURPOSE = "What happened, and which step is slow"
    HELP = f"""A period in numbers. Each small chart runs from the start of the period until now. A failure group has
        recovered once its rows went through, and is closed if they were all skipped or rolled back. Half of a step's
        attempts took at most its p50, and 95 in 100 at most its p95. For any other period, run:
        {program.name} report"""
    KEYS = keys.REPORT
    BINDINGS = keys.bindings(KEYS)

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self.sheet = Sheet(classes="pane main")
        self._period = next(iter(_PERIODS))
        self._is_new = True

    def compose(self) -> ComposeResult:
        yield self.sheet

    @property
    def place(self) -> Place:
        return Place(self.NAME, scope=self._period)

    def open(self, place: Place) -> None:
        if place.scope not in (None, self._period):
            self._period, self._is_new = place.scope or self._period, True
        self.reload(now=True)

    def read(self) -> None:
        # The minute that is going on counts as one, as it does in the overview, so that the two agree.
        since = timedelta(minutes=_PERIODS[self._period] - 1)
        self.runner.ask(partial(self.operator.report, since), self._take)

    def _take(self, report: Report) -> None:
        self.sheet.show(partial(draw_report, report, _PERIODS[self._period]), anew=self._is_new)
        self._is_new = False
        self.sheet.border_title = tabs(
            list(_PERIODS), list(_PERIODS).index(self._period), "screen.tab", self.size.width
        )
        self.sheet.border_subtitle = Content(f"since {report.since:%Y-%m-%d %H:%M} UTC")
        self.changed()

    def hints(self, can_go_back: bool) -> list[Hint]:
        opening = [Hint("enter", "open")] * bool(self.sheet.place)
        return [*opening, Hint("↑↓", "move"), Hint("[ ]", "periods"), *[Hint("esc", "back")] * can_go_back]

    def choose_tab(self, number: int) -> None:
        self.open(Place(self.NAME, scope=list(_PERIODS)[number % len(_PERIODS)]))

    def action_next_tab(self, direction: int) -> None:
        self.choose_tab(list(_PERIODS).index(self._period) + direction)
