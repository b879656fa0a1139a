"""The footer: the keys that apply now."""

from collections.abc import Sequence

from textual.content import Content
from textual.reactive import Reactive
from textual.style import Style
from textual.widget import Widget

from sagaops.tui.keys import Hint

_ALWAYS = (Hint(":", "commands"), Hint("?", "help"), Hint("q", "quit"))
_GAP = Content("  ")


class KeyBar(Widget):
    """Shows key hints, most useful first. Those that do not fit are left to the help."""

    ALLOW_SELECT = False
    auto_links = Reactive(False)
    _hints: Sequence[Hint] = ()

    def show(self, hints: Sequence[Hint]) -> None:
        if hints != self._hints:
            self._hints = hints
            self.refresh()

    def render(self) -> Content:
        is_typing = any(hint.while_typing for hint in self._hints)
        always = () if is_typing else _ALWAYS if self.size.width >= 100 else _ALWAYS[1:]
        right, shown = _GAP.join(map(_drawn, always)), [_drawn(hint) for hint in self._hints]
        room = self.size.width - right.cell_length
        while shown and _GAP.join(shown).cell_length + len(_GAP) > room:
            shown.pop()
        return _GAP.join(shown).truncate(max(room, 0), pad=True) + right


def _drawn(hint: Hint) -> Content:
    drawn = Content.assemble((hint.key, "bold $primary"), " ", hint.meaning)
    return drawn.stylize(Style.from_meta({"@click": f"app.simulate_key({hint.pressed!r})"}))
