"""The lines above the view: which ledger and how fresh, the views' tabs, and any trouble with the connection."""

import os
import time
from collections.abc import Container, Iterator

from rich.cells import cell_len
from textual.content import Content
from textual.reactive import Reactive
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Static

from sagaops.display import visible
from sagaops.presenting.times import brief
from sagaops.tui.styled_text import prose
from sagaops.tui.views.catalog import VIEWS
from sagaops_engine.operating import Operator

_STALE_SECONDS = 10


class TopBar(Widget):
    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self._address, self._read_only = visible(_from_home(operator.address)), operator.read_only
        self._freshness = Content()

    def show(self, answered_at: float | None, is_cut_off: bool) -> None:
        seconds = None if answered_at is None else time.monotonic() - answered_at
        said = "no data yet" if seconds is None else f"updated {brief(seconds)} ago"
        if is_cut_off:
            freshness = Content.styled(f"✗ {said}", "bold $error")
        elif seconds is not None and seconds > _STALE_SECONDS:
            freshness = Content.styled(f"! {said}", "bold $warning")
        else:
            freshness = Content.assemble(("● ", "$muted" if seconds is None else "$success"), (said, "$muted"))
        if freshness != self._freshness:
            self._freshness = freshness
            self.refresh()

    def render(self) -> Content:
        name = Content.styled(" sagaops ", "bold $background on $primary")
        mode = ("read-only", "bold $warning") if self._read_only else ("read-write", "$muted")
        right = Content.assemble("  ", mode, "  ", self._freshness, " ")
        room = max(self.size.width - name.cell_length - right.cell_length - 1, 1)
        return Content.assemble(name, " ", Content(_ending(self._address, room)).truncate(room, pad=True), right)


def _from_home(address: str) -> str:
    home = os.path.expanduser("~/")  # noqa: PTH111  Unlike Path.home, it copes with a user who has none.
    return f"~/{address.removeprefix(home)}" if home != "/" and address.startswith(home) else address


def _ending(address: str, room: int) -> str:
    """Cuts an address at its start, since the end tells one database from another."""
    return address if cell_len(address) <= room else "…" + address[len(address) + 1 - room :]


class ViewTabs(Widget):
    ALLOW_SELECT = False
    auto_links = Reactive(False)
    _chosen = ""

    def show(self, chosen: str) -> None:
        self._chosen = chosen
        self.refresh()

    def render(self) -> Content:
        """With their numbers set close, all nine take exactly 80 columns."""
        spaced = [Content(" ") + Content(" " * gap).join(self._tabs(" ")) for gap in (3, 2, 1)]
        ways = [*spaced, *(Content(" ").join(self._tabs("", named)) for named in (VIEWS, [self._chosen]))]
        return next((way for way in ways if way.cell_length <= self.size.width), ways[-1])

    def _tabs(self, after_number: str, named: Container[str] = VIEWS) -> Iterator[Content]:
        for number, (name, view) in enumerate(VIEWS.items(), 1):
            title = (view.TITLE if name in named else "", "bold underline" if name == self._chosen else "$muted")
            tab = Content.assemble((str(number), "bold $primary"), after_number, title)
            yield tab.stylize(Style.from_meta({"@click": f"screen.view('{name}')"}))


class Banner(Static):
    def show(self, trouble: str | None) -> None:
        self.display = trouble is not None
        if trouble:
            said = prose(" ".join(trouble.split()), limit=300).plain
            self.update(
                Content.assemble(("✗ Cannot read the ledger; trying again. Anything below is old. ", "bold"), said)
            )
