"""The lines between the top bar and the view: the views' tabs, and any error in reading."""

from collections.abc import Container, Iterator

from textual.content import Content
from textual.reactive import Reactive
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Static

from sagaops.tui.styled_text import prose
from sagaops.tui.views.catalog import VIEW_KEYS, VIEWS


class ViewTabs(Widget):
    ALLOW_SELECT = False
    auto_links = Reactive(False)
    _chosen = ""

    def show(self, chosen: str) -> None:
        self._chosen = chosen
        self.refresh()

    def render(self) -> Content:
        """Where room is short, the last tabs keep only their numbers. The chosen one always has its name."""
        names = list(VIEWS)
        ways = [(3, names), *((2, [*names[:count], self._chosen]) for count in range(len(names), -1, -1))]
        lines = [Content(" ") + Content(" " * gap).join(self._tabs(named)) for gap, named in ways]
        return next((line for line in lines if line.cell_length <= self.size.width), lines[-1])

    def _tabs(self, named: Container[str]) -> Iterator[Content]:
        for name, view in VIEWS.items():
            title = (view.TITLE, "bold underline" if name == self._chosen else "$muted")
            tab = Content.assemble((VIEW_KEYS[name], "bold $primary"), *((" ", title) if name in named else ()))
            yield tab.stylize(Style.from_meta({"@click": f"screen.view('{name}')"}))


class Banner(Static):
    def show(self, error: str | None) -> None:
        self.display = error is not None
        if error:
            said = prose(" ".join(error.split()), limit=300).plain
            self.update(
                Content.assemble(("✗ Cannot read the ledger; trying again. Anything below is old. ", "bold"), said)
            )
