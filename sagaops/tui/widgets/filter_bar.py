"""The line in which a filter is typed, with its completions and its mistakes beneath it."""

from collections.abc import Callable
from typing import ClassVar, Protocol

from rich.highlighter import Highlighter
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input, Label, OptionList, Static

from sagaops.display import visible
from sagaops.tui.background import BackgroundRunner, explained
from sagaops_engine.operating import MAX_LENGTH, Completion, FilterError

_PAUSE = 0.04


class Filterable(Protocol):
    def complete(self, text: str, cursor: int | None = None) -> list[Completion]: ...

    def where(self, text: str) -> object:
        """Raises if the text cannot be used."""


class MistakeMarker(Highlighter):
    span: tuple[int, int] | None = None

    def highlight(self, text: Text) -> None:
        if self.span:
            text.stylize("bold underline red", *self.span)


class FilterBar(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "give_up"),
        Binding("tab", "complete"),
        Binding("down", "choose(1)"),
        Binding("up", "choose(-1)"),
    ]

    class Closed(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self, everything: Callable[[], Filterable], example: str) -> None:
        super().__init__()
        self._everything, self._applied = everything, ""
        self._marker = MistakeMarker()
        self._input = Input(
            placeholder=example, highlighter=self._marker, select_on_focus=False, compact=True, max_length=MAX_LENGTH
        )
        self._mistake, self._menu = Static(id="mistake"), OptionList(compact=True)
        self._menu.can_focus = self._input.can_focus = False
        self._completions: list[Completion] = []
        self._completing, self._checking = BackgroundRunner(self), BackgroundRunner(self)

    def compose(self) -> ComposeResult:
        yield Horizontal(Label("/"), self._input)
        yield self._mistake
        yield self._menu

    @property
    def is_editing(self) -> bool:
        return self._input.can_focus

    @property
    def is_typing(self) -> bool:
        return self.is_editing and self.has_focus_within

    def show(self, text: str) -> None:
        """Ends any editing."""
        self._applied, self._input.can_focus = text, False
        self._input.value = visible(text)
        self._completing.drop()
        self._checking.drop()
        self._offer([])
        self._show_mistake(None)
        self.display = bool(text)

    def edit(self) -> None:
        if not self.is_editing:
            self.display = self._input.can_focus = True
            self._input.value += " " * bool(self._applied)
            self._input.cursor_position = len(self._input.value)
        self.screen.set_focus(self._input)
        self._suggest()

    def on_click(self) -> None:
        self.edit()

    def on_input_blurred(self) -> None:
        self._completing.drop()
        self._offer([])

    def on_input_changed(self) -> None:
        if self.is_editing:
            self._show_mistake(None)
            self._suggest()

    def _suggest(self) -> None:
        text, cursor = self._input.value, self._input.cursor_position

        def look() -> list[Completion]:
            completions = self._everything().complete(text, cursor)
            if not completions and text.strip():
                self._everything().where(text)
            return completions

        self._completions = []
        self._completing.ask(look, self._offer, self._show_mistake_in_finished_word, delay=_PAUSE)

    def _show_mistake_in_finished_word(self, error: Exception) -> None:
        """A word that is still being typed is not yet a mistake."""
        self._offer([])
        if isinstance(error, FilterError) and (error.end or 0) < self._input.cursor_position:
            self._show_mistake(error)

    def _offer(self, completions: list[Completion]) -> None:
        self._completions = completions
        width = max((len(each.text) for each in completions), default=0)
        helps = len({each.help for each in completions}) == len(completions)
        self._menu.set_options(
            Content.assemble(visible(each.text.ljust(width), limit=60), "  ", (visible(each.help) * helps, "$muted"))
            for each in completions
        )
        self._menu.display = bool(completions)
        self._menu.highlighted = 0 if completions else None

    def _show_mistake(self, error: Exception | None) -> None:
        is_placed = isinstance(error, FilterError) and error.start is not None
        self._marker.span = (error.start or 0, error.end or 0) if isinstance(error, FilterError) and is_placed else None
        self._mistake.update(Content(f"✗ {visible(explained(error), limit=400)}" if error else ""))
        self._mistake.display = error is not None
        self._input.refresh()

    def on_input_submitted(self) -> None:
        text = self._input.value.rstrip()
        self._completing.drop()
        self._offer([])
        if text:
            self._checking.ask(lambda: self._everything().where(text), lambda _: self._close(text), self._show_mistake)
        else:
            self._close("")

    def _close(self, text: str) -> None:
        self.show(text.strip())
        self.post_message(self.Closed(text.strip()))

    def action_give_up(self) -> None:
        self._close(self._applied)

    def action_choose(self, direction: int) -> None:
        if self._completions:
            self._menu.highlighted = ((self._menu.highlighted or 0) + direction) % len(self._completions)

    def action_complete(self) -> None:
        if self._completions:
            self._accept(self._completions[self._menu.highlighted or 0])
        else:
            text, cursor = self._input.value, self._input.cursor_position
            self._completing.ask(
                lambda: self._everything().complete(text, cursor),
                lambda found: self._accept(found[0]) if found else None,
                self._show_mistake,
            )

    def on_option_list_option_selected(self) -> None:
        self.action_complete()

    def _accept(self, completion: Completion) -> None:
        self._input.replace(completion.text, completion.start, completion.end)
