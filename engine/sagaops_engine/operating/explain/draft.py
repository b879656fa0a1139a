"""An explanation while it is being written."""

from typing import Any

from sagaops_engine.decisions.children import starts_a_child
from sagaops_engine.decisions.rows import Kind, Row, Status
from sagaops_engine.definitions.model import CHILDREN
from sagaops_engine.operating.actions.registry import Action, ActionName
from sagaops_engine.operating.explain.advice import NextStep, action_step
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import moment
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import Micros

MOST_ROWS = 5
"""Of one kind, so many get a sentence each."""


def _refused_leg_just_taken(rows: list[Row]) -> Row | None:
    """The row of the REFUSED leg, if that is what brought the instance to its state."""
    moves = [row for row in rows if row.target and row.target != row.source]
    last = max(moves, key=lambda row: row.sequence or 0, default=None)
    return last if last and last.detail.refused_in and last.status == Status.PROCESSED else None


class Draft:
    """Holds the instance and its rows, and collects sentences and next steps."""

    def __init__(self, session: OperatorSession, snapshot: Snapshot, stored: reading.StoredInstance) -> None:
        self.session, self.snapshot = session, snapshot
        self.instance, self.rows = reading.with_rows(snapshot, stored)
        self.outline = snapshot.outline(self.instance.saga)
        self.state = self.instance.state and snapshot.current_name(self.instance.saga, self.instance.state)
        self.head = self.instance.head
        self.due = [row for row in self.instance.open_rows if row.due_at is not None and row.due_at <= snapshot.now]
        self.refused_leg = _refused_leg_just_taken(self.rows)
        self.sentences: list[str] = []
        self.steps: list[NextStep] = []

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def offer(self, text: str, name: ActionName, row: Row | None = None, **options: Any) -> None:
        if name == "skip" and row and starts_a_child(row):  # It would be refused.
            return
        target = Target(self.instance.saga, self.instance.correlation_id, row.id if row else None)
        if name == "skip" and row and row.kind == Kind.COMPENSATION:
            options["reason"] = "done by hand"
        self.steps.append(action_step(self.session, text, Action(name, **options), target))

    def at(self, time: Micros | None) -> str:
        return moment(time or 0, self.snapshot.now)

    @property
    def where(self) -> str:
        if self.instance.is_rolling_back:
            return "while rolling back"
        if self.instance.finished_at is not None:
            return "after its end"
        return f"in {self.state}" if self.state else "before its start"

    @property
    def awaits_children(self) -> bool:
        return bool(self.instance.progress.open_children) and (self.state, CHILDREN) in self.outline.step_at
