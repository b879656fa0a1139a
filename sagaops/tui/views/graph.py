"""A saga's chain with live counts, one instance's path, or the whole system."""

import re
from functools import partial
from itertools import count
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content

from sagaops.display import visible
from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.selection import Selection, of_place
from sagaops.tui.acting.verbs import verbs_for
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.keys import Hint
from sagaops.tui.pages.graph import (
    SUFFIXES,
    Picture,
    describe_place,
    draw_picture,
    draw_source,
    read_picture,
    source_of,
)
from sagaops.tui.pages.transcripts import transcript_of
from sagaops.tui.places import Place
from sagaops.tui.views.base import View
from sagaops.tui.widgets.detail import DetailPane
from sagaops.tui.widgets.reader import ReaderDialog
from sagaops.tui.widgets.sheet import Sheet, reading
from sagaops.tui.widgets.titles import tabs
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.operating import Operator, SagaInstance

SYSTEM = "system"
_FORMS = (None, *SUFFIXES)


class GraphView(View):
    NAME, TITLE = "graph", "Graph"
    PURPOSE = "Each saga as a diagram, with live counts"
    HELP = """States go down the page, with branches on the left and what undoes each step on the right. The number
        beside a state counts the instances in it, and × counts how often a move was made. A step's p50 and p95 are
        those of the last hour. The last tab draws the whole
        system: events, commands, policies and sagas. For the path of one instance, press p on it in a list."""
    KEYS = keys.GRAPH
    BINDINGS = keys.bindings(KEYS)

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self.sheet = Sheet(id="drawing", classes="pane main")
        self._detail, self._describing = DetailPane(id="state"), BackgroundRunner(self)
        self._place = Place(self.NAME)
        self._picture: Picture | None = None
        self._form: str | None = None

    def compose(self) -> ComposeResult:
        yield Container(self.sheet, self._detail, classes="panes")

    @property
    def place(self) -> Place:
        return self._place

    @property
    def selected(self) -> SagaInstance | None:
        return self._picture.instance if self._picture else None

    def open(self, place: Place) -> None:
        if place != self._place:
            self._place, self._picture = place, None
            self.sheet.show(reading, anew=True)
            self.sheet.border_title = None
            self._detail.clear()
            self._describing.drop()
        self.reload(now=True)

    def read(self) -> None:
        place = self._place
        self.runner.ask(partial(read_picture, self.operator, place.saga, place.key, place.scope == SYSTEM), self._take)

    def _take(self, picture: Picture) -> None:
        is_new, self._picture = self._picture is None, picture
        self._draw(picture, is_new)
        if not self._describing.busy:
            self._describe()

    def _draw(self, picture: Picture, anew: bool) -> None:
        draw = partial(draw_source, picture, self._form) if self._form else partial(draw_picture, picture)
        self.sheet.show(draw, anew=anew, landing=picture.landing)
        width = self.sheet.outer_size.width
        if picture.instance:
            self.sheet.border_title = tabs([f"Path of {picture.diagram.title}"], 0, "focus", width)
        else:
            self.sheet.border_title = tabs([*picture.sagas, "System"], picture.number, "screen.tab", width)
        self.sheet.border_subtitle = Content(f"{self._form} source" if self._form else picture.legend)
        self.changed()

    def _describe(self) -> None:
        if self._picture and self._detail.display:
            place = None if self._picture.instance else self.sheet.place
            work = partial(describe_place, self.operator, self._picture, place, self.spell_command)
            self._detail.expect(place)
            self._describing.ask(work, partial(self._detail.describe, place), delay=0.05)
        else:
            self._describing.drop()

    def on_sheet_cursor_moved(self) -> None:
        self._describe()

    def hints(self, can_go_back: bool) -> list[Hint]:
        following = _FORMS[(_FORMS.index(self._form) + 1) % len(_FORMS)]
        return [
            *self.verb_hints(verbs_for(self.selected)),
            *[Hint("enter", "open")] * bool(self.sheet.place),
            *[Hint("esc", "back")] * can_go_back,
            Hint("[ ]", "sagas"),
            Hint("m", following or "drawing"),
            Hint("c", "copy"),
            Hint("s", "save"),
        ]

    def selection(self) -> Selection | str:
        if self.selected:
            return super().selection()
        return self.sheet.cursor_warning() or of_place(self.operator, self.sheet.place) or super().selection()

    def widen(self) -> None:
        self.open(self._place._replace(key=None))

    def choose_tab(self, number: int) -> None:
        if self._picture:
            places = [*(Place(self.NAME, saga=saga) for saga in self._picture.sagas), Place(self.NAME, scope=SYSTEM)]
            self.open(places[number % len(places)])

    def action_next_tab(self, direction: int) -> None:
        if self._picture:
            self.choose_tab(self._picture.number + direction)

    def action_next_form(self) -> None:
        self._form = _FORMS[(_FORMS.index(self._form) + 1) % len(_FORMS)]
        if self._picture:
            self._draw(self._picture, anew=True)

    def action_view_all(self) -> None:
        if instance := self.selected:
            self.app.push_screen(ReaderDialog(partial(transcript_of, self.operator, instance), self._detail.section))

    def action_copy(self) -> None:
        if self._picture:
            form = self._form or "Mermaid"
            self.app.copy_to_clipboard(source_of(self._picture.diagram, form))
            toast(self.app, f"Sent the {form} source to the terminal's clipboard.")

    def action_save(self) -> None:
        if self._picture:
            form, diagram = self._form or "Mermaid", self._picture.diagram
            try:
                toast(self.app, f"Saved {_save(diagram.title, SUFFIXES[form], source_of(diagram, form))}")
            except OSError as error:
                toast(self.app, f"Cannot save in the current folder: {error.strerror}. Press c to copy.", "error")


def _save(title: str, suffix: str, text: str) -> Path:
    """Saves the diagram's source, never over another file."""
    stem = re.sub(r"[^\w-]+", "-", visible(title, limit=60)).strip("-") or "graph"
    names = (Path(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in count(1))
    path = next(name for name in names if not name.exists()).absolute()
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return path
