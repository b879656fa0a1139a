"""The views that list ledger rows: all of them, the stalled ones, the reaction log and the outbox."""

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_of
from sagaops.presenting.times import age
from sagaops.tui import keys
from sagaops.tui.keys import Hint
from sagaops.tui.pages.row import describe_row, remark_on
from sagaops.tui.places import STALLED_SCOPES, Go, exactly, instances_of
from sagaops.tui.styled_text import MUTED, cell, short_name, short_title, status_words
from sagaops.tui.views.searchable import Matches, SearchableView
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.table import TableColumn
from sagaops.tui.widgets.toasts import toast
from sagaops.tui.widgets.window import Cell
from sagaops_engine.operating import LazySet, LedgerRow
from sagaops_engine.values import program


class Rows(Matches[LedgerRow]):
    def cells(self, item: LedgerRow, now: datetime) -> tuple[Cell, ...]:
        return (
            (str(item.id), MUTED),
            (age(item.recorded_at, now), MUTED),
            cell(item.saga, MUTED),
            (shown_id(item.correlation_id), ""),
            cell(item.title),
            status_words(status_of(item)),
            cell(*remark_on(item, now)),
        )

    def among(self, items: Sequence[LedgerRow]) -> LazySet[LedgerRow]:
        return self.found().having("row", *(each.id for each in items))

    def reread(self, item: LedgerRow) -> LedgerRow:
        return self.operator.row(item.id)

    def describe(self, item: LedgerRow) -> Description:
        return describe_row(self.operator, self.reread(item))


class Commands(Rows):
    """Command rows. They name who asked for them, since a reaction's own id says nothing to a reader."""

    def cells(self, item: LedgerRow, now: datetime) -> tuple[Cell, ...]:
        number, waited, _, _, _, status, remark = super().cells(item, now)
        asker = "dispatch" if item.saga == item.name else item.saga
        occasion = item.event or (item.correlation_id if item.saga != item.name else "")
        return (
            number,
            waited,
            cell(short_name(asker)),
            cell(occasion, MUTED),
            cell(short_title(item)),
            status,
            remark,
        )


class RowsView(SearchableView[LedgerRow]):
    NOUN, SUBJECT = "row", "rows"
    EXAMPLE = "an id, or: status:failed name:payment_settled age:<1h"
    SOURCE: ClassVar[type[Rows]] = Rows
    KEYS = (keys.READ, *keys.ROWS, *keys.SEARCH, *keys.LIST)
    BINDINGS = keys.bindings(KEYS)
    COLUMNS: ClassVar[Sequence[TableColumn]] = (
        TableColumn("ROW", right=True, needs=96),
        TableColumn("AGE", right=True),
        TableColumn("SAGA", 24, needs=104),
        TableColumn("ID", 24, keeps_end=True),
        TableColumn("NAME", 28),
        TableColumn("STATUS"),
        TableColumn("DETAIL", 0),
    )

    def matches(self, text: str) -> Rows:
        return self.SOURCE(self.operator, self.operator.rows(), text)

    def own_hints(self) -> list[Hint]:
        return [*super().own_hints(), Hint("f", "stop following" if self.is_following else "follow")]

    def action_follow(self) -> None:
        self.is_following = not self.is_following
        self.read()

    def action_instance(self) -> None:
        if (row := self.selected) is not None:
            self.with_sagas(lambda sagas: self._open_instance(row, sagas))

    def _open_instance(self, row: LedgerRow, sagas: list[str]) -> None:
        if row.saga in sagas and row.correlation_id:
            self.post_message(Go(instances_of(row.saga, exactly(row.correlation_id))))
        else:
            toast(self.app, "This row belongs to no instance of a saga or process manager.", "warning")


class EventsView(RowsView):
    NAME, TITLE = "events", "Events"
    PURPOSE = "The ledger itself, with a live tail"
    HELP = """The ledger, newest first. Each row is one piece of work owed to one consumer: an event, a command, a
        compensation, a timer or an operator's request. The detail pane shows what caused the row and what it caused."""
    EMPTY = f"The ledger is empty.\nPublish an event: {program.name} publish EVENT --data JSON"
    SCOPES: ClassVar = {"All": "", "Open": "is:open", "Failing": "is:failing", "Discarded": "status:discarded"}


class StalledView(RowsView):
    NAME, TITLE = "stalled", "Stalled"
    PURPOSE = "Early, late, conflicting and unrouted events"
    HELP = """Events that could not simply run. An early one waits for its state and runs by itself when that comes; an
        orphan's saga has not started. A late one came after its state was left. A conflict is a second copy with
        another payload. Nobody handles an unrouted one. An unwound command raised an error, so its process undid
        its work. To check: steps that were rolled back past and may have had effects, and commands that lay too deep.
        Acknowledge a row once you have dealt with it."""
    EMPTY = "No event is waiting for its state.\nPress ] for the late, conflicting and unrouted ones."
    COUNTS_EVERY_SCOPE = True
    COLUMNS = tuple(each._replace(needs=130) if each.title == "STATUS" else each for each in RowsView.COLUMNS)
    SCOPES: ClassVar = STALLED_SCOPES

    def own_hints(self) -> list[Hint]:
        return [Hint("[ ]", "tabs"), *SearchableView.own_hints(self)]


class CommandsView(RowsView):
    SOURCE = Commands
    EXAMPLE = "status:refused age:<1h payload.number:a1"
    COLUMNS = (
        TableColumn("ROW", right=True, needs=120),
        TableColumn("AGE", right=True),
        TableColumn("ASKED BY", 26),
        TableColumn("FOR", 26, needs=96, keeps_end=True),
        TableColumn("COMMAND", 26),
        TableColumn("STATUS"),
        TableColumn("DETAIL", 0),
    )


class ReactionsView(CommandsView):
    NAME, TITLE, NOUN = "reactions", "Reactions", "reaction"
    PURPOSE = "What each policy did about each event"
    HELP = """The reaction log. A policy or a process manager answers an event with a command, which is then
        delivered, refused by a business rule, or failed. The detail pane has the tree of what caused what. A refused or
        failed reaction can be replayed."""
    EMPTY = "No policy has reacted to an event yet.\nPolicies are declared with Domain.policy."
    SCOPES: ClassVar = {
        "All": "is:reaction",
        "Delivered": "is:reaction status:processed",
        "Refused": "is:reaction status:refused",
        "Failed": "is:reaction status:failed",
    }


class OutboxView(CommandsView):
    NAME, TITLE, NOUN = "outbox", "Outbox", "command"
    PURPOSE = "Commands that are open or in doubt"
    HELP = """Commands that have not come to an end. One is in doubt if it may run only once, had started, and then
        raised or lost its worker. It never runs again by itself: find out whether it happened, and resolve it."""
    EMPTY = "No command is pending, running or in doubt.\nPress 8 for those that have ended."
    COUNTS_EVERY_SCOPE = True
    SCOPES: ClassVar = {
        "All": "is:outbox",
        "Pending": "is:outbox status:pending",
        "Running": "is:outbox status:running",
        "In doubt": "is:outbox status:in_doubt",
    }
