"""The command palette: every view and every action, by name."""

from collections.abc import Iterator
from functools import partial

from textual.await_complete import AwaitComplete
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.keys import EVERYWHERE, FIND
from sagaops.tui.views.catalog import VIEWS


def _commands(can_act: bool) -> Iterator[tuple[str, str, str, str]]:
    if can_act:
        yield from ((verb.title, verb.key, verb.help, f"act('{name}')") for name, verb in VERBS.items())
    for number, (name, view) in enumerate(VIEWS.items(), 1):
        yield f"Go to {view.TITLE}", str(number), view.PURPOSE, f"view('{name}')"
    for key in (FIND, *EVERYWHERE):
        yield from ((key.title, key.label, key.help, action) for action in key.actions.values() if key.title)


def _line(title: Content, key: str, purpose: str) -> Content:
    return Content.assemble((key.rjust(2), "bold $primary"), "  ", title.truncate(21, pad=True), (purpose, "$muted"))


class PaletteCommands(Provider):
    CAN_ACT = True

    async def discover(self) -> Hits:
        for title, key, purpose, action in _commands(self.CAN_ACT):
            yield DiscoveryHit(_line(Content(title), key, purpose), partial(self.screen.run_action, action), title)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for title, key, purpose, action in _commands(self.CAN_ACT):
            if score := matcher.match(title):
                line = _line(matcher.highlight(title), key, purpose)
                yield Hit(score, line, partial(self.screen.run_action, action), title)


class ReadOnlyCommands(PaletteCommands):
    CAN_ACT = False


class Palette(CommandPalette):
    def __init__(self, *, read_only: bool) -> None:
        super().__init__([ReadOnlyCommands if read_only else PaletteCommands], placeholder="Find a view or an action…")

    def dismiss(self, result: None = None) -> AwaitComplete:
        """Textual's own palette closes twice if Enter is pressed twice, and the second time is a crash."""
        return super().dismiss() if self.is_active else AwaitComplete()
