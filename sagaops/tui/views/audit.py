"""Who did what, and what came of it."""

from datetime import datetime

from sagaops.presenting.times import relative
from sagaops.tui.acting.selection import Selection, of_operation
from sagaops.tui.keys import Hint
from sagaops.tui.pages.operation import describe_operation
from sagaops.tui.pages.transcripts import operation_transcript
from sagaops.tui.styled_text import MUTED, cell
from sagaops.tui.views.listing import ListingView
from sagaops.tui.views.sources import ItemSource
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.reader import Transcript
from sagaops.tui.widgets.table import TableColumn
from sagaops.tui.widgets.window import Cell
from sagaops_engine.operating import OperationRecord, Operator, Page


class Operations(ItemSource[OperationRecord]):
    def __init__(self, operator: Operator, wanted_id: str | None) -> None:
        self.operator, self._wanted_id = operator, wanted_id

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
        return self.operator.audit(limit, older_than=older_than, newer_than=newer_than)

    def wanted(self) -> OperationRecord | None:
        return self.operator.operation(int(self._wanted_id)) if self._wanted_id else None

    def describe(self, item: OperationRecord) -> Description:
        return describe_operation(self.operator, self.operator.operation(item.id))

    def transcribe(self, item: OperationRecord) -> Transcript:
        return operation_transcript(item, self.operator.outcomes(item.id))


class AuditView(ListingView[OperationRecord]):
    NAME, TITLE = "audit", "Audit"
    PURPOSE = "Who did what, why, and what came of it"
    HELP = """Every action that was taken here, on the command line or through the API, newest first. An action only
        queues work, so the detail pane says what then came of it for each instance."""
    EMPTY = "Nobody has acted on this ledger yet.\nEvery resume, rollback and skip will be listed here."
    COLUMNS = (
        TableColumn("OP", right=True, needs=96),
        TableColumn("WHEN", right=True),
        TableColumn("WHO", 20),
        TableColumn("ACTION"),
        TableColumn("ON", 40),
        TableColumn("TAKEN", right=True, needs=96),
        TableColumn("REASON", 0),
    )

    def source(self) -> Operations:
        return Operations(self.operator, self.place.key)

    def own_hints(self) -> list[Hint]:
        return [Hint("enter", "details"), *self.verb_hints(["withdraw"])] * (self.selected is not None)

    def selection(self) -> Selection | str:
        return super().selection() if self.selected is None else of_operation(self.operator, self.selected.id)
