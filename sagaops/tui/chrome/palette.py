"""The command palette: every view, action and profile by its name, and any instance by its id."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from textual.await_complete import AwaitComplete
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from sagaops.display import visible
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.keys import EVERYWHERE, FIND
from sagaops.tui.places import Go, Place, instances_of
from sagaops.tui.views.catalog import VIEW_KEYS, VIEWS
from sagaops_engine.operating import MAX_LENGTH, quote

_BELOW_ANY_MATCH = 1e-6


class PaletteEntry(NamedTuple):
    title: str
    key: str
    purpose: str
    run: Callable[[], object]


def _line(title: Content, entry: PaletteEntry) -> Content:
    name = title.truncate(max(21, title.cell_length + 2), pad=True)
    return Content.assemble((entry.key.rjust(2), "bold $primary"), "  ", name, (entry.purpose, "$muted"))


class PaletteCommands(Provider):
    def _entries(self) -> Iterator[PaletteEntry]:
        palette = next(screen for screen in self.app.screen_stack if isinstance(screen, Palette))

        def running(action: str) -> Callable[[], object]:
            return partial(self.screen.run_action, action)

        for name, verb in () if palette.read_only else VERBS.items():
            yield PaletteEntry(verb.title, verb.key, verb.help, running(f"act('{name}')"))
        for name, view in VIEWS.items():
            yield PaletteEntry(f"Go to {view.TITLE}", VIEW_KEYS[name], view.PURPOSE, running(f"view('{name}')"))
        for name, switch in palette.switches.items():
            yield PaletteEntry(f"Profile {visible(name)}", "", "Switch to its ledger", switch)
        for key in (FIND, *EVERYWHERE):
            for action in key.actions.values() if key.title else ():
                yield PaletteEntry(key.title, key.label, key.help, running(action))

    def _jumps(self, typed: str) -> Iterator[PaletteEntry]:
        """They are offered unseen, so that typing never waits for the database."""

        def going(place: Place) -> Callable[[], object]:
            return partial(self.screen.post_message, Go(place))

        shown = visible(typed, limit=40)
        if re.fullmatch("[0-9a-f]{8}", typed):
            yield PaletteEntry(f"Open group {shown}", "", "A failure group", going(Place("failures", key=typed)))
        yield PaletteEntry(
            f"Open {shown}", "", "An instance's id or alias", going(instances_of(None, f"id:{quote(typed)}"))
        )

    async def discover(self) -> Hits:
        for entry in self._entries():
            yield DiscoveryHit(_line(Content(entry.title), entry), entry.run, entry.title)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for entry in self._entries():
            if score := matcher.match(entry.title):
                yield Hit(score, _line(matcher.highlight(entry.title), entry), entry.run, entry.title)
        for position, entry in enumerate(self._jumps(query.strip()[: MAX_LENGTH // 4]), 1):
            yield Hit(_BELOW_ANY_MATCH / position, _line(Content(entry.title), entry), entry.run, entry.title)


class Palette(CommandPalette):
    def __init__(self, switches: Mapping[str, Callable[[], object]], *, read_only: bool) -> None:
        super().__init__([PaletteCommands], placeholder="An id, a view, an action or a profile…")
        self.switches, self.read_only = switches, read_only

    def dismiss(self, result: None = None) -> AwaitComplete:
        """Textual's own palette closes twice if Enter is pressed twice, and the second time is a crash."""
        return super().dismiss() if self.is_active else AwaitComplete()
