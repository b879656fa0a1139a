"""Instances of sagas and process managers."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import ClassVar

from sagaops.display import visible
from sagaops.presenting.labels import shown_id
from sagaops.presenting.times import age, relative
from sagaops.tui.acting.verbs import verbs_for_instance
from sagaops.tui.ink import MUTED, cell, status_words
from sagaops.tui.pages.instance import describe_instance
from sagaops.tui.views.searchable import Matches, Searchable
from sagaops.tui.widgets.detail import Description
from sagaops.tui.widgets.table import Column
from sagaops.tui.widgets.window import Cell
from sagaops_engine.errors import InputError, NotFoundError
from sagaops_engine.operating.filters.syntax import parse
from sagaops_engine.operating.records import SagaInstance


class Instances(Matches[SagaInstance]):
    def cells(self, item: SagaInstance, now: datetime) -> tuple[Cell, ...]:
        return (
            (shown_id(item.correlation_id), ""),
            (visible(item.saga), MUTED),
            cell(item.state) if item.state else ("not started", MUTED),
            status_words(item.condition),
            (age(item.active_at, now), MUTED),
            _remark(item, now),
        )

    def wanted(self) -> SagaInstance | None:
        """`ORDER-42` also matches ORDER-420, but the cursor goes to the one that was typed."""
        clauses = parse(self.text) if self.text else []
        for clause in clauses:
            if clause.field.text == "id" and not clause.negated:
                with suppress(NotFoundError, InputError):
                    found = self.operator.instances().where(self.text).find_by_correlation(clause.values[0].text)
                    return found if found and found.cursor else None
        return None

    def reread(self, item: SagaInstance) -> SagaInstance:
        return item.refresh()

    def describe(self, item: SagaInstance) -> Description:
        return describe_instance(item.refresh(), self.operator.now(), can_act=not self.operator.read_only)


def _remark(instance: SagaInstance, now: datetime) -> Cell:
    if instance.stranded and not instance.error:
        return cell(f"the code lacks {instance.stranded}")
    if instance.error or instance.reason:
        return cell(instance.error or instance.reason)
    return f"deadline {relative(instance.deadline, now)}" if instance.deadline else "", MUTED


class InstancesView(Searchable[SagaInstance]):
    NAME, TITLE, NOUN, SUBJECT = "instances", "Instances", "instance", "instances"
    PURPOSE = "Each run of a saga, and why it is where it is"
    HELP = """Each line is one run of a saga or process manager, newest first. A suspended one has a failed step and
        waits for you. A stalled one holds an event that came too early. The detail pane says why the instance is where
        it is, and what would move it on."""
    EMPTY = "No saga has started yet.\nPublish a start event, and run: sagaops worker"
    EXAMPLE = "an id, or: is:suspended idle:>2h context.customer_id:881"
    KEYS = (("enter", "Read about this one"), *Searchable.KEYS)
    SCOPES: ClassVar = {
        "All": "",
        "Suspended": "is:suspended",
        "Retrying": "is:retrying",
        "Stalled": "is:stalled",
        "Active": "is:active",
        "Finished": "is:finished",
    }
    COLUMNS = (
        Column("ID", 36),
        Column("SAGA", 24, needs=96),
        Column("STATE", 24),
        Column("CONDITION"),
        Column("IDLE", right=True),
        Column("DETAIL", 0),
    )

    def matches(self, text: str) -> Instances:
        return Instances(self.operator, self.operator.instances(), text)

    def verbs(self, item: SagaInstance) -> Sequence[str]:
        return verbs_for_instance(item)
