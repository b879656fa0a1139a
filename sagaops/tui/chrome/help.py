"""What `?` shows: the view's own words and keys, then those of every view."""

from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.chrome.glossary import CONDITIONS
from sagaops.tui.keys import EVERYWHERE
from sagaops.tui.pages.layout import grid
from sagaops.tui.styled_text import KEY, MUTED, badge
from sagaops.tui.views.base import View
from sagaops.tui.widgets.dialog import Dialog, frame
from sagaops_engine.operating import FIELDS

_SYNTAX = "All terms must hold. A bare word is the start of an id, a comma means or, and a leading minus means not."


class HelpDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,q,enter", "leave"),
        Binding("j", "scroll(1)"),
        Binding("k", "scroll(-1)"),
    ]

    def __init__(self, view: View) -> None:
        super().__init__()
        self._view = view

    def compose(self) -> ComposeResult:
        with frame(self._view.TITLE) as box:
            box.border_subtitle = "↑↓ scroll · esc close"
            yield VerticalScroll(Static(Group(*self._parts())))

    def _parts(self) -> Iterator[RenderableType]:
        view = self._view
        yield Text(" ".join(cleandoc(view.HELP).split()))
        yield from _section("In this view", ((key.label, key.help) for key in view.KEYS))
        if not view.operator.read_only:
            actions = ((f"{verb.key} {verb.word}", verb.help) for verb in VERBS.values())
            yield from _section("Actions, which all ask first", actions)
        yield from _section("Everywhere", ((key.label, key.help) for key in EVERYWHERE))
        yield Text("\nWords", "bold")
        yield grid((badge(word), Text(meaning)) for word, meaning in CONDITIONS.items())
        if view.SUBJECT:
            yield from _section("Filters", ((f"{name}:", text) for name, text in FIELDS[view.SUBJECT].items()))
            yield Text(_SYNTAX, MUTED)

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)


def _section(title: str, keys: Iterable[tuple[str, str]]) -> Iterator[RenderableType]:
    yield Text(f"\n{title}", "bold")
    yield grid((Text(key.ljust(14), KEY), Text(meaning)) for key, meaning in keys)
