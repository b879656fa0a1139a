"""The pane that describes the row under the cursor."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text
from textual.content import Content

from sagaops.display import visible
from sagaops.tui.styled_text import LINE, MUTED, cut_inside
from sagaops.tui.widgets.sheet import Sheet
from sagaops.tui.widgets.titles import tabs

_PLACEHOLDER_DELAY = 0.3


class Description(NamedTuple):
    subject: str
    sections: dict[str, RenderableType]


class DetailPane(Sheet):
    """Shows the chosen section and then the later ones, so a tall pane shows everything at once."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id, classes="pane")
        self._key: Hashable = None
        self._expected: Hashable = None
        self._description = Description("", {})
        self.section = ""
        """The one that was last chosen. Another description may lack it."""

    def expect(self, key: Hashable) -> None:
        """Announces the next description. If it is slow, a placeholder replaces the one before it."""
        if key != self._expected:
            self._expected = key
            self.set_timer(_PLACEHOLDER_DELAY, partial(self._give_way, self._key))

    def _give_way(self, shown: Hashable) -> None:
        if shown == self._key and shown not in (None, self._expected):
            self.describe(None, Description("", {"…": Text("Reading…", MUTED)}))

    def describe(self, key: Hashable, description: Description) -> None:
        is_another, self._key, self._description = key != self._key, key, description
        self.border_subtitle = Content(cut_inside(visible(description.subject), 50))
        self._redraw(anew=is_another)

    def clear(self) -> None:
        self._expected = None
        self.describe(None, Description("", {}))

    @property
    def _chosen(self) -> int:
        titles = list(self._description.sections)
        return titles.index(self.section) if self.section in titles else 0

    def _redraw(self, anew: bool) -> None:
        shown = list(self._description.sections.items())[self._chosen :]
        self._update_title()
        self.show(lambda _: Padding(Group(*_with_headings(shown)), (0, 1)), anew=anew)

    def on_resize(self) -> None:
        self._update_title()

    def _update_title(self) -> None:
        self.border_title = tabs(list(self._description.sections), self._chosen, "section", self.outer_size.width)

    def action_section(self, number: int) -> None:
        if titles := list(self._description.sections):
            self.section = titles[number % len(titles)]
            self._redraw(anew=True)

    def action_sideways(self, direction: int) -> None:
        self.action_section(self._chosen + direction)


def _with_headings(sections: list[tuple[str, RenderableType]]) -> Iterator[RenderableType]:
    for number, (title, body) in enumerate(sections):
        if number:
            yield Text()
            yield Rule(Text(title, f"bold {MUTED}"), style=LINE, align="left")
        yield body
