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

from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.plans import Plan, RunOptions, SingleResult
from sagaops.tui.acting.progress import draw_progress
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.pages.layout import command_line, spaced
from sagaops.tui.styled_text import MUTED, cut_inside, prose
from sagaops.tui.widgets.dialog import Dialog, frame
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.errors import InputError
from sagaops_engine.operating import Progress

Number = TypeVar("Number", int, float)

_AROUND_FORECAST, _COMMAND_CELLS = 15, 120
_WHILE_ASKING = "[b $primary]tab[/] next  [b $primary]^l[/] copy command  [b $primary]↑↓[/] scroll"


class ConfirmDialog(Dialog[bool]):
    """Previews an action, asks, and shows its progress. Ends with True if anything may have been changed.

    No key that occurs in text confirms, not even Enter or Tab: a paste can arrive as plain key presses. So the Yes
    button takes clicks but never the focus.
    """

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+y", "confirm"),
        Binding("s", "stop"),
        Binding("ctrl+l", "copy"),
        Binding("down", "scroll(1)"),
        Binding("up", "scroll(-1)"),
    ]

    def __init__(
        self, title: str, make_plan: Callable[[], Plan], spell_command: SpellCommand, *, is_final: bool
    ) -> None:
        super().__init__()
        self._title, self._make_plan, self._is_final = title, make_plan, is_final
        self._spell_command = spell_command
        self._runner, self._stop = BackgroundRunner(self), Event()
        self._plan: Plan | None = None
        self._progress: Progress | None = None
        self._has_begun = False
        self._message, self._command = Static(Text("Working out what will happen…", MUTED)), Static(id="command")
        self._forecast = VerticalScroll(self._message, id="forecast", can_focus=False)
        self._fields, self._pace = Vertical(id="fields"), Horizontal(id="pace", classes="field")
        self._reason = Input(placeholder="for the audit trail", compact=True, max_length=1000, select_on_focus=False)
        self._count, self._count_note = Input(compact=True, id="count"), Label(classes="note")
        self._count_field = Horizontal(Label("Count"), self._count, self._count_note, classes="field")
        self._mistake = Static(classes="mistake")
        self._canary, self._rate = (Input(placeholder=text, compact=True, classes="number") for text in ("none", "any"))
        self._keys, self._yes = Static(), Button("ctrl+y Yes", id="yes", compact=True)
        self._no = Button("esc No", id="no", compact=True)
        self._yes.can_focus = self._no.can_focus = False

    def compose(self) -> ComposeResult:
        with frame(self._title, "-final" * self._is_final):
            yield self._forecast
            with self._fields:
                yield Horizontal(Label("Reason"), self._reason, classes="field")
                yield self._count_field
                with self._pace:
                    yield from (Label("Canary"), self._canary, Label("go first, as a trial", classes="note"))
                    yield from (Label("Rate", id="rate"), self._rate, Label("a second", classes="note"))
                yield self._command
                yield self._mistake
            yield Horizontal(self._keys, self._yes, self._no, classes="buttons")

    def on_mount(self) -> None:
        """The reason has the focus from the start, so that it gets what is typed while the preview is made."""
        self._pace.display = self._count_field.display = self._yes.display = False
        self.set_focus(self._reason)
        self._runner.ask(self._make_plan, self._show_plan, self._show_error)

    def on_resize(self) -> None:
        """The forecast scrolls, so that the fields and the buttons always show."""
        self._forecast.styles.max_height = max(3, self.size.height - _AROUND_FORECAST)

    def on_unmount(self) -> None:
        self._stop.set()

    @property
    def _is_under_way(self) -> bool:
        return self._has_begun and self._runner.busy

    def _stop_asking(self, leaving: str = "esc Close") -> None:
        self._fields.display = self._yes.display = False
        self._no.label, self._no.can_focus = leaving, True
        self._no.refresh(layout=True)
        self.set_focus(self._no)
        self._keys.update("")

    def _show_plan(self, plan: Plan) -> None:
        self._message.update(plan.forecast)
        if not plan.size:
            self._stop_asking()
            return
        self._plan, self._yes.display, self._pace.display = plan, True, plan.size > 1
        self._count_field.display = plan.count_to_confirm is not None
        self._count_note.update(f"This cannot be undone. Type {plan.count_to_confirm} to allow it.")
        if plan.needed_reason:
            self._reason.placeholder = f"required: {plan.needed_reason}"
        self._keys.update(_WHILE_ASKING)
        self.on_input_changed()

    def _show_error(self, error: Exception) -> None:
        so_far = draw_progress(self._progress) if self._progress else None
        self._message.update(spaced(prose(f"✗ {explained(error)}", "red", 600), so_far))
        self._stop_asking()

    def _run_options(self) -> RunOptions:
        canary = _number(self._canary.value, int, "The canary is a whole number from 1 up.")
        rate = _number(self._rate.value, float, "The rate is a number above 0.")
        return RunOptions(self._reason.value.strip() or None, canary, rate)

    def _command_text(self) -> str | None:
        if self._plan is None or self._has_begun:
            return None
        try:
            return self._spell_command(self._plan.command(self._run_options()))
        except InputError as error:
            self._command.update(prose(f"✗ {error}", "red"))
            return None

    def on_input_changed(self) -> None:
        self._mistake.display = False
        if command := self._command_text():
            self._command.update(command_line(cut_inside(command, _COMMAND_CELLS)))

    def on_input_submitted(self) -> None:
        """Enter leads on to the count. It never closes the dialog, or the rest of a paste would be taken for keys."""
        if self._count_field.display:
            self.set_focus(self._count)

    def _is_filled_in(self, plan: Plan) -> bool:
        """Points to the field that is still needed, if there is one."""
        count = plan.count_to_confirm
        if plan.needed_reason and not self._reason.value.strip():
            field, request = self._reason, f"It needs a reason: {plan.needed_reason}."
        elif count is not None and self._count.value.strip() not in (str(count), f"{count:,}"):
            field, request = self._count, f"Type the count, {count}, first."
        else:
            return True
        self._mistake.update(f"✗ {request}")
        self._mistake.display = True
        self.set_focus(field)
        return False

    def on_button_pressed(self, message: Button.Pressed) -> None:
        if message.button is self._yes:
            self.action_confirm()
        elif self._is_under_way:
            self.action_stop()
        else:
            self.action_leave()

    def action_confirm(self) -> None:
        if self._plan and self._command_text() and self._is_filled_in(self._plan):
            self._has_begun = True
            self._message.update(Text("Starting…", MUTED))
            self._stop_asking("s Stop")
            run = partial(self._plan.run, self._run_options(), self._report, self._stop)
            self._runner.ask(run, self._show_end, self._show_error)

    def _report(self, progress: Progress) -> None:
        self._runner.tell(partial(self._show_progress, progress))

    def _show_progress(self, progress: Progress) -> None:
        self._progress = progress
        self._message.update(draw_progress(progress))

    def _show_end(self, end: Progress | SingleResult) -> None:
        if isinstance(end, SingleResult):
            is_well = end.taken and not end.obstacle
            toast(self.app, f"{end.message} {end.obstacle or ''}", "information" if is_well else "warning")
            self.action_leave()
        else:
            self._show_progress(end)
            self._stop_asking()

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
