"""A list of instances or rows that can be filtered, marked and acted on."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from textual.app import ComposeResult
from textual.content import Content

from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.selection import Selection, of_items
from sagaops.tui.acting.verbs import verbs_for
from sagaops.tui.background import BackgroundRunner
from sagaops.tui.keys import Hint
from sagaops.tui.places import Go, Place
from sagaops.tui.views.listing import ListingView
from sagaops.tui.views.sources import ItemSource
from sagaops.tui.widgets.filter_bar import Filterable, FilterBar
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.operating import MAX_VALUES, Count, Item, LazySet, Operator, Page, Target

Listed = TypeVar("Listed")

_MOST_MARKS = 1000
_ON_A_ROW = [
    Hint("space", "mark"),
    Hint("a", "mark all"),
    Hint("y", "copy id"),
    Hint("p", "path"),
    Hint("v", "view all"),
]


class Matches(ItemSource[Item]):
    def __init__(self, operator: Operator, everything: LazySet[Item], text: str) -> None:
        self.operator, self.text = operator, text
        self._everything: LazySet[Item] = everything
        self._found: LazySet[Item] | None = None

    def found(self) -> LazySet[Item]:
        if self._found is None:
            self._found = self._everything.where(self.text).or_by_alias() if self.text else self._everything
        return self._found

    def rank(self, item: Item) -> int:
        return -item.cursor

    def page(self, limit: int, *, older_than: int | None = None, newer_than: int | None = None) -> Page[Item]:
        return self.found().page(limit, older_than=older_than, newer_than=newer_than)

    def among(self, items: Sequence[Item]) -> LazySet[Item]:
        """The matches, narrowed to the ids of these."""
        raise NotImplementedError

    def still_matching(self, items: Sequence[Item]) -> list[Target]:
        chunks = (items[start : start + MAX_VALUES] for start in range(0, len(items), MAX_VALUES))
        matching = {target for chunk in chunks for target in self.among(chunk).targets()}
        return [item.as_target for item in items if item.as_target in matching]


class FilteredView(ListingView[Listed]):
    """A list with a filter bar above it."""

    EXAMPLE: ClassVar[str]

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self._bar = FilterBar(self.filterable, self.EXAMPLE)

    def compose(self) -> ComposeResult:
        yield self._bar
        yield from super().compose()

    def filterable(self) -> Filterable:
        raise NotImplementedError

    def open(self, place: Place) -> None:
        self._bar.show(place.filter)
        super().open(place)

    def widen(self) -> None:
        self.open(Place(self.NAME, scope=self.place.scope))

    def edit_filter(self) -> bool:
        self.remove_class("-zoomed")
        self._bar.edit()
        return True

    def on_filter_bar_closed(self, message: FilterBar.Closed) -> None:
        if message.text != self.place.filter:
            self.open(Place(self.NAME, message.text, self.place.scope))
        self.take_focus()


class SearchableView(FilteredView[Item]):
    NOUN: ClassVar[str]
    SCOPES: ClassVar[Mapping[str, str]]
    """The list's tabs, each with the filter that it adds to the user's."""
    COUNTS_EVERY_SCOPE: ClassVar[bool] = False
    KEYS: ClassVar[tuple[keys.Key, ...]] = (keys.READ, *keys.SEARCH, *keys.LIST)
    BINDINGS = keys.bindings(KEYS)

    def __init__(self, operator: Operator, spell_command: SpellCommand) -> None:
        super().__init__(operator, spell_command)
        self._counting = BackgroundRunner(self)
        self._counts: dict[str, Count] = {}
        self._is_seeking_rows = False

    def matches(self, text: str) -> Matches[Item]:
        raise NotImplementedError

    def filterable(self) -> Filterable:
        return self.matches("").found()

    @property
    def scope(self) -> str:
        return self.place.scope or next(iter(self.SCOPES))

    def source(self, scope: str | None = None) -> Matches[Item]:
        return self.matches(f"{self.SCOPES[scope or self.scope]} {self.place.filter}".strip())

    def open(self, place: Place) -> None:
        if place != self.place:
            self._counts, self._is_seeking_rows = {}, False
        super().open(place)

    def reload(self, *, now: bool = False) -> None:
        super().reload(now=now)
        if now or self._counting.is_due:
            sources = {name: self.source(name) for name in (self.SCOPES if self.COUNTS_EVERY_SCOPE else [self.scope])}
            self._counting.ask(partial(_counts, sources), self._take_counts, delay=0.1)

    def _take_counts(self, counts: dict[str, Count]) -> None:
        self._counts = counts
        self.update_title()
        if self._is_seeking_rows and counts:
            self._is_seeking_rows = False
            with_rows = [name for name, count in counts.items() if count.value]
            if with_rows and self.scope not in with_rows and self.display and not self._bar.is_editing:
                self.choose_tab(list(self.SCOPES).index(with_rows[0]))

    def seek_rows(self) -> None:
        self._is_seeking_rows = self.COUNTS_EVERY_SCOPE

    def titles(self) -> tuple[list[str], int]:
        counts = self._counts if self.COUNTS_EVERY_SCOPE and not self.is_stale else {}
        return [f"{name} {counts.get(name, '')}".strip() for name in self.SCOPES], list(self.SCOPES).index(self.scope)

    def notes(self) -> list[Content | None]:
        count, table = self._counts.get(self.scope), self.table
        marked = "all marked" if table.all_marked else table.marks and f"{len(table.marks):,} marked"
        return [
            Content.styled("● following", "bold $success") if self.is_following else None,
            Content.styled(f"● {marked}", "bold $primary") if marked else None,
            *super().notes(),
            Content("counting…" if count is None else f"{count} {self.NOUN}{'' if count.value == 1 else 's'}"),
        ]

    def why_empty(self) -> str:
        if self.place.filter:
            return "Nothing matches this filter.\nPress / to change it."
        return self.EMPTY if self.scope == next(iter(self.SCOPES)) else "There are none.\nPress ] for the next tab."

    def hints(self, can_go_back: bool) -> list[Hint]:
        if self._bar.is_typing:
            return keys.TYPING
        if self._has_marks:
            marked = self.table.marks.values() or [entry.item for entry in self.table.window.entries]
            verbs: list[Hint] = self.verb_hints(dict.fromkeys(verb for item in marked for verb in verbs_for(item)))
            return [*verbs[:2], Hint("space", "mark"), Hint("esc", "unmark"), *verbs[2:]]
        if self.detail.has_focus:
            return super().hints(can_go_back)
        extras: list[Hint] = [] if self.selected is None else _ON_A_ROW
        clear: list[Hint] = [Hint("esc", "clear filter")] * bool(self.place.filter and not can_go_back)
        return [*dict.fromkeys([*super().hints(can_go_back), *clear, Hint("[ ]", "tabs"), *extras])]

    def own_hints(self) -> list[Hint]:
        return [Hint("/", "filter"), *[Hint("enter", "details")] * (self.selected is not None)]

    @property
    def _has_marks(self) -> bool:
        return self.table.all_marked or bool(self.table.marks)

    def selection(self) -> Selection | str:
        self.stop_following()
        if self.table.all_marked:
            source, saga = self.source(), None if self.selected is None else self.selected.saga
            return Selection(f"all that match {source.text}", source.found, saga, noun=self.NOUN)
        if marked := list(self.table.marks.values()):
            return of_items(marked)._replace(targets=partial(self.source().still_matching, marked), marked=len(marked))
        return super().selection()

    def acted(self) -> None:
        self._unmark()
        super().acted()

    def _unmark(self) -> None:
        self.table.marks, self.table.all_marked = {}, False
        self._marks_changed()

    def _marks_changed(self) -> None:
        self.table.refresh()
        self.update_title()
        self.changed()

    def step_back(self) -> bool:
        if super().step_back():
            return True
        had_marks = self._has_marks
        self._unmark()
        return had_marks

    def action_next_tab(self, direction: int) -> None:
        self.choose_tab(list(self.SCOPES).index(self.scope) + direction)

    def choose_tab(self, number: int) -> None:
        counts = self._counts
        self.open(Place(self.NAME, self.place.filter, list(self.SCOPES)[number % len(self.SCOPES)]))
        self._take_counts(counts)
        self.take_focus()

    def action_mark(self) -> None:
        table = self.table
        if table.all_marked:
            toast(self.app, "All that match are marked. Narrow the filter to leave some out, or press Esc.", "warning")
        elif entry := table.window.selected:
            if table.marks.pop(entry.key, None) is None:
                if len(table.marks) == _MOST_MARKS:
                    return toast(self.app, f"At most {_MOST_MARKS:,} can be marked. Filter, and press a.", "warning")
                table.marks[entry.key] = entry.item
            table.action_step(1)
        return self._marks_changed()

    def action_mark_all(self) -> None:
        if not self.source().text:
            return toast(self.app, f"That would be every {self.NOUN}. Press / to filter first.", "warning")
        self.table.marks, self.table.all_marked = {}, not self.table.all_marked
        return self._marks_changed()

    def action_path(self) -> None:
        if (item := self.selected) is not None:
            self.post_message(Go(Place("graph", saga=item.saga, key=item.correlation_id)))


def _counts(sources: Mapping[str, Matches[Any]]) -> dict[str, Count]:
    return {name: source.found().capped_count() for name, source in sources.items()}
