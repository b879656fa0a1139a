"""Instances of sagas and process managers."""

from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import ClassVar

from sagaops.display import visible
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import condition_for_people, instance_remark
from sagaops.presenting.times import age, relative
from sagaops.tui import keys
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.keys import Hint
from sagaops.tui.pages.instance import describe_instance
from sagaops.tui.styled_text import MUTED, cell, status_words
from sagaops.tui.views.searchable import Matches, SearchableView
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.table import TableColumn
from sagaops.tui.widgets.window import Cell
from sagaops_engine.operating import InstanceSet, LazySet, Operator, Page, SagaInstance, SortOrder, parse, sorted_cursor
from sagaops_engine.values import program

_ORDERS: dict[SortOrder | None, str] = {None: "IDLE", "deadline": "DEADLINE ▲", "idle": "IDLE ▼"}
"""In the order that `o` goes through them, each with the title of the column of times."""


class Instances(Matches[SagaInstance]):
    def __init__(self, operator: Operator, text: str, spell_command: SpellCommand, order: SortOrder | None) -> None:
        super().__init__(operator, operator.instances(), text)
        self._spell_command, self._order = spell_command, order

    def rank(self, item: SagaInstance) -> int:
        return -(sorted_cursor(item, self._order) if self._order else item.cursor)

    def page(self, limit: int, *, older_than: int | None = None, newer_than: int | None = None) -> Page[SagaInstance]:
        found = self.found()
        assert isinstance(found, InstanceSet)
        listed = found.sorted_by(self._order) if self._order else found
        return listed.page(limit, older_than=older_than, newer_than=newer_than)

    def key(self, item: SagaInstance) -> Hashable:
        """Its rank changes when a worker first takes it."""
        return item.saga, item.correlation_id

    def cells(self, item: SagaInstance, now: datetime) -> tuple[Cell, ...]:
        return (
            (shown_id(item.correlation_id), ""),
            (visible(item.saga), MUTED),
            cell(item.state) if item.state else ("not started", MUTED),
            status_words(condition_for_people(item)),
            (relative(item.deadline, now) if self._order == "deadline" else age(item.active_at, now), MUTED),
            cell(*instance_remark(item, now, MUTED)),
        )

    def wanted(self) -> SagaInstance | None:
        """`ORDER-42` also matches ORDER-420, but the cursor goes to the one that was typed."""
        clauses = parse(self.text) if self.text else []
        typed = [each.values[0].text for each in clauses if each.field.text == "id" and not each.negated]
        return next(iter(self.found().having("id:=", typed[0]).page(1).items), None) if typed else None

    def among(self, items: Sequence[SagaInstance]) -> LazySet[SagaInstance]:
        return self.found().having("id:=", *(each.correlation_id for each in items))

    def reread(self, item: SagaInstance) -> SagaInstance:
        return item.refresh()

    def describe(self, item: SagaInstance) -> Description:
        return describe_instance(self.operator, item.refresh(), self._spell_command)


class InstancesView(SearchableView[SagaInstance]):
    NAME, TITLE, NOUN, SUBJECT = "instances", "Instances", "instance", "instances"
    PURPOSE = "Each run of a saga, and why it is where it is"
    HELP = """Each line is one run of a saga or process manager, newest first. A suspended one has a failed step and
        waits for you. A stalled one holds an event that came too early. The detail pane says why the instance is where
        it is, and what would move it on."""
    EMPTY = f"No saga has started yet.\nPublish a start event, and run: {program.name} worker"
    EXAMPLE = "an id or alias, or: is:suspended idle:>2h context.customer_id:881"
    SCOPES: ClassVar = {
        "All": "",
        "Suspended": "is:suspended",
        "Retrying": "is:retrying",
        "Stalled": "is:stalled",
        "Active": "is:active",
        "Finished": "is:finished",
    }
    KEYS = (*SearchableView.KEYS, keys.SORT)
    BINDINGS = keys.bindings(KEYS)
    COLUMNS = (
        TableColumn("ID", 36, keeps_end=True),
        TableColumn("SAGA", 24, needs=96),
        TableColumn("STATE", 24),
        TableColumn("CONDITION"),
        TableColumn("IDLE", right=True),
        TableColumn("DETAIL", 0),
    )

    _order: SortOrder | None = None

    def matches(self, text: str) -> Instances:
        return Instances(self.operator, text, self.spell_command, self._order)

    def own_hints(self) -> list[Hint]:
        return [*super().own_hints(), Hint("o", "sort")]

    def action_next_order(self) -> None:
        orders = list(_ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        title = _ORDERS[self._order]
        self.table.columns = [each._replace(title=title) if each.title == "IDLE" else each for each in self.COLUMNS]
        marks = self.table.marks, self.table.all_marked
        self.table.clear()
        self.table.marks, self.table.all_marked = marks
        self.action_jump("first")
