"""A table that is paged by key, with a pane that describes the row under the cursor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Generic

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content

from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.verbs import VERBS, verbs_for
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.keys import Hint
from sagaops.tui.pages.transcripts import transcript_of
from sagaops.tui.places import Place
from sagaops.tui.styled_text import MUTED
from sagaops.tui.views.base import UNKNOWN, View
from sagaops.tui.views.sources import ItemSource, Landing, Reading, read_description, read_stretch
from sagaops.tui.widgets.detail import DetailPane
from sagaops.tui.widgets.reader import ReaderDialog
from sagaops.tui.widgets.table import Table, TableColumn
from sagaops.tui.widgets.titles import tabs
from sagaops.tui.widgets.toasts import toast
from sagaops.tui.widgets.window import Item
from sagaops_engine.operating import Operator

_DESCRIBE_DELAY = 0.08
"""A row that the cursor leaves sooner than this is never described."""


class ListingView(View, Generic[Item]):
    COLUMNS: ClassVar[Sequence[TableColumn]]
    EMPTY: ClassVar[str]
    KEYS: ClassVar[tuple[keys.Key, ...]] = (keys.READ, *keys.LIST)
    BINDINGS = keys.bindings(KEYS)

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self.table: Table[Item] = Table(self.COLUMNS)
        self.detail = DetailPane()
        self._describing = BackgroundRunner(self)
        self._looking_up = BackgroundRunner(self)
        self._place: Place | None = None
        self._landing: Landing | None = None
        self.is_following = False

    def compose(self) -> ComposeResult:
        yield Container(self.table, self.detail, classes="panes")

    def source(self) -> ItemSource[Item]:
        raise NotImplementedError

    @property
    def place(self) -> Place:
        return self._place or Place(self.NAME)

    @property
    def selected(self) -> Any:
        entry = self.table.window.selected
        return entry.item if entry else None

    def open(self, place: Place) -> None:
        if place != self._place:
            self._place, self._landing = place, "wanted"
            self.remove_class("-zoomed")
            self.table.clear()
            self.detail.clear()
            self.update_title()
        self.reload(now=True)

    def reload(self, *, now: bool = False) -> None:
        if now:
            self._describing.drop()
        super().reload(now=now)

    def read(self) -> None:
        landing = self._landing or ("first" if self.is_following else None)
        work = partial(read_stretch, self.operator, self.source(), self.selected, landing, self.table.window.reach)
        self.runner.ask(work, self._take)

    def _take(self, reading: Reading[Item]) -> None:
        window, self._landing = self.table.window, None
        before = window.selected and window.selected.key
        if reading.lands_at is None:
            window.renew(reading.stretch)
        else:
            window.land(reading.stretch, reading.lands_at)
        self.draw_verdict()
        self.table.fit()
        if self.has_class("-empty") == bool(window.entries):
            self.toggle_class("-empty")
        if self._describing.is_due or before != (window.selected and window.selected.key):
            self._describe()
        self._keep_filled()
        self.update_title()
        self.changed()

    def with_sagas(self, then: Callable[[list[str]], object]) -> None:
        """A row or a group may be a policy's, which has no instances to open."""
        self._looking_up.ask(self.operator.sagas, then, lambda error: toast(self.app, explained(error), "error"))

    def leave(self) -> None:
        self._looking_up.drop()

    def draw_verdict(self) -> None:
        self.table.notice = Text.assemble((UNKNOWN if self.is_stale else self.why_empty(), MUTED))
        self.table.refresh()
        self.update_title()

    def why_empty(self) -> str:
        return self.EMPTY

    def _describe(self, delay: float = 0) -> None:
        if entry := self.table.window.selected:
            self.detail.expect(entry.key)
            work = partial(read_description, self.source(), entry.item)
            self._describing.ask(work, partial(self.detail.describe, entry.key), delay=delay)
        else:
            self._describing.drop()

    def _keep_filled(self) -> None:
        if self.table.window.runs_short and not self.runner.busy:
            self.read()

    def _leave_landing(self) -> None:
        """The place no longer says where the cursor is, so opening it again lands anew."""
        self._place = self.place._replace(key=None)

    def on_table_moved(self) -> None:
        self._leave_landing()
        self.stop_following()
        self._describe(_DESCRIBE_DELAY)
        self._keep_filled()
        self.update_title()
        self.changed()

    def on_table_resized(self) -> None:
        self._keep_filled()
        self.update_title()

    def on_table_chosen(self) -> None:
        self.action_choose()

    def stop_following(self) -> None:
        if self.is_following:
            self.is_following = False
            self.read()

    def update_title(self) -> None:
        names, chosen = self.titles()
        title = tabs(names, chosen, "screen.tab", self.table.outer_size.width)
        notes = [] if self.is_stale else [*filter(None, self.notes())]
        self.table.update_title(title, Content.styled(" · ", "$line").join(notes))

    def titles(self) -> tuple[list[str], int]:
        return [self.TITLE], 0

    def notes(self) -> list[Content | None]:
        window, entry = self.table.window, self.table.window.selected
        above = window.top > 0 or window.stretch.more_above
        below = window.top + window.height < len(window.entries) or window.stretch.more_below
        return [
            Content.styled("this one has left the list", "$warning") if entry and entry.gone else None,
            Content(f"{'↑' * above}{'↓' * below} more") if above or below else None,
        ]

    def own_hints(self) -> list[Hint]:
        return []

    def hints(self, can_go_back: bool) -> list[Hint]:
        item, is_reading = self.selected, self.detail.has_focus
        verbs = self.verb_hints(verbs_for(item))
        back = [Hint("esc", "back")] * (can_go_back or is_reading)
        if is_reading:
            follow = [Hint("enter", "open")] * bool(self.detail.place)
            return [*verbs[:1], Hint("←→", "section"), Hint("v", "view all"), *back, *follow, *verbs[1:]]
        fixes = [hint for hint in verbs[:1] if hint.key not in (VERBS["compensate"].key, VERBS["cancel"].key)]
        return [*fixes, *self.own_hints(), *back, *[Hint("←→", "section")] * (item is not None), *verbs[len(fixes) :]]

    def step_back(self) -> bool:
        if not self.detail.has_focus:
            return False
        self.remove_class("-zoomed")
        self.take_focus()
        return True

    def take_focus(self) -> None:
        self.screen.set_focus(self.detail if self.has_class("-zoomed") else self.table)

    def action_jump(self, end: Landing) -> None:
        self._leave_landing()
        self._landing, self.is_following = end, False
        self.read()

    def action_section(self, direction: int) -> None:
        self.detail.action_sideways(direction)

    def action_view_all(self) -> None:
        if (item := self.selected) is not None:
            self.stop_following()
            self.app.push_screen(ReaderDialog(partial(transcript_of, self.operator, item), self.detail.section))

    def action_choose(self) -> None:
        self.action_zoom()

    def action_zoom(self) -> None:
        if self.selected is not None:
            self.stop_following()
            self.toggle_class("-zoomed")
            self.take_focus()
