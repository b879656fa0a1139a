"""The dialog that every action goes through: what will happen, then how it goes."""

from collections.abc import Callable
from functools import partial
from threading import Event
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Button, Input, Label, Static

from sagaops.tui.acting.commands import Redirect
from sagaops.tui.acting.plans import Ending, Plan, Terms
from sagaops.tui.acting.progress import draw_progress
from sagaops.tui.ink import MUTED, cut_inside, prose
from sagaops.tui.lanes import Lane, explained
from sagaops.tui.pages.layout import command_line, spaced
from sagaops.tui.widgets.dialog import Dialog, frame
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.errors import InputError
from sagaops_engine.operating.runs import Progress

Number = TypeVar("Number", int, float)

_AROUND_FORECAST, _COMMAND_CELLS = 14, 120
_WHILE_ASKING = "[b $primary]tab[/] fill in  [b $primary]c[/] copy command  [b $primary]↑↓[/] scroll"
_WHILE_TYPING = "[b $primary]enter[/] done typing  [b $primary]tab[/] next"


class ConfirmDialog(Dialog[bool]):
    """Ends with True if anything may have been changed. The focus starts on No, so Enter does nothing."""

    AUTO_FOCUS = "#no"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "confirm"),
        Binding("n,q", "leave"),
        Binding("s", "stop"),
        Binding("c", "copy"),
        Binding("down,j", "scroll(1)"),
        Binding("up,k", "scroll(-1)"),
        Binding("left,right", "other_button"),
    ]

    def __init__(self, title: str, make_plan: Callable[[], Plan], to_this_ledger: Redirect, *, is_grave: bool) -> None:
        super().__init__()
        self._title, self._make_plan, self._is_grave = title, make_plan, is_grave
        self._to_this_ledger = to_this_ledger
        self._lane, self._stop = Lane(self), Event()
        self._plan: Plan | None = None
        self._progress: Progress | None = None
        self._has_begun = False
        self._said, self._command = Static(Text("Working out what will happen…", MUTED)), Static(id="command")
        self._forecast = VerticalScroll(self._said, id="forecast", can_focus=False)
        self._fields, self._pace = Vertical(id="terms"), Horizontal(id="pace", classes="field")
        self._reason = Input(placeholder="for the audit trail", compact=True, max_length=1000)
        self._canary, self._rate = (Input(placeholder=text, compact=True, classes="number") for text in ("none", "any"))
        self._keys, self._yes = Static(), Button("y Yes", id="yes", compact=True)
        self._no = Button("esc No", id="no", compact=True)

    def compose(self) -> ComposeResult:
        with frame(self._title, "-grave" * self._is_grave):
            yield self._forecast
            with self._fields:
                yield Horizontal(Label("Reason"), self._reason, classes="field")
                with self._pace:
                    yield from (Label("Canary"), self._canary, Label("go first, as a trial", classes="note"))
                    yield from (Label("Rate", id="rate"), self._rate, Label("a second", classes="note"))
                yield self._command
            yield Horizontal(self._keys, self._yes, self._no, classes="buttons")

    def on_mount(self) -> None:
        self._offer(False)
        self._lane.ask(self._make_plan, self._show_plan, self._show_error)

    def on_resize(self) -> None:
        """The forecast scrolls, so that the fields and the buttons always show."""
        self._forecast.styles.max_height = max(3, self.size.height - _AROUND_FORECAST)

    def on_unmount(self) -> None:
        self._stop.set()

    @property
    def _is_under_way(self) -> bool:
        return self._has_begun and self._lane.busy

    def _offer(self, can_confirm: bool, leaving: str = "esc Close") -> None:
        self._fields.display = self._yes.display = can_confirm
        self._no.label = leaving
        self._no.refresh(layout=True)
        self.set_focus(self._no)
        self.on_descendant_focus()

    def on_descendant_focus(self) -> None:
        keys = _WHILE_TYPING if isinstance(self.focused, Input) else _WHILE_ASKING if self._yes.display else ""
        self._keys.update(keys)

    def _show_plan(self, plan: Plan) -> None:
        self._said.update(plan.forecast())
        if plan.size:
            self._plan = plan
            self._pace.display = plan.size > 1
            self._offer(True, "esc No")
            self.on_input_changed()

    def _show_error(self, error: Exception) -> None:
        so_far = draw_progress(self._progress) if self._progress else None
        self._said.update(spaced(prose(f"✗ {explained(error)}", "red", 600), so_far))
        self._offer(False)

    def _terms(self) -> Terms:
        canary = _number(self._canary.value, int, "The canary is a whole number from 1 up.")
        rate = _number(self._rate.value, float, "The rate is a number above 0.")
        return Terms(self._reason.value.strip() or None, canary, rate)

    def _command_text(self) -> str | None:
        if self._plan is None or self._has_begun:
            return None
        try:
            return self._to_this_ledger(self._plan.command(self._terms()))
        except InputError as error:
            self._command.update(prose(f"✗ {error}", "red"))
            return None

    def on_input_changed(self) -> None:
        if command := self._command_text():
            self._command.update(command_line(cut_inside(command, _COMMAND_CELLS)))

    def on_input_submitted(self) -> None:
        self._no.focus()

    def on_button_pressed(self, message: Button.Pressed) -> None:
        if message.button is self._yes:
            self.action_confirm()
        elif self._is_under_way:
            self.action_stop()
        else:
            self.action_leave()

    def action_confirm(self) -> None:
        if self._plan and self._command_text():
            self._has_begun = True
            self._said.update(Text("Starting…", MUTED))
            self._offer(False, "s Stop")
            run = partial(self._plan.run, self._terms(), self._report, self._stop)
            self._lane.ask(run, self._show_end, self._show_error)

    def _report(self, progress: Progress) -> None:
        self._lane.tell(partial(self._show_progress, progress))

    def _show_progress(self, progress: Progress) -> None:
        self._progress = progress
        self._said.update(draw_progress(progress))

    def _show_end(self, end: Progress | Ending) -> None:
        if isinstance(end, Ending):
            is_well = end.taken and not end.obstacle
            toast(self.app, f"{end.message} {end.obstacle or ''}", "information" if is_well else "warning")
            self.action_leave()
        else:
            self._show_progress(end)
            self._offer(False)

    def action_stop(self) -> None:
        if self._is_under_way:
            self._stop.set()
            self._keys.update("Stopping, once the current write has ended…")

    def action_leave(self) -> None:
        """While it runs, the first Escape stops it and shows how far it came."""
        if self._is_under_way and not self._stop.is_set():
            self.action_stop()
            return
        if self._is_under_way:
            toast(self.app, "The last write may still take effect. The Audit view will show it.", "warning")
        self.end(self._has_begun)

    def action_copy(self) -> None:
        if command := self._command_text():
            self.app.copy_to_clipboard(command)
            self._keys.update(Content("✓ sent to the clipboard"))

    def action_scroll(self, lines: int) -> None:
        self._forecast.scroll_relative(y=lines, animate=False)

    def action_other_button(self) -> None:
        (self._yes if self._no.has_focus and self._yes.display else self._no).focus()


def _number(text: str, kind: type[Number], rule: str) -> Number | None:
    if not text.strip():
        return None
    try:
        number = kind(text)
    except ValueError:
        raise InputError(rule) from None
    if not 0 < number < 10**9:
        raise InputError(rule)
    return number
