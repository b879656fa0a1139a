"""Who did what, and what came of it."""

from datetime import datetime

from sagaops.presenting.times import relative
from sagaops.tui import keys
from sagaops.tui.keys import Hint
from sagaops.tui.pages.operation import describe_operation
from sagaops.tui.styled_text import MUTED, cell
from sagaops.tui.views.searchable import FilteredView
from sagaops.tui.views.sources import ItemSource
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.table import TableColumn
from sagaops.tui.widgets.window import Cell
from sagaops_engine.operating import Completion, OperationRecord, Operator, Page


class Operations(ItemSource[OperationRecord]):
    def __init__(self, operator: Operator, wanted_id: str | None, search: str) -> None:
        self.operator, self._wanted_id, self._search = operator, wanted_id, search

    def complete(self, text: str, cursor: int | None = None) -> list[Completion]:
        return []

    def where(self, text: str) -> Page[OperationRecord]:
        return self.operator.audit(1, search=text)

    def rank(self, item: OperationRecord) -> int:
        return -item.cursor

    def cells(self, item: OperationRecord, now: datetime) -> tuple[Cell, ...]:
        return (
            (str(item.id), MUTED),
            (relative(item.at, now), MUTED),
            cell(item.actor),
            cell(item.action.replace("_", " "), "bold"),
            cell(item.target),
            (f"{item.taken:,}" if item.taken else "", ""),
            cell(item.reason),
        )

    def page(
        self, limit: int, *, older_than: int | None = None, newer_than: int | None = None
    ) -> Page[OperationRecord]:
        return self.operator.audit(limit, older_than=older_than, newer_than=newer_than, search=self._search)

    def wanted(self) -> OperationRecord | None:
        return self.operator.operation(int(self._wanted_id)) if self._wanted_id else None

    def describe(self, item: OperationRecord) -> Description:
        return describe_operation(self.operator, self.operator.operation(item.id))


class AuditView(FilteredView[OperationRecord]):
    NAME, TITLE = "audit", "Audit"
    PURPOSE = "Who did what, why, and what came of it"
    HELP = """Every action that was taken here, on the command line or through the API, newest first. An action only
        queues work, so the detail pane says what then came of it for each instance."""
    EMPTY = "Nobody has acted on this ledger yet.\nEvery resume, rollback and skip will be listed here."
    EXAMPLE = "words in who, what or why, or an instance's id"
    KEYS = (keys.READ, keys.AUDIT_SEARCH, *keys.LIST)
    COLUMNS = (
        TableColumn("OP", right=True, needs=96),
        TableColumn("WHEN", right=True),
        TableColumn("WHO", 20),
        TableColumn("ACTION"),
        TableColumn("ON", 40),
        TableColumn("TAKEN", right=True, needs=96),
        TableColumn("REASON", 0),
    )

    def filterable(self) -> Operations:
        return self.source()

    def source(self) -> Operations:
        return Operations(self.operator, self.place.key, self.place.filter)

    def why_empty(self) -> str:
        return "No operation has all of these words.\nPress / to change them." if self.place.filter else self.EMPTY

    def hints(self, can_go_back: bool) -> list[Hint]:
        return [keys.TYPING[0], keys.TYPING[-1]] if self._bar.is_typing else super().hints(can_go_back)

    def own_hints(self) -> list[Hint]:
        on_a_row = [Hint("enter", "details"), *self.verb_hints(["withdraw"])]
        return [Hint("/", "search"), *on_a_row * (self.selected is not None)]
