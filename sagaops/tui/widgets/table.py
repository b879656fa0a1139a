"""A table that draws only the lines on screen, from a window that its view keeps filled."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import ClassVar, Generic, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from sagaops.tui.styled_text import MUTED, cut_inside
from sagaops.tui.widgets.sheet import POINTER
from sagaops.tui.widgets.window import Cell, Item, RowWindow

_GUTTER, _GAP, _WHEEL, _TALLEST = 3, 2, 3, 60


class TableColumn(NamedTuple):
    title: str
    widest: int = 32
    """0 for the column that takes whatever room is left."""
    needs: int = 0
    """It is left out of a table that is narrower than this."""
    right: bool = False
    keeps_end: bool = False
    """Text that is too long loses its middle."""


def share_out(columns: Sequence[TableColumn], wanted: Sequence[int], room: int) -> list[int]:
    """Shares out the width. The widest columns shrink first, and the flexible one keeps at least a quarter."""
    widths = [
        0 if room < column.needs else min(width, column.widest or room // 4)
        for column, width in zip(columns, wanted, strict=True)
    ]
    spare = room - _GUTTER - 1 - sum(widths) - _GAP * (sum(map(bool, widths)) - 1)
    for _ in range(-spare):
        widths[widths.index(max(widths))] -= 1
    return [
        width + max(spare, 0) * (width and not column.widest) for column, width in zip(columns, widths, strict=True)
    ]


def fitted(text: str, width: int, column: TableColumn) -> str:
    length = cell_len(text)
    if length > width:
        return cut_inside(text, width) if column.keeps_end else set_cell_size(text, width - 1) + "…"
    return " " * (width - length) + text if column.right else text + " " * (width - length)


@lru_cache(maxsize=256)
def _on(base: Style, style: str) -> Style:
    return base + Style.parse(style)


class Table(Widget, Generic[Item], can_focus=True):
    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)"),
        Binding("up,k", "step(-1)"),
        Binding("pagedown,ctrl+d", "leap(1)"),
        Binding("pageup,ctrl+u", "leap(-1)"),
    ]

    class Moved(Message):
        """The user moved the cursor."""

    class Resized(Message):
        pass

    class Chosen(Message):
        """A row was double-clicked."""

    def __init__(self, columns: Sequence[TableColumn]) -> None:
        super().__init__(classes="pane")
        self.columns = columns
        self._titles = ("", "")
        self._plain, self._chosen, self._room = Style(), Style(), 0
        self.clear()

    def clear(self) -> None:
        self.window: RowWindow[Item] = RowWindow()
        self.window.height = max(1, self.size.height - 1)
        self.marks: dict[Hashable, Item] = {}
        self.all_marked = False
        self.notice = Text.assemble(("Reading…", MUTED))
        """Stands in for the rows when there are none."""
        self._wanted = [cell_len(column.title) for column in self.columns]
        self._widths, self._most_rows = self._wanted, 0
        self.refresh(layout=True)

    def fit(self) -> None:
        """The table and its columns grow to hold new rows and never shrink, so that a refresh shakes nothing."""
        for number, cells in enumerate(zip(*(entry.cells for entry in self.window.entries), strict=True)):
            self._wanted[number] = max(self._wanted[number], *(cell_len(text) for text, _ in cells))
        self._widths = share_out(self.columns, self._wanted, self.size.width)
        before, self._most_rows = self._most_rows, max(self._most_rows, min(len(self.window.entries), _TALLEST))
        self.refresh(layout=self._most_rows != before)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """A short list leaves its room to the detail pane."""
        return self._most_rows + 1 if self._most_rows else viewport.height

    def update_title(self, title: Content, notes: Content) -> None:
        """Setting a title repaints the whole table, which a move of the cursor can do without."""
        if (title.markup, notes.markup) != self._titles:
            self._titles = (title.markup, notes.markup)
            self.border_title, self.border_subtitle = title, notes

    def on_resize(self) -> None:
        self.window.height = max(1, self.size.height - 1)
        self.window.move_to(self.window.index)
        self.fit()
        self.post_message(self.Resized())

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual works a widget's style out anew on every look, which is too slow to do for each line."""
        self._plain, self._room = self.rich_style, self.size.width
        self._chosen = self._plain + self.get_component_rich_style("table--cursor", partial=True)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        window = self.window
        index = window.top + y - 1
        if not window.entries:
            return Strip(self._notice_line(y)).adjust_cell_length(self._room).apply_style(self._plain)
        if y == 0:
            return self._line(" " * _GUTTER, [(column.title, f"bold {MUTED}") for column in self.columns], self._plain)
        if index >= len(window.entries):
            return Strip.blank(self._room, self._plain)
        entry, is_selected = window.entries[index], index == window.index
        is_marked = entry.key in self.marks or (self.all_marked and not entry.gone)
        gutter = (POINTER.text if is_selected else " ") + ("● " if is_marked else "  ")
        return self._line(gutter, entry.cells, self._chosen if is_selected else self._plain)

    def _line(self, gutter: str, cells: Sequence[Cell], base: Style) -> Strip:
        segments = [Segment(gutter, _on(base, "blue"))]
        segments += [
            Segment(fitted(text, width, column) + " " * _GAP, _on(base, style))
            for column, width, (text, style) in zip(self.columns, self._widths, cells, strict=True)
            if width > 0
        ]
        return Strip(Segment.adjust_line_length(segments, self._room, base), self._room)

    def _notice_line(self, y: int) -> list[Segment]:
        lines = self.notice.wrap(self.app.console, max(1, self._room - 4), justify="center")
        number = y - max(0, self.size.height - len(lines)) // 2
        return [Segment("  "), *lines[number].render(self.app.console)] if 0 <= number < len(lines) else []

    def move_to(self, index: int) -> None:
        window = self.window
        was, top = window.index, window.top
        window.move_to(index)
        if window.top == top:
            self.refresh(*(Region(0, row - top + 1, self.size.width, 1) for row in (was, window.index)))
        else:
            self.refresh()
        self.post_message(self.Moved())

    def action_step(self, rows: int) -> None:
        self.move_to(self.window.index + rows)

    def action_leap(self, pages: int) -> None:
        self.window.top += pages * self.window.height
        self.action_step(pages * self.window.height)
        self.refresh()

    def on_mouse_scroll_down(self) -> None:
        self.action_step(_WHEEL)

    def on_mouse_scroll_up(self) -> None:
        self.action_step(-_WHEEL)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and 0 < offset.y <= len(self.window.entries) - self.window.top:
            self.move_to(self.window.top + offset.y - 1)
            if event.chain == 2:
                self.post_message(self.Chosen())
