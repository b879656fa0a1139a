"""The base of all forms, and those for a new payload, the answer to a doubt and a mute."""

import json
from typing import Any, ClassVar, Generic, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Button, Input, Label, OptionList, Static, TextArea

from sagaops.presenting.typed_values import exact_json
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.styled_text import MUTED, prose
from sagaops.tui.widgets.dialog import Dialog, frame
from sagaops_engine.errors import InputError
from sagaops_engine.operating import Action, DoubtAnswer, LedgerRow, parse_duration
from sagaops_engine.values.masking import MASK

LONGEST_EDITED = 100_000
_ANSWERS: dict[DoubtAnswer, tuple[str, str]] = {
    "happened": ("It happened", "it counts as done"),
    "not_happened": ("It did not happen", "it counts as refused"),
    "run_again": ("Run it again", "if it did happen, it now happens twice"),
}


FilledIn = TypeVar("FilledIn")


class FormDialog(Dialog[FilledIn], Generic[FilledIn]):
    """Leads on to the confirmation. Nothing is changed here."""

    AUTO_FOCUS = "OptionList, Input, TextArea"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "submit")]

    def __init__(self, title: str, *parts: Widget, document: str | None = None) -> None:
        """With a `document`, an editor for it follows the parts."""
        super().__init__()
        self._title, self._parts = title, parts
        self.editor = TextArea(document or "", compact=True, show_line_numbers=True)
        self.editor.display = document is not None
        self._mistake = Static(classes="mistake")

    def filled_in(self) -> FilledIn:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with frame(self._title):
            yield from (*self._parts, self.editor, self._mistake)
            with Horizontal(classes="buttons"):
                yield Static("Nothing changes until you confirm.")
                yield Button("ctrl+s Go on", id="yes", compact=True)
                yield Button("esc Cancel", compact=True)

    def document(self) -> Any:
        try:
            return exact_json.decode(self.editor.text)
        except json.JSONDecodeError as error:
            self.editor.move_cursor((error.lineno - 1, error.colno - 1))
            raise InputError(f"Line {error.lineno} is not JSON: {error.msg}.") from None
        except InputError as error:
            raise InputError(f"The JSON {error}") from None
        except (ValueError, RecursionError):
            raise InputError("This JSON is too deep, or has a number that is too long.") from None

    def on_button_pressed(self, message: Button.Pressed) -> None:
        if message.button.id == "yes":
            self.action_submit()
        else:
            self.action_leave()

    def action_submit(self) -> None:
        try:
            answer = self.filled_in()
        except InputError as error:
            self._mistake.update(prose(f"✗ {error}", limit=300))
            self._mistake.display = True
            if self.editor.display:
                self.editor.focus()
        else:
            self.end(answer)

    on_input_submitted = on_option_list_option_selected = action_submit


def field(label: str, text_input: Input) -> Widget:
    return Horizontal(Label(label), text_input, classes="field")


class PayloadForm(FormDialog[Action]):
    def __init__(self, name: str, row: LedgerRow, document: str) -> None:
        lines = [prose(f"{row.name} failed: {row.summary}", limit=150)]
        if MASK in document:
            lines.append(Text(f"Type the real value over each {MASK}, or start with --reveal.", MUTED))
        super().__init__(f"Replace the payload of {name}", *map(Static, lines), document=document)

    def filled_in(self) -> Action:
        if not isinstance(payload := self.document(), dict):
            raise InputError("A payload is a JSON object.")
        return Action("resume", payload=payload)


class DoubtForm(FormDialog[Action]):
    def __init__(self, name: str, row: LedgerRow, emits: tuple[str, ...]) -> None:
        options = (Text.assemble((answer.ljust(19), "bold"), (effect, MUTED)) for answer, effect in _ANSWERS.values())
        self._answers = OptionList(*options, compact=True)
        question = Text.assemble("Did ", prose(row.name, "bold", 80), " happen? Find out before you answer.")
        caption = prose(f"The events that it emitted, if it happened. It can emit: {', '.join(emits)}", MUTED, 200)
        parts = [Static(question), self._answers, *[Static(caption, classes="caption")] * bool(emits)]
        super().__init__(f"Resolve {name}", *parts, document=as_json({emits[0]: row.payload or {}}) if emits else None)

    @property
    def _answer(self) -> DoubtAnswer:
        return list(_ANSWERS)[self._answers.highlighted or 0]

    def on_option_list_option_highlighted(self) -> None:
        self.editor.disabled = self._answer != "happened"

    def filled_in(self) -> Action:
        events = self.document() if self._answer == "happened" and self.editor.display else {}
        if not isinstance(events, dict):
            raise InputError('Write the events as {"Name": {payload}}, or {} for none.')
        return Action("resolve", answer=self._answer, events=tuple(events.items()))


class MuteForm(FormDialog[Action]):
    def __init__(self, group: str) -> None:
        self._duration = Input("4h", compact=True)
        advice = Static("To end a mute, type off.")
        super().__init__(f"Mute the failure group {group}", advice, field("For", self._duration))

    def filled_in(self) -> Action:
        typed = self._duration.value.strip()
        return Action("mute", duration=None if typed == "off" else parse_duration(typed))
