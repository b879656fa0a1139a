"""The footer: the keys that apply now."""

from collections.abc import Sequence

from textual.content import Content
from textual.reactive import Reactive
from textual.style import Style
from textual.widget import Widget

from sagaops.tui.keys import TYPING, Hint

_ALWAYS = (Hint(":", "commands"), Hint("?", "help"), Hint("q", "quit"))
_GAP = Content("  ")


class KeyBar(Widget):
    """Shows key hints, most useful first. Those that do not fit are left to the help, but never an action."""

    ALLOW_SELECT = False
    auto_links = Reactive(False)
    _hints: Sequence[Hint] = ()
    _height = 1
    """It does not shrink while a view is shown, so that moving the cursor does not shake the list."""

    def show(self, hints: Sequence[Hint]) -> None:
        if hints != self._hints:
            self._hints = hints
            self._fit()

    def reset_height(self) -> None:
        self._height = 1
        self._fit()

    def on_resize(self) -> None:
        self._fit()

    def _fit(self) -> None:
        if self.size.width:
            self._height = max(self._height, len(self._lines()))
            self.styles.height = self._height
        self.refresh()

    def render(self) -> Content:
        return Content("\n").join(self._lines())

    def _lines(self) -> list[Content]:
        """One line if the actions fit on it. Otherwise they have the lower lines to themselves."""
        hints, width = self._hints, self.size.width
        is_typing = any(hint in TYPING for hint in hints)
        right = _joined(() if is_typing else _ALWAYS if width >= 100 else _ALWAYS[1:])
        room = max(width - right.cell_length, 0)
        shown, actions = _fitting(hints, room - len(_GAP)), [hint for hint in hints if hint.is_action]
        below: list[Content] = []
        if self._height > 1 or not all(hint in shown for hint in actions):
            shown = _fitting([hint for hint in hints if not hint.is_action], room - len(_GAP))
            while actions:
                line = _fitting(actions, width) or actions[:1]
                below.append(_joined(line))
                actions = actions[len(line) :]
        return [_joined(shown).truncate(room, pad=True) + right, *below]


def _fitting(hints: Sequence[Hint], room: int) -> list[Hint]:
    shown = list(hints)
    while shown and _joined(shown).cell_length > room:
        shown.pop()
    return shown


def _joined(hints: Sequence[Hint]) -> Content:
    return _GAP.join(map(_drawn, hints))


def _drawn(hint: Hint) -> Content:
    drawn = Content.assemble((hint.key, "bold $primary"), " ", hint.meaning)
    return drawn.stylize(Style.from_meta({"@click": f"app.simulate_key({hint.pressed!r})"}))
