"""The world outside the ledger: time, luck, and its own record of all that was done in it."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from tests.simulation.plans import draw_plan

LEASE = 6
RETENTION = 40
SECOND = 1_000_000


class Crash(BaseException):
    """The process that was acting has died."""


class Activity(NamedTuple):
    actor: str
    verb: str
    leases: frozenset = frozenset()
    """For a commit, the leases under which its results were made."""


@dataclass(eq=False)
class Run:
    """One call of a step, a compensation or a command."""

    number: int
    actor: str
    lease: int
    row_id: int
    instance: tuple
    name: str
    key: str
    outcome: str
    """done, gave_up, refused, raised or hung"""
    after: int
    """How many transactions had been seen when it ran."""
    effect: str | None = None
    owes: str | None = None
    staged: list = field(default_factory=list)
    late_verbs: list = field(default_factory=list)
    """The verbs that did not raise, although the run had passed its time limit."""


class Event(NamedTuple):
    name: str
    id: str
    token: str
    event_id: str | None


@dataclass
class Weather:
    """How likely each kind of trouble is. Every seed leaves some kinds out, so that the others get further."""

    raising: float = 0
    giving_up: float = 0
    jumping: float = 0
    crashing: float = 0
    erring: float = 0
    freezing: float = 0
    meddling: float = 0
    deploying: float = 0
    hanging: float = 0

    @classmethod
    def draw(cls, chance):
        most = cls(0.35, 0.3, 1, 0.06, 0.2, 1, 1, 1, 0.1)
        return cls(**{name: limit * chance.choice((0, 0.4, 0.4, 1, 1)) for name, limit in vars(most).items()})


class World:
    def __init__(self, seed):
        self.chance = Random(seed)
        self.plan, self.weather = draw_plan(self.chance), Weather.draw(self.chance)
        self.seconds = 1_800_000_000.0
        self.activity = Activity("nobody", "set up")
        self.running = None
        """The actor and job of the user code that is being called."""
        self.pass_time_limit = None
        """Has that code's time limit pass, and returns to the code, which is from then on a late thread."""
        self.runs, self.transactions = [], []
        self.receipts = []
        """Each event that `publish` answered for, with the receipts of its batch and its transaction's number."""
        self.marks = {}
        """By the name of a phase, the number of transactions before it."""
        self.complaints = []
        """What the simulated operator could not find or mend: an invariant's name and a sentence."""
        self.listings = []
        """What each `is:` filter found in the midst of the storm, beside the instances with that attribute."""
        self.local_effects, self.faults = [], Counter()

    def clock(self):
        return self.seconds

    def happens(self, likelihood):
        return self.chance.random() < likelihood

    @contextmanager
    def acting(self, *activity):
        outer, self.activity = self.activity, Activity(*activity)
        try:
            yield
        finally:
            self.activity = outer

    def is_mended(self, run):
        """A step that fails again after `resume` leads to a visited state by default. Its developers then mend it."""
        since = self.marks.get("clear_up", run.after)
        return any(earlier.key == run.key and since < earlier.after < run.after for earlier in self.runs)

    def begin_run(self, name, key, *, declining=None, **facts):
        """Records a call of user code, and decides how it ends. `declining` is its way of saying no, if it has one."""
        outcome = "done"
        if self.happens(self.weather.raising):
            outcome = "raised"
        elif self.happens(self.weather.hanging):
            outcome = "hung"
        elif declining and self.happens(self.weather.giving_up):
            outcome = declining
        actor, job = self.running
        where = (actor, job.lease_token, job.row.id, (job.row.saga, job.row.correlation_id))
        self.runs.append(Run(len(self.runs), *where, name, key, outcome, len(self.transactions), **facts))
        return self.runs[-1]
