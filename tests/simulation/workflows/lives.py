"""Cuts each workflow's history into lives. A life is one run of an instance, from its start to the next one."""

from dataclasses import dataclass, field
from typing import Any

from tests.simulation.names import ENDS, ROLLED_BACK, plain
from tests.simulation.workflows.plans import WorkflowPlan

OVER = (*ENDS, *ROLLED_BACK)
NO_MORE_STEPS = (*OVER, "compensating")


@dataclass(eq=False)
class Moment:
    """A row as it settled."""

    transaction: Any
    row: Any
    run: Any
    """The run whose result was committed, if any."""
    state: str | None
    """Where the instance was."""
    target: str | None
    """Where the row led it. None stays."""

    @property
    def verbs(self):
        """Those that took effect."""
        return self.run.verbs if self.run and self.run.outcome == "done" else None

    @property
    def is_straggler(self):
        return bool(self.run and self.run.name.startswith("late "))

    @property
    def ended_a_step(self):
        """Whether a step committed, or ran out of tries under `then=FAIL`."""
        return bool(self.run and self.run.verbs) or self.row.status == "failed"


@dataclass(eq=False)
class Life:
    plan: WorkflowPlan
    instance: tuple
    moments: list = field(default_factory=list)
    state: str | None = None
    """The last that it was in."""

    def __str__(self):
        return "/".join(self.instance)

    @property
    def start(self):
        return next((each for each in self.moments if each.row.name == self.plan.start and each.ended_a_step), None)

    def reached(self, states):
        """The first moment that led to one of them."""
        return next((each for each in self.moments if each.target in states), None)

    def state_after(self, transaction_number):
        moves = [each.target for each in self.moments if each.target and each.transaction.number <= transaction_number]
        return moves[-1] if moves else None

    def before(self, moment):
        return self.moments[: self.moments.index(moment)]


def lives_in(history):
    lives = []
    for instance, settled in history.settlements.items():
        if not (plan := history.plan.workflow(instance[0])):
            continue
        lives.append(life := Life(plan, instance))
        for transaction, row in settled:
            if life.state in OVER and row.name in (plan.start, "restart") and row.status in ("processed", "failed"):
                lives.append(life := Life(plan, instance))
            life.moments.append(Moment(transaction, row, history.run_behind.get(row.id), life.state, plain(row.target)))
            life.state = plain(row.target) or life.state
    return lives
