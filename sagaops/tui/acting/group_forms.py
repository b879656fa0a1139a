"""The form of `mute`."""

from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from sagaops.tui.acting.forms import FormDialog
from sagaops_engine.operating import Action, parse_duration


class MuteForm(FormDialog[Action]):
    AUTO_FOCUS = "Input"

    def __init__(self, group: str) -> None:
        super().__init__(f"Mute the failure group {group}", "")
        self._duration = Input("4h", compact=True)
        self.editor.display = False

    def introduction(self) -> list[Widget]:
        return [Static("To end a mute, type off."), Horizontal(Label("For"), self._duration, classes="field")]

    def on_input_submitted(self) -> None:
        self.action_submit()

    def filled_in(self) -> Action:
        typed = self._duration.value.strip()
        return Action("mute", duration=None if typed == "off" else parse_duration(typed))
