"""Tabs in the border of a pane."""

from collections.abc import Sequence

from rich.cells import cell_len
from textual.content import Content
from textual.style import Style

from sagaops.display import visible

_BETWEEN = " · "
_BORDER = 10


def tabs(names: Sequence[str], chosen: int, action: str, width: int) -> Content:
    """A click on one calls `action` with its number. Those far from the chosen one give way if room is short."""
    labels = [visible(name, limit=40) for name in names]
    first, last = 0, len(labels) - 1
    while first < last and cell_len(_BETWEEN.join(labels[first : last + 1])) > width - _BORDER:
        first, last = (first + 1, last) if chosen - first > last - chosen else (first, last - 1)
    parts = [_tab(labels[n], n == chosen, len(labels) > 1, f"{action}({n})") for n in range(first, last + 1)]
    shown = Content.styled(_BETWEEN, "$line").join(parts)
    return Content.assemble(("… " * (first > 0), "$muted"), shown, (" …" * (last < len(labels) - 1), "$muted"))


def _tab(name: str, is_chosen: bool, has_others: bool, action: str) -> Content:
    style = "$muted" if not is_chosen else "bold underline $primary" if has_others else "bold $primary"
    return Content.styled(name, style).stylize(Style.from_meta({"@click": action}))
