"""The console's application and main screen, which switches views and keeps their history."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input

from sagaops.display import visible
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.flows import ActionFlow
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.background import BackgroundRunner, explained, runners_within
from sagaops.tui.chrome.header import Banner, ViewTabs
from sagaops.tui.chrome.help import HelpDialog
from sagaops.tui.chrome.key_bar import KeyBar
from sagaops.tui.chrome.palette import Palette
from sagaops.tui.chrome.top_bar import TopBar
from sagaops.tui.copying import id_of, suggested_command
from sagaops.tui.keys import EVERYWHERE, FIND, bindings
from sagaops.tui.places import Go, Place
from sagaops.tui.theme import DARK, LIGHT
from sagaops.tui.views.base import View
from sagaops.tui.views.catalog import VIEW_KEYS, VIEWS
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.operating import Operator

Profiles: TypeAlias = Mapping[str, Callable[[], Any]]
"""By name, what opens another profile's ledger. It runs on a thread, and the console exits with what it returns."""

_STEPS_BACK = 50
_LONGEST_SILENCE = 10


class MainScreen(Screen[None]):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        # A priority binding ends before the next key is read, so what is typed ahead reaches the new view, filter
        # or dialog.
        *bindings([FIND], priority=True),
        *(Binding(key, f"view('{name}')", priority=True) for name, key in VIEW_KEYS.items()),
        *(Binding(verb.key, f"act('{name}')", priority=True) for name, verb in VERBS.items()),
        *bindings(EVERYWHERE),
    ]

    def __init__(
        self, operator: Operator, spell_command: SpellCommand, refresh_seconds: float, profile: str | None
    ) -> None:
        super().__init__()
        self.operator, self._spell_command, self._refresh_seconds = operator, spell_command, refresh_seconds
        self.view = VIEWS["overview"](operator, spell_command)
        self._views = {self.view.NAME: self.view}
        self._acting, self._copying = BackgroundRunner(self), BackgroundRunner(self)
        self._switching = BackgroundRunner(self)
        self._error: str | None = None
        self._switched_at = 0.0
        self._way_back: deque[Place] = deque(maxlen=_STEPS_BACK)
        self._top, self._tabs, self._banner, self._keys = TopBar(operator, profile), ViewTabs(), Banner(), KeyBar()

    def compose(self) -> ComposeResult:
        yield from (self._top, self._tabs, self._banner, self.view, self._keys)

    def on_mount(self) -> None:
        self.view.open(self.view.place)
        self._arrive()
        self.set_interval(self._refresh_seconds, self._tick)

    def _tick(self) -> None:
        self.view.reload()
        self._reload_header()
        self.on_view_changed()

    def _reload_header(self, *, now: bool = False) -> None:
        if self.view.NAME != "overview":
            self._top.reload(now=now)

    def on_view_changed(self) -> None:
        self._error = self._current_error()
        self._banner.show(self._error)
        self.view.set_stale(self._error is not None)
        if self.view.overview:
            self._top.show_overview(self.view.overview)
        self._top.show(self.view.runner.answered_at, self._banner.display)
        self._keys.show(self.view.hints(can_go_back=bool(self._way_back)))

    on_background_runner_error_changed = on_descendant_focus = on_sheet_cursor_moved = on_view_changed

    def _current_error(self) -> str | None:
        """Why the view may be out of date. An error outlasts a change of view, until the new one has an answer."""
        runner = self.view.runner
        failure = next((each.error for each in runners_within(self.view) if each.error), None)
        silence = f"No answer for {runner.waited:.0f} s." if runner.waited > _LONGEST_SILENCE else None
        return failure or silence or (self._error if (runner.answered_at or 0) <= self._switched_at else None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """A text field gets every printable key. Textual sees to that itself, except for `/`."""
        return not (action == "find" and isinstance(self.focused, Input))

    def on_screen_suspend(self) -> None:
        """A form that is still being prepared must not open over another dialog."""
        self._acting.drop()

    async def _switch(self, name: str) -> View:
        self._acting.drop()
        self._switched_at = time.monotonic()
        self.view.leave()
        if name not in self._views:
            self._views[name] = VIEWS[name](self.operator, self._spell_command)
            await self.mount(self._views[name], before=self._keys)
        self.view.display = False
        self.view = self._views[name]
        self.view.display = True
        return self.view

    def _arrive(self) -> None:
        self._tabs.show(self.view.NAME)
        self.view.take_focus()
        self._reload_header()
        self.on_view_changed()
        self._keys.reset_height()

    async def _visit(self, place: Place) -> None:
        (await self._switch(place.view)).open(place)
        self._arrive()

    async def on_go(self, message: Go) -> None:
        self._way_back.append(self.view.place)
        await self._visit(message.place)

    async def action_view(self, name: str) -> None:
        self._way_back.clear()
        await self._visit(self._views[name].place if name in self._views else Place(name))
        self.view.seek_rows()

    async def action_back(self) -> None:
        if self.view.step_back():
            self.on_view_changed()
        elif self._way_back:
            await self._visit(self._way_back.pop())
        else:
            self.view.widen()

    async def action_find(self) -> None:
        if not self.view.edit_filter():
            await self.on_go(Go(Place("instances")))
            self.view.edit_filter()

    def action_tab(self, number: int) -> None:
        self.view.choose_tab(number)

    def action_reload(self) -> None:
        self.view.reload(now=True)
        self._reload_header(now=True)

    def action_copy(self, what: str) -> None:
        if (item := self.view.selected) is None:
            toast(self.app, "Put the cursor on an instance, a row, a failure group or an operation first.", "warning")
        elif what == "id":
            self._copy(id_of(item))
        else:
            self._copying.ask(lambda: self._spell_command(suggested_command(item)), self._copy, self._complain)

    def _copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        toast(self.app, f"Sent to the terminal's clipboard: {visible(text, limit=200)}")

    def _complain(self, error: Exception) -> None:
        toast(self.app, explained(error), "error")

    def switch_profile(self, open_it: Callable[[], Any]) -> None:
        """The console stays as it is unless the other ledger answers."""
        self._switching.ask(open_it, self.app.exit, self._complain)

    async def action_act(self, verb: str) -> None:
        if not self.is_active:
            return
        if self.operator.read_only:
            toast(self.app, "The ledger is open read-only, so nothing can be changed from here.", "warning")
        elif isinstance(selection := self.view.selection(), str):
            toast(self.app, selection, "warning")
        else:
            flow = ActionFlow(self.app, self.operator, self._spell_command, verb, selection, self.view.acted)
            if opening := flow.begin(self._acting):
                await opening

    def action_help(self) -> None:
        self.app.push_screen(HelpDialog(self.view))


class ConsoleApp(App[Any]):
    TITLE = "sagaops"
    CSS_PATH = "console.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]  # noqa: RUF012

    def __init__(
        self,
        operator: Operator,
        *,
        spell_command: SpellCommand = str,
        refresh_seconds: float = 1,
        profile: str | None = None,
        profiles: Profiles | None = None,
    ) -> None:
        super().__init__()
        self.main = MainScreen(operator, spell_command, refresh_seconds, profile)
        others = (profiles or {}).items()
        self._switches = {name: partial(self.main.switch_profile, open_it) for name, open_it in others}
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = DARK.ansi(), LIGHT.ansi()
        for palette in (DARK, LIGHT):
            self.register_theme(palette.theme())
        self.theme = DARK.name if self.current_theme.dark else LIGHT.name

    def get_default_screen(self) -> MainScreen:
        return self.main

    def action_command_palette(self) -> None:
        if self.screen is self.main:
            self.push_screen(Palette(self._switches, read_only=self.main.operator.read_only))

    def action_light_or_dark(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_help_quit(self) -> None:
        """What Ctrl-C does when no text is selected."""
        self.exit()
