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
    spots, seen = [], Counter[Place]()
    for y, line in enumerate(lines):
        for place, (start, end) in _links_in(line).items():
            spots.append(LinkPosition(place, seen[place], y, start, end))
            seen[place] += 1
    return [Strip(line) for line in lines], spots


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
        self._draw: Draw | None = None
        self._lines: list[Strip] = []
        self._spots: list[LinkPosition] = []
        self._spot: LinkPosition | None = None
        self._plain, self._room = Style(), 0
        self._is_new = self._has_slipped = False
        self._landing: Place | None = None

    @property
    def place(self) -> Place | None:
        return self._spot.place if self._spot else None

    def show(self, draw: Draw, *, anew: bool = False, landing: Place | None = None) -> None:
        """Keeps the cursor and the scroll position, unless it is another page altogether."""
        self._draw = draw
        if anew:
            self._is_new, self._landing, self._spots = True, landing, []
            self._rest_on(None)
        self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        draw, size = self._draw, self.scrollable_content_region.size
        if draw and size.width:
            self._runner.ask(lambda: lay_out(draw, size), self._take)

    def _take(self, page: tuple[list[Strip], list[LinkPosition]]) -> None:
        if page == (self._lines, self._spots) and not self._is_new:
            return
        self._lines, self._spots = page
        self.virtual_size = Size(self.scrollable_content_region.width, len(self._lines))
        was, is_new, self._is_new = self._spot, self._is_new, False
        if was is None or is_new:
            landing = [spot for spot in self._spots if spot.place == self._landing]
            self._rest_on(next(iter(landing or self._spots), None))
            if is_new:
                self.scroll_to(y=max(0, landing[0].y - self.size.height // 2) if landing else 0, animate=False)
        else:
            same = (spot for spot in self._spots if (spot.place, spot.nth) == (was.place, was.nth))
            spot = next(same, None) or min(self._spots, key=was.distance, default=None)
            self._rest_on(spot, by_slipping=self._has_slipped or spot is None or spot.place != was.place)

    def cursor_warning(self) -> str | None:
        """Returns a warning, once, if the cursor may not be where the user thinks."""
        has_slipped, self._has_slipped = self._has_slipped, False
        if self._spot and not self._in_sight(self._spot):
            return "The cursor is out of sight. Move it to what you mean."
        return "What the cursor was on has gone. See where it is now, and press again." if has_slipped else None

    def _rest_on(self, spot: LinkPosition | None, *, by_slipping: bool = False) -> None:
        before, self._spot, self._has_slipped = self.place, spot, by_slipping
        self.refresh()
        if self.place != before:
            self.post_message(self.CursorMoved())

    def render_lines(self, crop: Region) -> list[Strip]:
        self._plain, self._room = self.rich_style, self.scrollable_content_region.width
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        y, width = y + self.scroll_offset.y, self._room
        line = (self._lines[y] if y < len(self._lines) else Strip([])).adjust_cell_length(width)
        if (spot := self._spot) and spot.y == y and self.has_focus:
            cursor = self.get_component_rich_style("sheet--cursor", partial=True)
            pointer = [Strip([POINTER])] if spot.start else []
            chosen = Strip.join([*pointer, line.crop(spot.start, spot.end + 1)]).apply_style(cursor)
            line = Strip.join([line.crop(0, max(0, spot.start - 1)), chosen, line.crop(spot.end + 1, width)])
        return line.apply_style(self._plain)

    def _in_sight(self, spot: LinkPosition, slack: int = 0) -> bool:
        return -slack <= spot.y - self.scroll_offset.y < self.size.height + slack

    def _visit(self, spot: LinkPosition) -> None:
        self._rest_on(spot)
        self.scroll_to_region(Region(0, max(0, spot.y - _MARGIN), 1, 2 * _MARGIN + 1), animate=False, immediate=True)

    def action_step(self, direction: int) -> None:
        """Moves to the next link, or by a line where there is text to read on the way."""
        here = self._spot
        near = [spot for spot in self._spots if self._in_sight(spot, self.size.height // 2)]
        if here and (ahead := [spot for spot in near if (spot.y - here.y) * direction > 0]):
            self._visit(min(ahead, key=here.distance))
        else:
            self.scroll_to(y=self.scroll_offset.y + direction, animate=False)

    def action_sideways(self, direction: int) -> None:
        if self._spot:
            self._visit(self._spots[(self._spots.index(self._spot) + direction) % len(self._spots)])

    def action_leap(self, pages: int) -> None:
        self.scroll_to(y=self.scroll_offset.y + pages * (self.size.height - 1), animate=False)
        if in_sight := [spot for spot in self._spots if self._in_sight(spot)]:
            self._rest_on(in_sight[-1 if pages > 0 else 0])

    def action_follow(self) -> None:
        if self._spot and self._in_sight(self._spot):
            self.post_message(Go(self._spot.place))

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            x, y = offset + self.scroll_offset
            if spot := next((each for each in self._spots if each.y == y and each.start <= x < each.end), None):
                self._rest_on(spot)
                self.action_follow()
