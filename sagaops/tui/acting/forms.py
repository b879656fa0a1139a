"""The base of all forms, and the two that are about one row: a new payload, and the answer to a doubt."""

import json
from typing import Any, ClassVar, Generic, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Button, OptionList, Static, TextArea

from sagaops.presenting.typed_values import exact_float
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.styled_text import MUTED, prose
from sagaops.tui.widgets.dialog import Dialog, frame
from sagaops_engine.errors import InputError
from sagaops_engine.operating import Action, DoubtAnswer, LedgerRow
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

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "submit")]

    def __init__(self, title: str, document: str) -> None:
        super().__init__()
        self._title = title
        self.editor = TextArea(document, compact=True, show_line_numbers=True)
        self._mistake = Static(classes="mistake")

    def introduction(self) -> list[Widget]:
        raise NotImplementedError

    def filled_in(self) -> FilledIn:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with frame(self._title):
            yield from (*self.introduction(), self.editor, self._mistake)
            with Horizontal(classes="buttons"):
                yield Static("Nothing changes until you confirm.")
                yield Button("ctrl+s Go on", id="yes", compact=True)
                yield Button("esc Cancel", compact=True)

    def document(self) -> Any:
        try:
            return json.loads(self.editor.text, parse_float=exact_float)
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


class PayloadForm(FormDialog[Action]):
    AUTO_FOCUS = "TextArea"

    def __init__(self, name: str, row: LedgerRow, document: str) -> None:
        super().__init__(f"Replace the payload of {name}", document)
        self._row = row

    def introduction(self) -> list[Widget]:
        lines = [prose(f"{self._row.name} failed: {self._row.summary}", limit=150)]
        if MASK in self.editor.text:
            lines.append(Text(f"Type the real value over each {MASK}, or start with --reveal.", MUTED))
        return [Static(line) for line in lines]

    def filled_in(self) -> Action:
        if not isinstance(payload := self.document(), dict):
            raise InputError("A payload is a JSON object.")
        return Action("resume", payload=payload)


class DoubtForm(FormDialog[Action]):
    AUTO_FOCUS = "OptionList"

    def __init__(self, name: str, row: LedgerRow, emits: tuple[str, ...]) -> None:
        super().__init__(f"Resolve {name}", as_json({event: row.payload or {} for event in emits[:1]}))
        self._row, self._emits = row, emits
        options = (Text.assemble((answer.ljust(19), "bold"), (effect, MUTED)) for answer, effect in _ANSWERS.values())
        self._answers = OptionList(*options, compact=True)
        self.editor.display = bool(emits)

    def introduction(self) -> list[Widget]:
        question = Text.assemble("Did ", prose(self._row.name, "bold", 80), " happen? Find out before you answer.")
        emits = prose(f"The events that it emitted, if it happened. It can emit: {', '.join(self._emits)}", MUTED, 200)
        return [Static(question), self._answers, *[Static(emits, classes="caption")] * bool(self._emits)]

    @property
    def _answer(self) -> DoubtAnswer:
        return list(_ANSWERS)[self._answers.highlighted or 0]

    def on_option_list_option_highlighted(self) -> None:
        self.editor.disabled = self._answer != "happened"

    def on_option_list_option_selected(self) -> None:
        self.action_submit()

    def filled_in(self) -> Action:
        events = self.document() if self._answer == "happened" else {}
        if not isinstance(events, dict):
            raise InputError('Write the events as {"Name": {payload}}, or {} for none.')
        return Action("resolve", answer=self._answer, events=tuple(events.items()))
