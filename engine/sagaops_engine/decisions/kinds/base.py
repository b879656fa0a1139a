"""The questions that the loop asks of every kind of definition."""

from enum import IntEnum
from typing import TypeAlias

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import block
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.rollback import conclude
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline


class Direction(IntEnum):
    """Where an event takes an instance, the best first."""

    FORWARD = 1
    ENDS_IN_PLACE = 2
    """A process manager's end event that has no leg in this state."""
    STAYS = 3
    ASIDE = 4
    """Off the default chain, as to `declined`."""
    BACK = 5
    """Its step can only fail."""


Rank: TypeAlias = tuple[Direction, tuple[int, ...]]
"""An event's direction, and what orders the events of one direction."""


class Rules:
    """The decisions that differ between kinds of definition.

    Its own answers are for an instance that is one row: a policy's reaction, or a dispatched command.
    """

    def fit(self, instance: Instance, outline: Outline, event: Row) -> Fit:
        """Whether a waiting event can run now, later or never."""
        if instance.finished_at is not None:
            return Fit.LATE
        return Fit.NOW if event.name in outline.steps_for else Fit.UNKNOWN

    def rank(self, instance: Instance, outline: Outline, event: str) -> Rank:
        """Where an event that fits now would take a started instance."""
        return Direction.FORWARD, ()

    def ignores_without_id(self, outline: Outline, event: str) -> bool:
        """Whether an event with no id in its payload is none of its business, as opposed to a mistake."""
        return False

    def adapt_emitted(self, outline: Outline, row: Row, publication: Publication) -> Row:
        """The row for an event that a command emitted."""
        return row

    def settle_without_code(self, instance: Instance, definition: Definition, row: Row, env: Environment) -> bool:
        """Settles a row that is no command, if it needs no user code either. Says whether it did."""
        return False

    def done(self, instance: Instance, definition: Definition, row: Row, done: Done, env: Environment) -> None:
        """The row's code has returned."""
        instance.commit(row, done, env.now)
        conclude(instance, row, env.now)

    def refused(self, instance: Instance, definition: Definition, row: Row, reason: str, env: Environment) -> None:
        """A command has said no. If its row is left open, it counts as failed."""
        instance.close(row, Status.REFUSED, env.now, reason)
        conclude(instance, row, env.now)

    def out_of_tries(
        self, instance: Instance, definition: Definition, row: Row, env: Environment, *, rolls_back: bool
    ) -> None:
        """No retry is left. `rolls_back` says that the policy which ran out has `then=FAIL`."""
        block(instance, row)
