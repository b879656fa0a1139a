"""A scrolling page of Rich renderables, whose links a cursor can visit."""

from collections import Counter
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from sagaops.tui.background import BackgroundRunner
from sagaops.tui.places import Go, Place
from sagaops.tui.styled_text import MUTED

Draw: TypeAlias = Callable[[Size], RenderableType]
POINTER = Segment("▌", Style(color="blue"))
_MARGIN = 3


class LinkPosition(NamedTuple):
    place: Place
    nth: int
    """How many links to that place come before it."""
    y: int
    start: int
    end: int

    def distance(self, other: "LinkPosition") -> float:
        apart = max(self.start - other.end, other.start - self.end, 0)
        return abs(self.y - other.y) + apart / 4 + abs(self.start - other.start) / 1000


def reading(size: Size) -> RenderableType:
    return Padding(Text("Reading the ledger…", MUTED), 1)


def lay_out(draw: Draw, size: Size) -> tuple[list[Strip], list[LinkPosition]]:
    console = Console(width=size.width, markup=False, emoji=False, highlight=False, legacy_windows=False)
    lines = console.render_lines(draw(size), pad=False)
    links, seen = [], Counter[Place]()
    for y, line in enumerate(lines):
        for place, (start, end) in _links_in(line).items():
            links.append(LinkPosition(place, seen[place], y, start, end))
            seen[place] += 1
    return [Strip(line) for line in lines], links


def _links_in(line: list[Segment]) -> dict[Place, tuple[int, int]]:
    links: dict[Place, tuple[int, int]] = {}
    x = 0
    for segment in line:
        start, x = x, x + segment.cell_length
        if place := segment.style and segment.style.meta.get("place"):
            links[place] = (links.get(place, (start, x))[0], x)
    return links


class Sheet(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"sheet--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)"),
        Binding("up,k", "step(-1)"),
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
        Binding("pagedown,ctrl+d", "leap(1)"),
        Binding("pageup,ctrl+u", "leap(-1)"),
        Binding("home,g", "leap(-100000)"),
        Binding("end,G", "leap(100000)"),
        Binding("enter", "follow"),
    ]

    class CursorMoved(Message):
        """The cursor is on another link."""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._runner = BackgroundRunner(self)
        self._draw: Draw = reading
        self._lines: list[Strip] = []
        self._links: list[LinkPosition] = []
        self._cursor: LinkPosition | None = None
        self._plain, self._room = Style(), 0
        self._is_new = self._has_slipped = False
        self._landing: Place | None = None

    @property
    def place(self) -> Place | None:
        return self._cursor.place if self._cursor else None

    def show(self, draw: Draw, *, anew: bool = False, landing: Place | None = None) -> None:
        """Keeps the cursor and the scroll position, unless it is another page altogether."""
        self._draw = draw
        if anew:
            self._is_new, self._landing, self._links = True, landing, []
            self._put_cursor(None)
        self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        draw, size = self._draw, self.scrollable_content_region.size
        if size.width:
            self._runner.ask(lambda: lay_out(draw, size), self._take)

    def _take(self, page: tuple[list[Strip], list[LinkPosition]]) -> None:
        if page == (self._lines, self._links) and not self._is_new:
            return
        self._lines, self._links = page
        self.virtual_size = Size(self.scrollable_content_region.width, len(self._lines))
        was, is_new, self._is_new = self._cursor, self._is_new, False
        if was is None or is_new:
            landing = [link for link in self._links if link.place == self._landing]
            self._put_cursor(next(iter(landing or self._links), None))
            if is_new:
                self.scroll_to(y=max(0, landing[0].y - self.size.height // 2) if landing else 0, animate=False)
        else:
            same = (link for link in self._links if (link.place, link.nth) == (was.place, was.nth))
            link = next(same, None) or min(self._links, key=was.distance, default=None)
            self._put_cursor(link, by_slipping=self._has_slipped or link is None or link.place != was.place)

    def cursor_warning(self) -> str | None:
        """Returns a warning, once, if the cursor may not be where the user thinks."""
        has_slipped, self._has_slipped = self._has_slipped, False
        if self._cursor and not self._in_sight(self._cursor):
            return "The cursor is out of sight. Move it to what you mean."
        return "What the cursor was on has gone. See where it is now, and press again." if has_slipped else None

    def _put_cursor(self, link: LinkPosition | None, *, by_slipping: bool = False) -> None:
        before, self._cursor, self._has_slipped = self.place, link, by_slipping
        self.refresh()
        if self.place != before:
            self.post_message(self.CursorMoved())

    def render_lines(self, crop: Region) -> list[Strip]:
        self._plain, self._room = self.rich_style, self.scrollable_content_region.width
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        y, width = y + self.scroll_offset.y, self._room
        line = (self._lines[y] if y < len(self._lines) else Strip([])).adjust_cell_length(width)
        if (link := self._cursor) and link.y == y and self.has_focus:
            cursor = self.get_component_rich_style("sheet--cursor", partial=True)
            pointer = [Strip([POINTER])] if link.start else []
            chosen = Strip.join([*pointer, line.crop(link.start, link.end + 1)]).apply_style(cursor)
            line = Strip.join([line.crop(0, max(0, link.start - 1)), chosen, line.crop(link.end + 1, width)])
        return line.apply_style(self._plain)

    def _in_sight(self, link: LinkPosition, slack: int = 0) -> bool:
        return -slack <= link.y - self.scroll_offset.y < self.size.height + slack

    def _visit(self, link: LinkPosition) -> None:
        self._put_cursor(link)
        self.scroll_to_region(Region(0, max(0, link.y - _MARGIN), 1, 2 * _MARGIN + 1), animate=False, immediate=True)

    def action_step(self, direction: int) -> None:
        """Moves to the next link, or by a line where there is text to read on the way."""
        here = self._cursor
        near = [link for link in self._links if self._in_sight(link, self.size.height // 2)]
        if here and (ahead := [link for link in near if (link.y - here.y) * direction > 0]):
            self._visit(min(ahead, key=here.distance))
        else:
            self.scroll_to(y=self.scroll_offset.y + direction, animate=False)

    def action_sideways(self, direction: int) -> None:
        if self._cursor:
            self._visit(self._links[(self._links.index(self._cursor) + direction) % len(self._links)])

    def action_leap(self, pages: int) -> None:
        self.scroll_to(y=self.scroll_offset.y + pages * (self.size.height - 1), animate=False)
        if in_sight := [link for link in self._links if self._in_sight(link)]:
            self._put_cursor(in_sight[-1 if pages > 0 else 0])

    def action_follow(self) -> None:
        if self._cursor and self._in_sight(self._cursor):
            self.post_message(Go(self._cursor.place))

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            x, y = offset + self.scroll_offset
            if link := next((each for each in self._links if each.y == y and each.start <= x < each.end), None):
                self._put_cursor(link)
                self.action_follow()
