"""The first line of every view: which ledger this is, its workers, lag and alerts, and the age of the data."""

import os
import time
from collections.abc import Iterator

from rich.cells import cell_len
from textual.content import Content
from textual.widget import Widget

from sagaops.display import visible
from sagaops.presenting.labels import label
from sagaops.presenting.times import brief
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.pages.attention import ALERT_CONDITIONS
from sagaops_engine.operating import Operator, Overview, Thresholds, rollback_waves
from sagaops_engine.values.text import counted

_STALE_SECONDS = 10
_SHORTEST_ADDRESS = 16
_TONES = {"bad": "bold $error", "warning": "$warning"}
_GAP = Content("  ")


class TopBar(Widget):
    def __init__(self, operator: Operator, profile: str | None) -> None:
        super().__init__()
        self._operator, self._profile = operator, profile
        self._address = visible(_from_home(operator.address))
        self._runner = BackgroundRunner(self)
        self._overview: Overview | None = None
        self._age: float | None = None
        self._is_cut_off = False
        self.set_class(self._is_production and not operator.read_only, "-dangerous")

    @property
    def _is_production(self) -> bool:
        return "prod" in (self._profile or "").lower().replace("preprod", "").replace("nonprod", "")

    def reload(self, *, now: bool = False) -> None:
        if now or self._runner.is_due:
            # A failure only takes the numbers away. The view's own question raises the banner.
            self._runner.ask(self._operator.overview, self.show_overview, lambda _: self.show_overview(None))

    def show_overview(self, overview: Overview | None) -> None:
        if overview is not self._overview:
            self._overview = overview
            self.refresh()

    def show(self, answered_at: float | None, is_cut_off: bool) -> None:
        age = None if answered_at is None else int(time.monotonic() - answered_at)
        if (age, is_cut_off) != (self._age, self._is_cut_off):
            self._age, self._is_cut_off = age, is_cut_off
            self.refresh()

    def render(self) -> Content:
        """The fullest wording that leaves room for the address. Where none does, a profile's name stands for it."""
        name, width = self._badge(), self.size.width
        ways = [_GAP + _GAP.join(self._parts(brevity)) + Content(" ") for brevity in range(4)]
        needed = name.cell_length + 1 + (0 if self._profile and width < 100 else _SHORTEST_ADDRESS)
        right = next((way for way in ways if needed + way.cell_length <= width), ways[-1])
        room = max(width - name.cell_length - right.cell_length - 1, 0)
        address = Content(_ending(self._address, room) if room >= 8 else "").truncate(room, pad=True)
        return Content.assemble(name, " ", address, right)

    def _badge(self) -> Content:
        name = visible(self._profile or "sagaops", limit=20)
        if self.has_class("-dangerous"):
            return Content.styled(f" ! {name.upper()} · WRITABLE ", "bold $background on $error")
        badge = Content.styled(f" {name} ", "bold $background on $primary")
        return badge + Content.styled(" read-only" if self._operator.read_only else " writable", "$muted")

    def _parts(self, brevity: int) -> Iterator[Content]:
        if self._overview and not self._is_cut_off:
            yield from _pace(self._overview)
            yield from _alerts(self._overview.without_muted(), brevity)
        is_fresh = not self._is_cut_off and self._age is not None and self._age <= _STALE_SECONDS
        if not (is_fresh and brevity):
            yield self._freshness()

    def _freshness(self) -> Content:
        said = "no data yet" if self._age is None else f"updated {brief(self._age)} ago"
        if self._is_cut_off:
            return Content.styled(f"✗ {said}", "bold $error")
        if self._age is not None and self._age > _STALE_SECONDS:
            return Content.styled(f"! {said}", "bold $warning")
        return Content.styled(said, "$muted")


def _pace(overview: Overview) -> Iterator[Content]:
    live, lag = overview.live_workers, overview.lag or 0
    yield (
        Content.styled(f"● {counted(live, 'worker')}", "$success")
        if live
        else Content.styled("! 0 workers", "$warning")
    )
    yield Content.styled(f"lag {brief(lag)}", "bold $warning" if lag > (Thresholds().lag or 0) else "$muted")


def _alerts(overview: Overview, brevity: int) -> Iterator[Content]:
    """The worst first. With `brevity` 2 only that one keeps its word, and with 3 only two are left."""
    found = [(label(name), f"{count:,}") for name in ALERT_CONDITIONS if (count := getattr(overview, name))]
    if down := sum(service.is_down for service in overview.services):
        found.insert(0, (label("down")._replace(words="service down" if down == 1 else "services down"), str(down)))
    if any(rollback_waves(overview, Thresholds())):
        found.append((label("failed")._replace(words="rolled back"), f"{sum(each.count for each in overview.waves):,}"))
    found.sort(key=lambda each: each[0].tone != "bad")
    for position, (shown, count) in enumerate(found[:2] if brevity > 2 else found):
        word = f" {shown.words}" if brevity < 2 or position == 0 else ""
        yield Content.styled(f"{shown.sign} {count}{word}", _TONES[shown.tone])


def _from_home(address: str) -> str:
    home = os.path.expanduser("~/")  # noqa: PTH111  Unlike Path.home, it copes with a user who has none.
    return f"~/{address.removeprefix(home)}" if home != "/" and address.startswith(home) else address


def _ending(address: str, room: int) -> str:
    """Cuts an address at its start, since the end tells one database from another."""
    return address if cell_len(address) <= room else "…" + address[len(address) + 1 - room :]
