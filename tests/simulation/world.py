"""The world outside the ledger: time, luck, and its own record of all that was done in it."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from tests.simulation.plans import draw_plan

LEASE = 6
RETENTION = 40
RETRY_AFTER = 3
EXTENSION = 7
EDITED_RUNS = [-1]
"""What an operator's `edit` puts in a workflow's context."""
WEEK = 7 * 24 * 3600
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
    """done, gave_up, refused, raised, unreachable, postponed, hung or spoiled its context"""
    after: int
    """How many transactions had been seen when it ran."""
    seconds: float
    effect: str | None = None
    uses_service: bool = False
    owes: str | None = None
    staged: list = field(default_factory=list)
    late_verbs: list = field(default_factory=list)
    """The verbs that did not raise, although the run had passed its time limit."""
    saw: list | None = None
    """In a workflow, the numbers of the runs that it found in the context."""
    verbs: object = None
    """For a workflow's step, what it asked for."""
    gathered: list | None = None
    """For a CHILDREN step, the id and state of each child that it was given."""

    @property
    def token(self):
        """Stands for it in payloads and errors."""
        return f"run {self.number}"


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
    postponing: float = 0

    @classmethod
    def draw(cls, chance):
        most = cls(0.35, 0.3, 1, 0.06, 0.2, 1, 1, 1, 0.1, 0.06)
        return cls(**{name: limit * chance.choice((0, 0.4, 0.4, 1, 1)) for name, limit in vars(most).items()})


class World:
    def __init__(self, seed):
        self.chance = Random(seed)
        self.plan, self.weather = draw_plan(self.chance, of_workflows=bool(seed % 2)), Weather.draw(self.chance)
        if self.plan.workflows:  # Or few of them would get as far as a second visit or a reminder.
            self.weather.giving_up /= 3
        self.has_low_thresholds = self.happens(0.4)
        """Whether the engine shelves events, abridges debts and splits commits at sizes that a seed can reach."""
        self.is_service_out = bool(self.plan.service) and self.happens(0.5)
        self.children_drawn = Counter()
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
        self.erased = None
        """An instance that an operator erased, and the number of that transaction."""
        self.replays = {}
        """By the number of a restart's transaction, the events that it named."""
        self.local_effects, self.faults = [], Counter()

    @property
    def features(self):
        """Words for what the seed has drawn. They are known before it is run, which spares a search most seeds."""
        has = {"service": self.plan.service, "low thresholds": self.has_low_thresholds, "legs": self.plan.legs}
        drawn = {name for name, is_there in (has | vars(self.weather)).items() if is_there}
        return drawn.union(*(each.features for each in self.plan.workflows[:1]))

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
        if facts.get("uses_service") and self.is_service_out:
            outcome = "unreachable"
        elif self.happens(self.weather.postponing * (3 if facts.get("uses_service") else 0.5)):
            outcome = "postponed"
        elif self.happens(self.weather.raising):
            outcome = "raised"
        elif self.happens(self.weather.hanging):
            outcome = "hung"
        elif declining and self.happens(self.weather.giving_up):
            outcome = declining
        actor, job = self.running
        where = (actor, job.lease_token, job.row.id, (job.row.saga, job.row.correlation_id))
        self.runs.append(Run(len(self.runs), *where, name, key, outcome, len(self.transactions), self.seconds, **facts))
        return self.runs[-1]
