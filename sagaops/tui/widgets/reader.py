"""All of one instance, row, group or operation as plain text. It draws only the lines on screen, so nothing is cut."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeAlias

from rich.cells import chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from sagaops.display import visible
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.widgets.dialog import Dialog
from sagaops.tui.widgets.titles import tabs
from sagaops.tui.widgets.toasts import toast

Transcript: TypeAlias = Mapping[str, str]
"""Raw text under the title of each section."""


def wrapped(text: str, width: int) -> list[str]:
    return [piece for line in text.split("\n") for piece in chop_cells(visible(line), width) or [""]]


class Reader(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("space,ctrl+d", "page_down"),
        Binding("ctrl+u", "page_up"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
        Binding("c", "copy"),
    ]

    def __init__(self, read: Callable[[], Transcript], section: str) -> None:
        super().__init__(classes="pane")
        self._read, self._section = read, section
        self._transcript: Transcript = {}
        self._lines = ["Reading…"]
        self._runner = BackgroundRunner(self)
        self.border_subtitle = "←→ section · c copy · esc close"

    def on_mount(self) -> None:
        self._runner.ask(self._read, self._take, lambda error: self._take({"Error": explained(error)}))

    def _take(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self.action_section(list(transcript).index(self._section) if self._section in transcript else 0)

    def on_resize(self) -> None:
        if self._transcript:
            self._wrap()

    def action_sideways(self, direction: int) -> None:
        if self._transcript:
            self.action_section(list(self._transcript).index(self._section) + direction)

    def action_section(self, number: int) -> None:
        self._section = list(self._transcript)[number % len(self._transcript)]
        self.scroll_home(animate=False)
        self._wrap()

    def _wrap(self) -> None:
        titles, text = list(self._transcript), self._transcript[self._section]
        width = max(self.scrollable_content_region.width, 2)
        self.border_title = tabs(titles, titles.index(self._section), "section", self.outer_size.width)
        self._runner.ask(lambda: wrapped(text, width), self._show)

    def _show(self, lines: list[str]) -> None:
        self._lines, self.virtual_size = lines, Size(self.scrollable_content_region.width, len(lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        line = self._lines[y] if y < len(self._lines) else ""
        return Strip([Segment(line, Style())]).adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(visible(self._transcript.get(self._section, ""), multiline=True))
        toast(self.app, "Sent this section to the terminal's clipboard.")


class ReaderDialog(Dialog[None]):
    AUTO_FOCUS = "Reader"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("v,q", "leave")]

    def __init__(self, read: Callable[[], Transcript], section: str) -> None:
        super().__init__()
        self._reader = Reader(read, section)

    def compose(self) -> ComposeResult:
        yield self._reader
