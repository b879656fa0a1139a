"""The base class of the views."""

from collections.abc import Iterable
from typing import Any, ClassVar

from textual.containers import Vertical
from textual.message import Message

from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.selection import Selection, of_item
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.keys import Hint, Key
from sagaops.tui.places import Place
from sagaops_engine.operating import Operator, Overview, Subject

UNKNOWN = "Not known until the ledger answers."


class View(Vertical):
    NAME: ClassVar[str]
    TITLE: ClassVar[str]
    PURPOSE: ClassVar[str]
    """One line, for the command palette."""
    HELP: ClassVar[str]
    KEYS: ClassVar[tuple[Key, ...]] = ()
    SUBJECT: ClassVar[Subject | None] = None
    """What its filter is about, if it has one."""

    class Changed(Message):
        """Posted when the view's data or keys have changed."""

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__()
        self.operator, self.spell_command = operator, spell_command
        self.runner = BackgroundRunner(self)
        """Its main request, whose age the header shows."""

    @property
    def place(self) -> Place:
        """The current place. Opening it again changes nothing."""
        return Place(self.NAME)

    def open(self, place: Place) -> None:
        self.reload(now=True)

    def leave(self) -> None:
        """Cancels any request whose result would open another view."""

    def reload(self, *, now: bool = False) -> None:
        if now or self.runner.is_due:
            self.read()

    def read(self) -> None:
        raise NotImplementedError

    @property
    def is_stale(self) -> bool:
        return self.has_class("-stale")

    def set_stale(self, is_stale: bool) -> None:
        """While the ledger cannot be read, what was last read is dimmed, and no verdict is shown."""
        if is_stale != self.is_stale:
            self.set_class(is_stale, "-stale")
            self.draw_verdict()

    def draw_verdict(self) -> None:
        """Draws what the view concludes, such as that nothing is failing, or `UNKNOWN` while it is stale."""

    def changed(self) -> None:
        self.post_message(self.Changed())

    def take_focus(self) -> None:
        self.screen.set_focus(self.query(".main").first())

    def hints(self, can_go_back: bool) -> list[Hint]:
        raise NotImplementedError

    def verb_hints(self, verbs: Iterable[str]) -> list[Hint]:
        offered = () if self.operator.read_only else verbs
        return [Hint(VERBS[name].key, VERBS[name].word, is_action=True) for name in offered]

    @property
    def selected(self) -> Any:
        """The `Selectable` that the cursor is on, or None."""
        return None

    def selection(self) -> Selection | str:
        """What an action applies to, or else a sentence that says why there is nothing."""
        if self.selected is None:
            return "There is nothing to act on here. Choose an instance, a row or a failure group."
        return of_item(self.operator, self.selected)

    def choose_tab(self, number: int) -> None:
        """For a view that has tabs. A number past either end wraps around."""

    @property
    def overview(self) -> Overview | None:
        """One that the view has read anyway, which spares the header its own."""
        return None

    def seek_rows(self) -> None:
        """Leaves an empty tab for the first one that has rows, once that is known."""

    def acted(self) -> None:
        self.reload(now=True)

    def step_back(self) -> bool:
        """Handles Escape within the view, and returns whether there was anything to go back from."""
        return False

    def widen(self) -> None:
        """Drops whatever narrows the view."""

    def edit_filter(self) -> bool:
        return False
